//! Kernels as data: an artifact, its entry point and its specialisation.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::declare::{Declaration, Source};
use crate::{ArtifactFormat, Error, Result, windows};

/// One specialisation of a kernel, ready for a backend to compile.
///
/// Making one is cheap, since planners do it on every call: the artifact is only referred to.
///
/// CUDA and HIP run a kernel with no check of what it touches, so its text or machine code is trusted as a foreign
/// library is: a wrong one can overwrite any memory of its device. wgpu checks every index, unless the kernel is
/// [`unchecked`](Self::unchecked).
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

#[derive(Clone)]
enum Artifact {
    Declared(&'static Declaration, &'static Source),
    Text(ArtifactFormat, &'static [&'static str]),
    Generated(ArtifactFormat, Arc<str>),
    Binary(ArtifactFormat, &'static [u8]),
}

impl Kernel {
    /// The function `entry` in the text that `parts` make when joined, headers first.
    pub fn from_text(format: ArtifactFormat, entry: &'static str, parts: &'static [&'static str]) -> Self {
        Self::new(entry, Artifact::Text(format, parts))
    }

    /// The function `entry` in `text` that was made or read at run time.
    pub fn from_string(format: ArtifactFormat, entry: &'static str, text: impl Into<Arc<str>>) -> Self {
        Self::new(entry, Artifact::Generated(format, text.into()))
    }

    /// The function `entry` in machine code compiled beforehand.
    pub fn from_binary(format: ArtifactFormat, entry: &'static str, image: &'static [u8]) -> Self {
        Self::new(entry, Artifact::Binary(format, image))
    }

    /// `source` of a declared kernel, with a value for each of its constants.
    pub(crate) fn declared(
        declaration: &'static Declaration,
        source: &'static Source,
        values: &[i32],
    ) -> Self {
        let names = declaration.constants.iter().map(|constant| constant.name);
        let constants = names.zip(values.iter().copied()).collect();
        Self { constants, ..Self::new(declaration.entry, Artifact::Declared(declaration, source)) }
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

    /// Does nothing: safe code cannot lift wgpu's checks.
    #[deprecated = "it lifts no check; `unchecked` does, and is unsafe"]
    #[must_use]
    pub fn unguarded(self) -> Self {
        self
    }

    /// Has wgpu compile it with no checks of its indices and loops. CUDA and HIP never have any.
    ///
    /// # Safety
    ///
    /// In every launch of it that runs, its loops must end, and its indices stay within its arrays and regions.
    /// So hand it only to a backend, and give anyone who could change its launches the [`guarded`](Self::guarded) form.
    #[must_use]
    pub unsafe fn unchecked(self) -> Self {
        Self { guarded: false, ..self }
    }

    /// Undoes [`unchecked`](Self::unchecked), so that on wgpu it is safe to launch with any arguments.
    #[must_use]
    pub fn guarded(self) -> Self {
        Self { guarded: true, ..self }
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
            Artifact::Declared(_, source) => source.format,
            Artifact::Text(format, _) | Artifact::Generated(format, _) | Artifact::Binary(format, _) => {
                format
            }
        }
    }

    /// Its declaration, unless it was made from bare text or machine code.
    #[doc(hidden)]
    pub fn declaration(&self) -> Option<&'static Declaration> {
        match self.artifact {
            Artifact::Declared(declaration, _) => Some(declaration),
            _ => None,
        }
    }

    /// The whole artifact, with its constants declared: at the top, or in WGSL at the end, since directives
    /// must come first there.
    pub fn artifact(&self) -> Vec<u8> {
        let text = match self.artifact {
            Artifact::Binary(_, image) => return image.to_vec(),
            Artifact::Declared(declaration, source) => declaration
                .expand(source, &self.constants.iter().map(|(_, value)| *value).collect::<Vec<_>>()),
            Artifact::Text(_, parts) => self.with_constants(&parts.concat()),
            Artifact::Generated(_, ref text) => self.with_constants(text),
        };
        // Without its windows, a kernel is refused when they are bound.
        let spread =
            |code: String, &(region, count): &_| windows::spread(&code, region, count).unwrap_or(code);
        self.spread.iter().fold(text, spread).into_bytes()
    }

    fn with_constants(&self, text: &str) -> String {
        let constants = self.constants.iter();
        if self.format() == ArtifactFormat::Wgsl {
            let constants: String =
                constants.map(|(name, value)| format!("const {name} = {value};\n")).collect();
            return format!("{text}\n{constants}");
        }
        constants.map(|(name, value)| format!("#define {name} {value}\n")).collect::<String>() + text
    }

    /// Whether WGSL's workgroup memory must be zeroed for it, which on Metal one invocation does alone. Declared kernels
    /// write it before they read it.
    #[doc(hidden)]
    pub fn needs_zeroed_memory(&self) -> bool {
        self.declaration().is_none()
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
        let same_artifact = || match (&self.artifact, &other.artifact) {
            (Artifact::Declared(_, a), Artifact::Declared(_, b)) => (a.folder, a.file) == (b.folder, b.file),
            (Artifact::Text(f, a), Artifact::Text(g, b)) => f == g && (std::ptr::eq(*a, *b) || a == b),
            (Artifact::Generated(f, a), Artifact::Generated(g, b)) => f == g && a == b,
            (Artifact::Binary(f, a), Artifact::Binary(g, b)) => f == g && a == b,
            _ => false,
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
        let describe = |(name, value): &(&str, i32)| match self.artifact {
            Artifact::Declared(..) => format!("{}={value}", name.to_uppercase()),
            _ => format!("{name}={value}"),
        };
        let constants: Vec<_> = self.constants.iter().map(describe).collect();
        write!(f, "{}({})", self.entry, constants.join(", "))
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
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
    #[expect(deprecated)]
    fn safe_code_cannot_lift_the_checks() {
        assert!(Kernel::from_text(ArtifactFormat::Wgsl, "k", &[]).unguarded().is_guarded());
    }

    #[test]
    fn kernels_that_differ_only_in_their_text_are_not_equal() {
        let kernel = |parts| Kernel::from_text(ArtifactFormat::Wgsl, "k", parts);
        assert_eq!(kernel(&["a"]), kernel(&["a"]));
        assert_ne!(kernel(&["a"]), kernel(&["b"]));
        let generated = |text: &str| Kernel::from_string(ArtifactFormat::Wgsl, "k", text).with("N", 4);
        assert_eq!(generated("a"), generated("a"));
        assert_ne!(generated("a"), generated("b"));
        assert_eq!(generated("a").source().unwrap(), "a\nconst N = 4;\n");
    }
}
