//! Compiles a kernel for an architecture that need not be present, and reads what the compiler made of it.

use std::process::Command;

use gpu_core::{ArtifactFormat, Capabilities, Kernel, Result};
use kernwright_cuda::Nvrtc;
use kernwright_hip::Compiler;

/// A compiled kernel.
pub struct Built {
    /// Its cubin or code object.
    pub binary: Vec<u8>,
    /// Its PTX or disassembly.
    pub text: String,
    /// The size of its one parameter.
    pub parameter_bytes: usize,
    /// The registers of a thread.
    pub registers: u32,
    /// The bytes of a thread's stack, where registers spill.
    pub spilled_bytes: u32,
}

impl Built {
    /// Checks that the main loop of an AMD `kernel` never waits for all its loads. That loop is the code between the first
    /// and the last barrier, and holds the matrix instructions.
    pub fn expect_loads_in_flight(&self, kernel: &Kernel) {
        let ends = self.text.find("s_barrier").zip(self.text.rfind("s_barrier"));
        let main_loop = ends.map_or("", |(first, last)| &self.text[first..last]);
        assert!(
            main_loop.contains("v_mfma") && main_loop.contains("global_load"),
            "{kernel} has no such loop"
        );
        assert!(!main_loop.contains("vmcnt(0)"), "{kernel} waits for all its loads");
    }
}

/// A compiler for one architecture.
pub enum Toolchain {
    /// NVRTC, and the architecture.
    Cuda(Nvrtc, String),
    /// A HIP compiler.
    Hip(Compiler),
}

impl Toolchain {
    /// The one for a device with `caps`.
    pub fn find(caps: &Capabilities) -> Result<Self> {
        let architecture = &caps.identity.architecture;
        match caps.accepts(ArtifactFormat::HipSource) {
            true => Compiler::find(architecture, None).map(Self::Hip),
            false => Ok(Self::Cuda(Nvrtc::find()?, architecture.clone())),
        }
    }

    /// The extensions of [`Built::binary`] and [`Built::text`].
    pub fn extensions(&self) -> [&'static str; 2] {
        if matches!(self, Self::Hip(_)) { ["hsaco", "s"] } else { ["cubin", "ptx"] }
    }

    /// Compiles `kernel`.
    pub fn build(&self, kernel: &Kernel) -> Result<Built, Box<dyn std::error::Error + Send + Sync>> {
        let missing = || format!("the compiler's report on {kernel} cannot be read");
        match self {
            Self::Cuda(nvrtc, architecture) => {
                let listing = nvrtc.list(kernel, architecture)?;
                let before = |label| listing.log.split_once(label)?.0.split_whitespace().last()?.parse().ok();
                let (registers, spilled_bytes) =
                    before(" registers").zip(before(" bytes spill stores")).ok_or_else(missing)?;
                let size = listing.ptx.split_once(&format!("{}_param_0[", kernel.entry()));
                let parameter_bytes =
                    size.and_then(|(_, rest)| rest.split_once(']')?.0.parse().ok()).ok_or_else(missing)?;
                Ok(Built {
                    binary: listing.cubin,
                    text: listing.ptx,
                    parameter_bytes,
                    registers,
                    spilled_bytes,
                })
            }
            Self::Hip(compiler) => {
                let (binary, file) = (compiler.compile(kernel)?, tempfile::NamedTempFile::new()?);
                std::fs::write(&file, &binary)?;
                let tool = |name, option| Command::new(name).arg(option).arg(file.path()).output();
                let notes = String::from_utf8(tool("llvm-readelf-22", "--notes")?.stdout)?;
                let text = String::from_utf8(tool("llvm-objdump-22", "--disassemble")?.stdout)?;
                let after = |label| notes.split_once(label)?.1.split_whitespace().next()?.parse().ok();
                let (registers, spilled_bytes) =
                    after(".vgpr_count:").zip(after(".private_segment_fixed_size:")).ok_or_else(missing)?;
                // Hidden parameters follow the kernel's own.
                let parameter_bytes = after(".size:").ok_or_else(missing)? as usize;
                Ok(Built { binary, text, parameter_bytes, registers, spilled_bytes })
            }
        }
    }
}
