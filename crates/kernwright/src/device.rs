//! Chooses a device at run time.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use gpu_core::{Backend, Capabilities, Error, Result};

/// Jobs of fewer arithmetic operations than this end sooner on the host than a round trip to a GPU.
const LEAST_GPU_OPERATIONS: f64 = 1e7;

/// A backend that can be asked for by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BackendChoice {
    /// NVIDIA GPUs.
    Cuda,
    /// AMD GPUs through ROCm.
    Hip,
    /// Vulkan, Metal and DX12 devices.
    Wgpu,
    /// The host's own cores.
    Cpu,
}

impl BackendChoice {
    /// Every backend, in order of preference.
    pub const ALL: &[Self] = &[Self::Cuda, Self::Hip, Self::Wgpu, Self::Cpu];

    /// How many devices it has, or why it has none.
    pub fn device_count(self) -> Result<usize> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda => kernwright_cuda::Cuda::device_count(),
            #[cfg(feature = "hip")]
            Self::Hip => kernwright_hip::Hip::device_count(),
            #[cfg(feature = "wgpu")]
            Self::Wgpu => Ok(kernwright_wgpu::Wgpu::devices()?.len()),
            Self::Cpu => Ok(1),
            #[cfg(not(all(feature = "cuda", feature = "hip", feature = "wgpu")))]
            other => Err(other.absent()),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::Wgpu => "wgpu",
            Self::Cpu => "cpu",
        }
    }

    #[cfg(not(all(feature = "cuda", feature = "hip", feature = "wgpu")))]
    fn absent(self) -> Error {
        let reason = format!("this build was made without the `{self}` feature");
        Error::NoDevice { backend: self.name(), reason }
    }
}

impl fmt::Display for BackendChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for BackendChoice {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|choice| choice.name() == name).ok_or_else(|| {
            Error::InvalidArgument(format!("`{name}` is no backend; they are cuda, hip, wgpu and cpu"))
        })
    }
}

/// An open GPU of any backend, or the host. Clones share it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Device {
    /// An NVIDIA GPU.
    #[cfg(feature = "cuda")]
    Cuda(kernwright_cuda::Cuda),
    /// An AMD GPU.
    #[cfg(feature = "hip")]
    Hip(kernwright_hip::Hip),
    /// A wgpu device.
    #[cfg(feature = "wgpu")]
    Wgpu(kernwright_wgpu::Wgpu),
    /// The host's own cores.
    Host,
}

/// Evaluates `$on_device` with the device's backend as `$gpu`, or else `$on_host`.
macro_rules! dispatch {
    ($device:expr, |$gpu:ident| $on_device:expr, $on_host:expr) => {
        match $device {
            #[cfg(feature = "cuda")]
            Device::Cuda($gpu) => $on_device,
            #[cfg(feature = "hip")]
            Device::Hip($gpu) => $on_device,
            #[cfg(feature = "wgpu")]
            Device::Wgpu($gpu) => $on_device,
            Device::Host => $on_host,
        }
    };
}

pub(crate) use dispatch;

/// Work that is generic over the backend, for [`Device::run`].
pub trait Task {
    /// What it gives.
    type Output;

    /// Does it on a GPU.
    fn on_device<B: Backend>(self, backend: &B) -> Self::Output;

    /// Does it on the host.
    fn on_host(self) -> Self::Output;
}

impl Device {
    /// Opens device `index` of `backend`. It never falls back to another.
    pub fn open(backend: BackendChoice, index: usize) -> Result<Self> {
        match backend {
            #[cfg(feature = "cuda")]
            BackendChoice::Cuda => kernwright_cuda::Cuda::open(index).map(Self::Cuda),
            #[cfg(feature = "hip")]
            BackendChoice::Hip => kernwright_hip::Hip::open(index).map(Self::Hip),
            #[cfg(feature = "wgpu")]
            BackendChoice::Wgpu => kernwright_wgpu::Wgpu::open(index).map(Self::Wgpu),
            BackendChoice::Cpu if index == 0 => Ok(Self::Host),
            BackendChoice::Cpu => {
                Err(Error::NoDevice { backend: "cpu", reason: format!("the host is device 0, not {index}") })
            }
            #[cfg(not(all(feature = "cuda", feature = "hip", feature = "wgpu")))]
            other => Err(other.absent()),
        }
    }

    /// The first of CUDA, HIP, wgpu on real hardware, and the host. It is opened once for the process.
    pub fn best() -> Self {
        static BEST: OnceLock<Device> = OnceLock::new();
        let open = |&backend: &BackendChoice| {
            backend.device_count().inspect_err(|error| log::info!("{error}")).ok()?;
            // There is a GPU, so its owner will want to know why it is passed over.
            Self::open(backend, 0)
                .inspect_err(|error| log::warn!("{error}"))
                .ok()
                .filter(|device| !device.is_software())
        };
        let choose = || BackendChoice::ALL.iter().find_map(open).unwrap_or(Self::Host);
        BEST.get_or_init(choose).clone()
    }

    /// Where a job of so many arithmetic `operations` on host data ends soonest: the host if it is too
    /// small to repay the transfer, and otherwise [`best`](Self::best).
    pub fn for_job(operations: f64) -> Self {
        let device = if operations < LEAST_GPU_OPERATIONS { Self::Host } else { Self::best() };
        log::info!("running on {device}");
        device
    }

    /// Its backend.
    pub fn backend(&self) -> BackendChoice {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(_) => BackendChoice::Cuda,
            #[cfg(feature = "hip")]
            Self::Hip(_) => BackendChoice::Hip,
            #[cfg(feature = "wgpu")]
            Self::Wgpu(_) => BackendChoice::Wgpu,
            Self::Host => BackendChoice::Cpu,
        }
    }

    /// What it can do, unless it is the host.
    pub fn capabilities(&self) -> Option<&Capabilities> {
        dispatch!(self, |gpu| Some(gpu.capabilities()), None)
    }

    /// Whether it is a GPU driver that runs on the CPU.
    pub fn is_software(&self) -> bool {
        self.capabilities().is_some_and(|caps| caps.identity.software)
    }

    /// The environment variables that make another process open it with the same runtime and compiler.
    #[doc(hidden)]
    pub fn runtime_variables(&self) -> Vec<(&'static str, std::path::PathBuf)> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(gpu) => gpu.runtime_variables(),
            #[cfg(feature = "hip")]
            Self::Hip(gpu) => gpu.runtime_variables(),
            _ => Vec::new(),
        }
    }

    /// Hands `task` the backend of this device.
    pub fn run<T: Task>(&self, task: T) -> T::Output {
        dispatch!(self, |gpu| task.on_device(gpu), task.on_host())
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.capabilities() {
            Some(caps) => caps.identity.name.clone(),
            None => format!("host, {} threads", std::thread::available_parallelism().map_or(1, usize::from)),
        };
        write!(f, "{name} ({}{})", self.backend(), if self.is_software() { ", software" } else { "" })
    }
}
