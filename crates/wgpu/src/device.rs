//! Finds adapters, opens a device and describes it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use gpu_core::{
    ArtifactFormat, BackendKind, Capabilities, ElementType, Error, Family, Identity, Kernel, MatrixUnit,
    Result, debug,
};

use crate::Pipeline;
use crate::dispatch::{binding_alignment, binding_bytes};

/// Kernels in f64 also work on its bits.
const DOUBLES: wgpu::Features = wgpu::Features::SHADER_F64.union(wgpu::Features::SHADER_INT64);
/// What [`MatrixUnit::Cooperative`] stands for.
const MATRICES: wgpu::Features = wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX
    .union(wgpu::Features::SHADER_F16)
    .union(wgpu::Features::SUBGROUP)
    .union(wgpu::Features::SUBGROUP_BARRIER);

/// A wgpu device and its queue. Clones share both.
#[derive(Clone)]
pub struct Wgpu(pub(crate) Arc<Device>);

pub(crate) struct Device {
    pub(crate) device: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    pub(crate) capabilities: Capabilities,
    pub(crate) limits: wgpu::Limits,
    pub(crate) pipelines: Mutex<HashMap<Kernel, Pipeline>>,
    /// When the last timing ended.
    pub(crate) last_timed: Mutex<Option<Instant>>,
}

impl Wgpu {
    /// The adapters of this machine in the order that [`open`](Self::open) numbers them: discrete
    /// GPUs first and software last. Having none is an error that says what to install.
    pub fn devices() -> Result<Vec<Identity>> {
        Ok(adapters()?.iter().map(|adapter| identity(&adapter.get_info())).collect())
    }

    /// Opens adapter `index` with the highest limits that it offers, and with the optional features that
    /// kernels can use: f64, f16, subgroups and cooperative matrices.
    pub fn open(index: usize) -> Result<Self> {
        let adapter = adapter(index)?;
        let mut features = adapter.features() & (DOUBLES | MATRICES);
        if !has_matrices(&adapter) {
            features.remove(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX);
        }
        Self::request(&adapter, adapter.limits(), features)
    }

    /// Opens adapter `index` with WebGPU's default limits, as the weakest device has them.
    pub fn open_minimal(index: usize) -> Result<Self> {
        Self::request(&adapter(index)?, wgpu::Limits::default(), wgpu::Features::empty())
    }

    fn request(
        adapter: &wgpu::Adapter,
        required_limits: wgpu::Limits,
        required_features: wgpu::Features,
    ) -> Result<Self> {
        let wanted = wgpu::DeviceDescriptor {
            label: Some("kernwright"),
            required_limits,
            required_features,
            // SAFETY: the one such feature that is asked for is cooperative matrices, in a shape that the adapter lists.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&wanted))
            .map_err(|error| no_device(format!("{} did not open: {error}", adapter.get_info().name)))?;
        Ok(Self::on_device(device, queue, required_features.contains(MATRICES)))
    }

    /// Only an adapter can say whether it `has_matrices` of the right shape.
    pub(crate) fn on_device(device: wgpu::Device, queue: wgpu::Queue, has_matrices: bool) -> Self {
        let (mut capabilities, limits) = (describe(&device), device.limits());
        capabilities.matrix_units.extend(has_matrices.then_some(MatrixUnit::Cooperative));
        Self(Arc::new(Device {
            device,
            queue,
            capabilities,
            limits,
            pipelines: Mutex::default(),
            last_timed: Mutex::default(),
        }))
    }

    /// Runs `work`, and returns the errors that wgpu would otherwise turn into a panic.
    /// `bytes` is what an out-of-memory error reports.
    pub(crate) fn guarded<T>(
        &self,
        operation: &'static str,
        bytes: u64,
        work: impl FnOnce() -> T,
    ) -> Result<T> {
        let filters =
            [wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.0.device.push_error_scope(filter));
        let value = work();
        // Every scope must be popped, innermost first.
        let errors: Vec<_> =
            scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        match errors.first() {
            None => Ok(value),
            Some(wgpu::Error::OutOfMemory { .. }) => Err(Error::OutOfMemory { bytes }),
            Some(error) => Err(driver_error(operation, error)),
        }
    }
}

impl std::fmt::Debug for Wgpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Wgpu({})", self.0.capabilities.identity.name)
    }
}

pub(crate) fn driver_error(operation: &'static str, error: impl ToString) -> Error {
    Error::Driver { operation, code: None, message: error.to_string() }
}

pub(crate) fn lost(operation: &'static str) -> Error {
    let message = "it was reset, removed or destroyed, or a kernel outlasted the system's watchdog".into();
    Error::DeviceLost { operation, message, remedy: "open it again and upload the data again" }
}

