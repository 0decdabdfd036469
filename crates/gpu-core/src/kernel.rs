//! Kernels as data: an artifact, its entry point and its specialisation.

use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};
use std::path::PathBuf;

use crate::{ArtifactFormat, Error, Result, windows};

/// One specialisation of a kernel, ready for a backend to compile.
///
/// Making one is cheap, since planners do it on every call: the artifact is only referred to.
#[derive(Clone)]
pub struct Kernel {
    entry: &'static str,
    artifact: Artifact,
    constants: Vec<(&'static str, i32)>,
    guarded: bool,
    neighbourly: bool,
    /// The regions that are spread, each with its windows.
    pub(crate) spread: Vec<(usize, u32)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Artifact {
    Text(ArtifactFormat, &'static [&'static str]),
    Binary(ArtifactFormat, &'static [u8]),
}

impl Kernel {
    /// The function `entry` in the text that `parts` make when joined, headers first.
    pub fn from_text(format: ArtifactFormat, entry: &'static str, parts: &'static [&'static str]) -> Self {
        Self::new(entry, Artifact::Text(format, parts))
    }

    /// The function `entry` in machine code compiled beforehand.
    pub fn from_binary(format: ArtifactFormat, entry: &'static str, image: &'static [u8]) -> Self {
        Self::new(entry, Artifact::Binary(format, image))
    }

    fn new(entry: &'static str, artifact: Artifact) -> Self {
        Self { entry, artifact, constants: Vec::new(), guarded: true, neighbourly: false, spread: Vec::new() }
    }

    /// Adds a compile-time constant: a macro in CUDA and HIP source, a `const` in WGSL.
    #[must_use]
    pub fn with(mut self, name: &'static str, value: i32) -> Self {
        self.constants.push((name, value));
        self
    }

    /// Says that its indices stay in bounds and its loops end, so that wgpu need not guard them. CUDA and HIP
    /// never do.
    #[must_use]
    pub fn unguarded(self) -> Self {
        Self { guarded: false, ..self }
    }

    /// Whether a backend that can guard indices and loops must.
    pub fn is_guarded(&self) -> bool {
        self.guarded
    }

    /// Says that its blocks should run beside those of another kernel. CUDA then gives shared memory all that it can
    /// of the L1 cache, since kernels that divide it differently cannot share a multiprocessor.
    #[must_use]
    pub fn neighbourly(self) -> Self {
        Self { neighbourly: true, ..self }
    }

    /// Whether it is [`neighbourly`](Self::neighbourly).
    pub fn is_neighbourly(&self) -> bool {
        self.neighbourly
    }

    /// The bindings over which the `region` with this index is [spread](crate::Plan::spread), or 1.
    pub fn windows(&self, region: usize) -> u32 {
        self.spread.iter().find(|spread| spread.0 == region).map_or(1, |spread| spread.1)
    }

    /// The name of the function to launch.
    pub fn entry(&self) -> &'static str {
        self.entry
    }

    /// The artifact's format.
    pub fn format(&self) -> ArtifactFormat {
        match self.artifact {
            Artifact::Text(format, _) | Artifact::Binary(format, _) => format,
        }
    }

    /// The whole artifact, with its constants declared: at the top, or in WGSL at the end, since directives
    /// must come first there.
    pub fn artifact(&self) -> Vec<u8> {
        let parts = match self.artifact {
            Artifact::Binary(_, image) => return image.to_vec(),
            Artifact::Text(_, parts) => parts,
        };
        let mut text = String::new();
        for (name, value) in &self.constants {
            // Writing to a string cannot fail.
            let _ = match self.format() {
                ArtifactFormat::Wgsl => writeln!(text, "const {name} = {value};"),
                _ => writeln!(text, "#define {name} {value}"),
            };
        }
        match self.format() {
            ArtifactFormat::Wgsl => {
                // Without its windows, a kernel is refused when they are bound.
                let spread = |code: String, &(region, count): &_| {
                    windows::spread(&code, region, count).unwrap_or(code)
                };
                format!("{}\n{text}", self.spread.iter().fold(parts.concat(), spread)).into_bytes()
            }
            _ => (text + &parts.concat()).into_bytes(),
        }
    }

    /// [`artifact`](Self::artifact) as text.
    pub fn source(&self) -> Result<String> {
        String::from_utf8(self.artifact())
            .map_err(|_| Error::InvalidArgument(format!("kernel {self} is machine code and has no source")))
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        // Equal kernels nearly always share one static, which spares comparing the text.
        let same_artifact = || match (self.artifact, other.artifact) {
            (Artifact::Text(f, a), Artifact::Text(g, b)) if f == g && std::ptr::eq(a, b) => true,
            (a, b) => a == b,
        };
        (self.entry, self.guarded, self.neighbourly) == (other.entry, other.guarded, other.neighbourly)
            && (&self.constants, &self.spread) == (&other.constants, &other.spread)
            && same_artifact()
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.entry, &self.constants).hash(state);
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let constants: Vec<_> =
            self.constants.iter().map(|(name, value)| format!("{name}={value}")).collect();
        write!(f, "{}({})", self.entry, constants.join(", "))
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The folder for Kernwright's caches: `KERNWRIGHT_CACHE_DIR`, or `kernwright` in the platform's
/// cache folder. It may not exist yet.
pub fn cache_dir() -> Option<PathBuf> {
    match std::env::var_os("KERNWRIGHT_CACHE_DIR") {
        Some(dir) if !dir.is_empty() => Some(dir.into()),
        _ => Some(dirs::cache_dir()?.join("kernwright")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constants_are_declared_in_the_language_of_the_source() {
        let source = |format| Kernel::from_text(format, "k", &["a\n", "b"]).with("N", 4).source().unwrap();
        assert_eq!(source(ArtifactFormat::CudaSource), "#define N 4\na\nb");
        assert_eq!(source(ArtifactFormat::Wgsl), "a\nb\nconst N = 4;\n");
    }

    #[test]
    fn kernels_that_differ_only_in_their_text_are_not_equal() {
        let kernel = |parts| Kernel::from_text(ArtifactFormat::Wgsl, "k", parts);
        assert_eq!(kernel(&["a"]), kernel(&["a"]));
        assert_ne!(kernel(&["a"]), kernel(&["b"]));
    }
}
