//! Opens a device, describes it and loads kernels onto it.

use std::ffi::CString;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUfunction_attribute};
use cudarc::driver::{CudaContext, CudaStream, result};
use gpu_core::{ArtifactFormat, Capabilities, Error, Kernel, KernelCache, Result, profiles};

use crate::block::Blocks;
use crate::driver::{During, describe};
use crate::{Function, Nvrtc, nvrtc};

/// The oldest driver, as `1000 * major + 10 * minor`, with every call that the backend makes.
const OLDEST_DRIVER: i32 = 12_080;

/// An NVIDIA GPU, with a stream. Clones share both.
#[derive(Clone)]
pub struct Cuda(pub(crate) Arc<Device>);

pub(crate) struct Device {
    pub(crate) stream: Arc<CudaStream>,
    pub(crate) capabilities: Capabilities,
    /// The launch priority that goes before all others.
    pub(crate) top_priority: i32,
    pub(crate) blocks: Blocks,
    nvrtc: Nvrtc,
    kernels: KernelCache<Function>,
}

impl Cuda {
    /// The number of GPUs that the driver sees, or why there is no driver.
    pub fn device_count() -> Result<usize> {
        driver_version()?;
        Ok(CudaContext::device_count().during("counting CUDA devices")? as usize)
    }

    /// Opens GPU `ordinal` in its primary context, with a new stream.
    pub fn open(ordinal: usize) -> Result<Self> {
        let count = Self::device_count()?;
        if ordinal >= count {
            return Err(no_device(format!("device {ordinal} was asked for, but the driver sees {count}")));
        }
        // cudarc makes the new context current.
        let _earlier = Entered::keep()?;
        let context = CudaContext::new(ordinal).during("opening the CUDA device")?;
        // SAFETY: no slice of cudarc's is ever made from this handle. With tracking on, making a stream
        // would wait for the whole device, which breaks any capture in progress.
        unsafe { context.disable_event_tracking() };
        Self::on_stream(context.new_stream().during("creating a CUDA stream")?)
    }

    pub(crate) fn on_stream(stream: Arc<CudaStream>) -> Result<Self> {
        let driver = driver_version()?;
        let nvrtc = Nvrtc::find_for(driver.0)?;
        let _entered = Entered::new(stream.context())?;
        let capabilities = describe_device(stream.context(), driver, nvrtc.version())?;
        let (_, top_priority) = result::stream::get_priority_range().during("reading stream priorities")?;
        Ok(Self(Arc::new(Device {
            stream,
            capabilities,
            top_priority,
            blocks: Blocks::default(),
            nvrtc,
            kernels: KernelCache::default(),
        })))
    }

    pub(crate) fn context(&self) -> &Arc<CudaContext> {
        self.0.stream.context()
    }

    /// Makes the device current on this thread until the guard is dropped.
    pub(crate) fn enter(&self) -> Result<Entered> {
        Entered::new(self.context())
    }

    pub(crate) fn load(&self, kernel: &Kernel) -> Result<Function> {
        let load = || Ok(Function(Arc::new(Module::load(self, kernel, &self.image(kernel)?)?)));
        self.0.kernels.loaded(kernel, load)
    }

    fn image(&self, kernel: &Kernel) -> Result<Vec<u8>> {
        let identity = &self.0.capabilities.identity;
        let mut artifact = kernel.artifact();
        match kernel.format() {
            ArtifactFormat::CudaSource => {
                let options = nvrtc::options(&identity.architecture).join(" ");
                let inputs = [&artifact, options.as_bytes(), identity.compiler.as_bytes()];
                self.0.kernels.compiled(&inputs, || self.0.nvrtc.compile(kernel, &identity.architecture))
            }
            ArtifactFormat::Ptx | ArtifactFormat::Cubin => {
                artifact.push(0);
                Ok(artifact)
            }
            other => Err(Error::Unsupported(format!("the CUDA backend does not take {other:?}"))),
        }
    }
}

impl std::fmt::Debug for Cuda {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Cuda({})", self.0.capabilities.identity.name)
    }
}

/// Keeps a context current, then puts the thread's earlier one back: the caller's framework takes
/// its current device from it.
///
/// Meanwhile the thread's capture mode is relaxed. Loading and allocating would otherwise break a
/// capture of the caller's, although they put nothing in it.
pub(crate) struct Entered {
    earlier: Option<sys::CUcontext>,
    mode: sys::CUstreamCaptureMode,
}

impl Entered {
    /// Only notes the current context, to put it back.
    fn keep() -> Result<Self> {
        let earlier = result::ctx::get_current().during("reading the current CUDA device")?;
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is to a live value.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.during("relaxing the capture mode")?;
        Ok(Self { earlier, mode })
    }

