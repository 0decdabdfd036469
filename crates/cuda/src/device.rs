//! Opens a device and describes it.

use std::path::PathBuf;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use cudarc::driver::{CudaContext, CudaStream, result};
use gpu_core::{Capabilities, Error, Result, profiles};

use crate::block::Blocks;
use crate::clusters;
use crate::context::Entered;
use crate::driver::{During, describe};
use crate::late;
use crate::loader::Loader;
use crate::nvrtc::Nvrtc;
use crate::search::{Version, compiler_for};

/// The CUDA version of the oldest driver with every call that the backend makes.
const OLDEST_DRIVER: Version = (12, 8);

/// An NVIDIA GPU, with a stream. Clones share both.
#[derive(Clone)]
pub struct Cuda(pub(crate) Arc<Device>);

pub(crate) struct Device {
    pub(crate) stream: Arc<CudaStream>,
    pub(crate) capabilities: Capabilities,
    /// The launch priority that goes before all others.
    pub(crate) top_priority: i32,
    pub(crate) blocks: Blocks,
    pub(crate) loader: Loader,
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
        let _entered = Entered::new(stream.context())?;
        let (mut capabilities, nvrtc) = describe_device(stream.context(), driver)?;
        let loader = Loader::new(stream.context().clone(), nvrtc, &capabilities);
        if capabilities.limits.cluster > 1 {
            clusters::describe(&loader, &mut capabilities)?;
        }
        let (_, top_priority) = result::stream::get_priority_range().during("reading stream priorities")?;
        Ok(Self(Arc::new(Device { stream, capabilities, top_priority, blocks: Blocks::default(), loader })))
    }

    /// The environment variables that make another process take the compiler that this device has.
    #[doc(hidden)]
    pub fn runtime_variables(&self) -> Vec<(&'static str, PathBuf)> {
        vec![("KERNWRIGHT_NVRTC", self.0.loader.nvrtc.path.clone())]
    }

    pub(crate) fn context(&self) -> &Arc<CudaContext> {
        self.0.stream.context()
    }

    /// Makes the device current on this thread until the guard is dropped.
    pub(crate) fn enter(&self) -> Result<Entered> {
        Entered::new(self.context())
    }
}

impl std::fmt::Debug for Cuda {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Cuda({})", self.0.capabilities.identity.name)
    }
}

fn no_device(reason: String) -> Error {
    Error::NoDevice { backend: "CUDA", reason }
}

/// Starts the driver, and returns the CUDA version that it supports.
fn driver_version() -> Result<Version> {
    // cudarc panics on a missing library, and has its own probe only when it is not linked in.
    if late::LIBRARY.is_none() {
        let name = late::LIBRARY_NAME;
        return Err(no_device(format!("the NVIDIA driver is not installed ({name} was not found)")));
    }
    result::init().map_err(|error| {
        no_device(format!("the NVIDIA driver did not start: {}", describe(error.0 as u32)))
    })?;
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.during("reading the driver's version")?;
    let (major, minor) = (version as u32 / 1000, version as u32 % 1000 / 10);
    if (major, minor) < OLDEST_DRIVER {
        let (least_major, least_minor) = OLDEST_DRIVER;
        return Err(no_device(format!(
            "the driver supports CUDA {major}.{minor}; update it to {least_major}.{least_minor} or later"
        )));
    }
    Ok((major, minor))
}

fn describe_device(context: &CudaContext, driver: Version) -> Result<(Capabilities, Nvrtc)> {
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
    caps.multiprocessors = read(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    caps.l2_bytes = read(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into();
    caps.limits.shared_bytes = read(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
    caps.features.cooperative_launch = read(Attribute::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)? != 0;
    let mut has_clusters = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { late::cuDeviceGetAttribute(&mut has_clusters, late::DEVICE_HAS_CLUSTERS, context.cu_device()) }
        .during("describing the device")?;
    if has_clusters == 0 {
        caps.limits.cluster = 1;
    }
    let nvrtc = compiler_for((major, minor), driver, &mut caps)?;
    Ok((caps, nvrtc))
}