fn no_device(reason: String) -> Error {
    Error::NoDevice { backend: "wgpu", reason }
}

fn adapters() -> Result<Vec<wgpu::Adapter>> {
    // wgpu numbers its objects per instance, and some drivers mind being unloaded: so there is one.
    static INSTANCE: OnceLock<wgpu::Instance> = OnceLock::new();
    let instance = INSTANCE.get_or_init(|| {
        let mut wanted = wgpu::InstanceDescriptor::new_without_display_handle();
        wanted.flags = wgpu::InstanceFlags::empty();
        wanted.flags.set(wgpu::InstanceFlags::DEBUG, debug::wants_line_info());
        wgpu::Instance::new(wanted.with_env())
    });
    let mut adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        wgpu::DeviceType::DiscreteGpu => 0,
        wgpu::DeviceType::IntegratedGpu => 1,
        wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => 2,
        wgpu::DeviceType::Cpu => 3,
    });
    if adapters.is_empty() {
        return Err(no_device(
            "no Vulkan, Metal or DX12 driver was found. On Linux, install the GPU's Vulkan driver and \
             libvulkan1; mesa-vulkan-drivers has one that runs on the CPU"
                .into(),
        ));
    }
    Ok(adapters)
}

fn adapter(index: usize) -> Result<wgpu::Adapter> {
    let adapters = adapters()?;
    let missing = no_device(format!("device {index} was asked for, but there are {}", adapters.len()));
    adapters.into_iter().nth(index).ok_or(missing)
}

fn has_matrices(adapter: &wgpu::Adapter) -> bool {
    use wgpu::CooperativeScalarType::{F16, F32};
    let (info, shapes) = (adapter.get_info(), adapter.cooperative_matrix_properties());
    [info.subgroup_min_size, info.subgroup_max_size] == [32; 2]
        && shapes.iter().any(|one| {
            ([one.m_size, one.n_size, one.k_size], one.ab_type, one.cr_type) == ([16; 3], F16, F32)
        })
}

fn identity(info: &wgpu::AdapterInfo) -> Identity {
    let mut identity = Identity::default();
    identity.backend = BackendKind::Wgpu;
    identity.family = match info.backend {
        wgpu::Backend::Vulkan => Family::Vulkan,
        wgpu::Backend::Metal => Family::Metal,
        wgpu::Backend::Dx12 => Family::Dx12,
        wgpu::Backend::BrowserWebGpu => Family::WebGpu,
        _ => Family::Other,
    };
    identity.vendor_id = Some(info.vendor).filter(|&id| id != 0);
    identity.device_id = Some(info.device).filter(|&id| id != 0);
    identity.name = info.name.clone();
    identity.driver = format!("{} {}", info.driver, info.driver_info).trim().into();
    identity.compiler = "naga 31".into();
    identity.architecture = info.backend.to_str().into();
    identity.software = info.device_type == wgpu::DeviceType::Cpu;
    identity
}

fn describe(device: &wgpu::Device) -> Capabilities {
    let (info, features, limits) = (device.adapter_info(), device.features(), device.limits());
    let mut caps = Capabilities::default();
    caps.identity = identity(&info);
    caps.subgroups.min_size = info.subgroup_min_size;
    caps.subgroups.max_size = info.subgroup_max_size;
    caps.subgroups.operations = features.contains(wgpu::Features::SUBGROUP);
    caps.limits.threads =
        limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x);
    caps.limits.grid = [limits.max_compute_workgroups_per_dimension; 3];
    caps.limits.shared_bytes = limits.max_compute_workgroup_storage_size;
    caps.limits.cluster = 1;
    caps.limits.buffer_bytes = limits.max_buffer_size & !15;
    // A binding starts at an aligned offset, up to one alignment before its region.
    let (binding, alignment, buffer) =
        (binding_bytes(&limits), binding_alignment(&limits), caps.limits.buffer_bytes);
    caps.limits.region_bytes = binding.saturating_sub(alignment);
    // Kernels count a region's bytes in 32 bits, and may spread four.
    let reach = buffer.min(u32::MAX.into());
    let windows = reach
        .div_ceil(binding.max(1))
        .min(u64::from(limits.max_storage_buffers_per_shader_stage / 4).min(16));
    if windows > 1 {
        let room = if windows * binding >= buffer { buffer } else { windows * binding - alignment };
        (caps.limits.windows, caps.limits.spread_bytes) = (windows as u32, room.min(reach));
    }
    caps.element_types = vec![ElementType::F32];
    caps.element_types.extend(features.contains(wgpu::Features::SHADER_F16).then_some(ElementType::F16));
    caps.element_types.extend(features.contains(DOUBLES).then_some(ElementType::F64));
    caps.formats = vec![ArtifactFormat::Wgsl];
    caps
}
