//! Opens a device, describes it and loads kernels onto it.

use std::ffi::{c_char, c_int};
use std::path::PathBuf;
use std::sync::Arc;

use gpu_core::{ArtifactFormat, Capabilities, Error, Kernel, KernelCache, Result, debug, profiles};

use crate::calls::{Context, Entered};
use crate::compiler::shimmed;
use crate::owned::{Module, Queue};
use crate::recording::Pool;
use crate::runtime::no_device;
use crate::sys::hipDeviceProp_t;
use crate::{Compiler, Function, Runtime};

/// An AMD GPU, with a stream. Clones share both.
#[derive(Clone)]
pub struct Hip(pub(crate) Arc<Device>);

pub(crate) struct Device {
    pub(crate) context: Context,
    pub(crate) capabilities: Capabilities,
    pub(crate) pool: Pool,
    pub(crate) queue: Queue,
    runtime: Runtime,
    compiler: Compiler,
    kernels: KernelCache<Function>,
}

impl Hip {
    /// The number of GPUs that ROCm sees, or why there are none.
    pub fn device_count() -> Result<usize> {
        Runtime::find()?.device_count()
    }

    /// Opens GPU `ordinal`, with a new stream.
    pub fn open(ordinal: usize) -> Result<Self> {
        Self::open_in(Runtime::find()?, ordinal)
    }

    /// As [`open`](Self::open), through a given `runtime`.
    pub fn open_in(runtime: Runtime, ordinal: usize) -> Result<Self> {
        let count = runtime.device_count()?;
        if ordinal >= count {
            return Err(no_device(format!("device {ordinal} was asked for, but ROCm sees {count}")));
        }
        let context = Context { calls: &runtime.0.calls, ordinal: ordinal as c_int };
        let mut capabilities = describe(&context.calls.properties(context.ordinal)?);
        let identity = &mut capabilities.identity;
        let (compiler, (major, minor)) =
            (Compiler::find(&identity.architecture, Some(runtime))?, runtime.version());
        identity.driver = format!("ROCm {major}.{minor}");
        identity.compiler = compiler.name().into();
        identity.software = runtime.0.model.is_some();
        let (queue, kernels) = (Queue::new(&context.enter()?)?, KernelCache::default());
        Ok(Self(Arc::new(Device {
            context,
            capabilities,
            pool: Pool::default(),
            queue,
            runtime,
            compiler,
            kernels,
        })))
    }

    /// The environment variables that make another process take the runtime and compiler that this device has.
    #[doc(hidden)]
    pub fn runtime_variables(&self) -> Vec<(&'static str, PathBuf)> {
        let clang = self.0.compiler.program().map(|program| ("KERNWRIGHT_CLANG", program.into()));
        [("KERNWRIGHT_ROCM", self.0.runtime.0.path.clone())].into_iter().chain(clang).collect()
    }

    pub(crate) fn enter(&self) -> Result<Entered> {
        self.0.context.enter()
    }

    pub(crate) fn load(&self, kernel: &Kernel) -> Result<Function> {
        let Device { compiler, kernels, .. } = &*self.0;
        let architecture = &self.0.capabilities.identity.architecture;
        kernels.loaded(kernel, || {
            let image = match kernel.format() {
                ArtifactFormat::HipSource | ArtifactFormat::CudaSource => {
                    let source = shimmed(kernel)?;
                    debug::dump(kernel, architecture, "hip", source.as_bytes());
                    let settings = compiler.settings();
                    let inputs = [source.as_bytes(), settings.as_bytes()];
                    let code = kernels.compiled(&inputs, || compiler.compile(kernel))?;
                    debug::dump(kernel, architecture, "hsaco", &code);
                    code
                }
                ArtifactFormat::Hsaco => kernel.artifact(),
                other => return Err(Error::Unsupported(format!("the HIP backend does not take {other:?}"))),
            };
            Ok(Function(Arc::new(Module::new(&self.enter()?, kernel, image)?)))
        })
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: the call has no precondition. The pool's graphs may still be running, on any stream.
        self.context.release(|calls| unsafe { (calls.hipDeviceSynchronize)() });
    }
}

impl std::fmt::Debug for Hip {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Hip({})", self.0.capabilities.identity.name)
    }
}

fn describe(properties: &hipDeviceProp_t) -> Capabilities {
    let text = |characters: &[c_char]| {
        let bytes = bytemuck::cast_slice::<_, u8>(characters).split(|&byte| byte == 0).next();
        String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned()
    };
    // Code for the bare architecture runs whatever its features are set to: gfx950:sramecc+:xnack-.
    let target = text(&properties.gcnArchName);
    let mut caps = profiles::amd(target.split(':').next().unwrap_or_default());
    caps.identity.name = Some(text(&properties.name)).filter(|name| !name.is_empty()).unwrap_or(target);
    caps.multiprocessors = properties.multiProcessorCount as u32;
    caps.l2_bytes = properties.l2CacheSize as u64;
    caps.limits.shared_bytes = properties.sharedMemPerBlock as u32;
    (caps.subgroups.min_size, caps.subgroups.max_size) =
        (properties.warpSize as u32, properties.warpSize as u32);
    caps
}
