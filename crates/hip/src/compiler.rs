//! Chooses a compiler for an architecture, and compiles kernels inside the shim.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;

use gpu_core::{Error, Kernel, Result, debug};
use kernwright_kernels_hip::SHIM;

use crate::Runtime;
use crate::hiprtc::Hiprtc;
use crate::runtime::{no_device, roots, variable};

/// The architectures that ROCm 6's hipRTC knows, by how their names start. It crashes on others.
const KNOWN_TO_ROCM_6: &[&str] = &["gfx8", "gfx90", "gfx94", "gfx10", "gfx110"];
const CLANGS: &[&str] = &["amdclang++", "clang++-23", "clang++-22", "clang++-21", "clang++-20", "clang++"];
/// On gfx950, `v_pk_fma_f32` with a swizzled operand is reported to drop a term now and then (ROCm/rocMLIR, pull
/// request 2459).
const NO_PACKED_F32: [&str; 4] = ["-Xclang", "-target-feature", "-Xclang", "-packed-fp32-ops"];
/// Only a compiler that knows the architecture, and has its linker, gets through this.
const PROBE: &str = "extern \"C\" __attribute__((global)) void probe() {}";

/// A compiler for one AMD architecture. It needs no GPU.
pub struct Compiler {
    tool: Tool,
    name: String,
    options: Vec<String>,
}

enum Tool {
    Hiprtc(Hiprtc),
    Clang(PathBuf),
}

impl Compiler {
    /// The hipRTC of `runtime` if that knows `architecture`, such as `gfx950`, and otherwise a clang that
    /// does. The clang that `KERNWRIGHT_CLANG` names goes before either.
    pub fn find(architecture: &str, runtime: Option<Runtime>) -> Result<Self> {
        Self::find_with(variable("KERNWRIGHT_CLANG"), architecture, runtime)
    }

    /// As [`find`](Self::find), where `chosen` is in place of the variable.
    pub fn find_with(chosen: Option<PathBuf>, architecture: &str, runtime: Option<Runtime>) -> Result<Self> {
        // These leave subnormals, division and square roots as IEEE 754 has them.
        let mut options = vec![format!("--offload-arch={architecture}"), "-std=c++17".into(), "-O3".into()];
        if architecture == "gfx950" {
            options.extend(NO_PACKED_F32.map(String::from));
        }
        options.extend(debug::wants_line_info().then(|| "-gline-tables-only".into()));
        let is_known = |runtime: &Runtime| {
            runtime.version().0 >= 7 || KNOWN_TO_ROCM_6.iter().any(|start| architecture.starts_with(start))
        };
        if let Some(runtime) = runtime.filter(|runtime| chosen.is_none() && is_known(runtime))
            && let Some(hiprtc) = Hiprtc::of(runtime)
        {
            let (major, minor) = runtime.version();
            let name = runtime.0.model.clone().unwrap_or(format!("hipRTC {major}.{minor}"));
            return Ok(Self { tool: Tool::Hiprtc(hiprtc), name, options });
        }
        let own = roots().map(|root| root.join("llvm/bin/clang++"));
        let programs: Vec<_> = match &chosen {
            Some(program) => vec![program.clone()],
            None => own.chain(CLANGS.iter().map(PathBuf::from)).collect(),
        };
        let attempt = |program: PathBuf| {
            let version = Command::new(&program).arg("--version").output().ok()?.stdout;
            clang(&program, PROBE, &options).ok()?;
            let name = String::from_utf8_lossy(&version).lines().next()?.into();
            Some(Self { tool: Tool::Clang(program), name, options: options.clone() })
        };
        programs.into_iter().find_map(attempt).ok_or_else(|| {
            no_device(match chosen {
                Some(program) => {
                    format!("KERNWRIGHT_CLANG={} cannot compile for {architecture}", program.display())
                }
                None => format!(
                    "no compiler for {architecture} was found. Install ROCm 7, or clang and lld 22, or set \
                     KERNWRIGHT_CLANG to a clang++ that knows it"
                ),
            })
        })
    }

    /// Its name and version.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its program, unless it is hipRTC.
    pub(crate) fn program(&self) -> Option<&Path> {
        if let Tool::Clang(program) = &self.tool { Some(program) } else { None }
    }

    /// Compiles a kernel in HIP or CUDA source to a code object.
    pub fn compile(&self, kernel: &Kernel) -> Result<Vec<u8>> {
        let source = shimmed(kernel)?;
        let code = match &self.tool {
            Tool::Hiprtc(hiprtc) => hiprtc.compile(kernel.entry(), &source, &self.options),
            Tool::Clang(program) => clang(program, &source, &self.options).map_err(|error| error.to_string()),
        };
        code.map_err(|log| Error::Compile { kernel: kernel.to_string(), log })
    }

    /// Everything beside a kernel's own source that decides its code.
    pub(crate) fn settings(&self) -> String {
        format!("{} {:?} {CLANG_OPTIONS:?}", self.name, self.options)
    }
}

/// The text that is compiled for `kernel`.
pub(crate) fn shimmed(kernel: &Kernel) -> Result<String> {
    Ok([SHIM[0], &kernel.source()?, SHIM[1]].concat())
}

/// They ask for one bare code object, with none of ROCm's headers or libraries, that ROCm 6 can load too.
const CLANG_OPTIONS: &[&str] = &[
    "-xhip",
    "--cuda-device-only",
    "--no-gpu-bundle-output",
    "-nogpuinc",
    "-nogpulib",
    "-fuse-cuid=none",
    "-mcode-object-version=5",
];

fn clang(program: &Path, source: &str, options: &[String]) -> io::Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let (from, to) = (folder.path().join("kernel.hip"), folder.path().join("kernel.hsaco"));
    std::fs::write(&from, source)?;
    let output =
        Command::new(program).args(CLANG_OPTIONS).args(options).arg(from).arg("-o").arg(&to).output()?;
    if !output.status.success() {
        return Err(io::Error::new(ErrorKind::InvalidData, String::from_utf8_lossy(&output.stderr)));
    }
    std::fs::read(to)
}
