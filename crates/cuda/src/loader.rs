//! Compiles a device's kernels, or finds them in the cache, and loads them.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use gpu_core::{ArtifactFormat, Capabilities, Error, Kernel, KernelCache, Result, debug};

use crate::module::{Function, Module};
use crate::nvrtc::{self, Nvrtc};

pub(crate) struct Loader {
    context: Arc<CudaContext>,
    pub(crate) nvrtc: Nvrtc,
    architecture: String,
    /// The compiler's name and version.
    compiler: String,
    /// The most shared memory that a block may have.
    shared_bytes: u32,
    kernels: KernelCache<Function>,
}

impl Loader {
    pub(crate) fn new(context: Arc<CudaContext>, nvrtc: Nvrtc, caps: &Capabilities) -> Self {
        Self {
            context,
            nvrtc,
            architecture: caps.identity.architecture.clone(),
            compiler: caps.identity.compiler.clone(),
            shared_bytes: caps.limits.shared_bytes,
            kernels: KernelCache::default(),
        }
    }

    pub(crate) fn load(&self, kernel: &Kernel) -> Result<Function> {
        self.kernels.loaded(kernel, || {
            let module = Module::load(&self.context, kernel, &self.image(kernel)?, self.shared_bytes)?;
            Ok(Function(Arc::new(module)))
        })
    }

    fn image(&self, kernel: &Kernel) -> Result<Vec<u8>> {
        let mut artifact = kernel.artifact();
        match kernel.format() {
            ArtifactFormat::CudaSource => {
                debug::dump(kernel, &self.architecture, "cu", &artifact);
                let options = nvrtc::options(&self.architecture).join(" ");
                let inputs = [&artifact, options.as_bytes(), self.compiler.as_bytes()];
                let code =
                    self.kernels.compiled(&inputs, || self.nvrtc.compile(kernel, &self.architecture))?;
                match code.split_last() {
                    Some((_nul, ptx)) if nvrtc::is_virtual(&self.architecture) => {
                        debug::dump(kernel, &self.architecture, "ptx", ptx)
                    }
                    _ => debug::dump(kernel, &self.architecture, "cubin", &code),
                }
                Ok(code)
            }
            ArtifactFormat::Ptx | ArtifactFormat::Cubin => {
                artifact.push(0);
                Ok(artifact)
            }
            other => Err(Error::Unsupported(format!("the CUDA backend does not take {other:?}"))),
        }
    }
}