    pub(crate) fn new(context: &CudaContext) -> Result<Self> {
        let mut entered = Self::keep()?;
        if entered.earlier == Some(context.cu_ctx()) {
            entered.earlier = None;
        } else {
            // SAFETY: `context` keeps its handle alive.
            unsafe { result::ctx::set_current(context.cu_ctx()) }.during("selecting the CUDA device")?;
        }
        Ok(entered)
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: the pointer is to a live value, and the context was current here a moment ago.
        unsafe {
            let _ = sys::cuThreadExchangeStreamCaptureMode(&mut self.mode);
            let _ = self.earlier.map(|earlier| result::ctx::set_current(earlier));
        }
    }
}

/// Loaded machine code with one entry point.
pub(crate) struct Module {
    module: sys::CUmodule,
    pub(crate) function: sys::CUfunction,
    context: Arc<CudaContext>,
}

// SAFETY: the driver allows modules and functions to be used from any thread.
unsafe impl Send for Module {}
// SAFETY: as for `Send`; nothing changes after loading.
unsafe impl Sync for Module {}

impl Module {
    fn load(gpu: &Cuda, kernel: &Kernel, image: &[u8]) -> Result<Self> {
        let _entered = gpu.enter()?;
        let entry = CString::new(kernel.entry())
            .map_err(|_| Error::InvalidArgument(format!("{kernel} is no valid kernel name")))?;
        // SAFETY: `image` is a whole cubin or NUL-terminated PTX, and the handles come from the
        // calls just before their use.
        unsafe {
            let module = result::module::load_data(image.as_ptr().cast()).during("loading a kernel")?;
            let mut loaded = Self { module, function: std::ptr::null_mut(), context: gpu.context().clone() };
            loaded.function =
                result::module::get_function(module, entry).during("finding a kernel's entry")?;
            let fixed = CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
            let fixed = result::function::get_function_attribute(loaded.function, fixed)
                .during("reading a kernel's shared memory")?;
            result::function::set_function_attribute(
                loaded.function,
                CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                gpu.0.capabilities.limits.shared_bytes as i32 - fixed,
            )
            .during("raising a kernel's shared-memory limit")?;
            if kernel.is_neighbourly() {
                let percent = CUfunction_attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
                result::function::set_function_attribute(loaded.function, percent, 100)
                    .during("dividing a kernel's L1 cache")?;
            }
            Ok(loaded)
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if let Ok(_entered) = Entered::new(&self.context) {
            // Launches of this module may still be queued.
            let _ = result::ctx::synchronize();
            // SAFETY: the module is loaded, idle, and not used again.
            let _ = unsafe { result::module::unload(self.module) };
        }
    }
}

fn no_device(reason: String) -> Error {
    Error::NoDevice { backend: "CUDA", reason }
}

/// Starts the driver, and returns the CUDA version that it supports.
fn driver_version() -> Result<(u32, u32)> {
    // cudarc panics on a missing library, and has its own probe only when it is not linked in.
    let library = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
    // SAFETY: NVIDIA's driver library is sound to load. It stays loaded for cudarc to find.
    let loaded = unsafe { libloading::Library::new(library) }.map(std::mem::forget);
    loaded.map_err(|_| no_device(format!("the NVIDIA driver is not installed ({library} was not found)")))?;
    result::init()
        .map_err(|error| no_device(format!("the NVIDIA driver did not start: {}", describe(error))))?;
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.during("reading the driver's version")?;
    let (major, minor) = (version as u32 / 1000, version as u32 % 1000 / 10);
    if version < OLDEST_DRIVER {
        return Err(no_device(format!(
            "the driver supports CUDA {major}.{minor}; update it to 12.8 or later"
        )));
    }
    Ok((major, minor))
}

fn describe_device(context: &CudaContext, driver: (u32, u32), nvrtc: (u32, u32)) -> Result<Capabilities> {
    let read =
        |attribute| context.attribute(attribute).map(|value| value as u32).during("describing the device");
    let name = context.name().during("naming the device")?;
    let major = read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    if major < 8 {
        return Err(no_device(format!(
            "{name} has compute capability {major}.{minor}, and 8.0 is needed; the wgpu backend can drive it"
        )));
    }
    let mut caps = profiles::nvidia(major, minor);
    caps.identity.name = name;
    caps.identity.driver = format!("CUDA {}.{}", driver.0, driver.1);
    caps.identity.compiler = format!("NVRTC {}.{}", nvrtc.0, nvrtc.1);
    caps.multiprocessors = read(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    caps.l2_bytes = read(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into();
    caps.limits.shared_bytes = read(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
    caps.features.cooperative_launch = read(Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)? != 0;
    if read(Attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)? == 0 {
        caps.limits.cluster = 1;
    }
    Ok(caps)
}
