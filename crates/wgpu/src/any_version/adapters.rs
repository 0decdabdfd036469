//! Finds the machine's adapters, and names them.

use std::sync::OnceLock;

use gpu_core::{BackendKind, Family, Identity, Result, debug};

use super::error::no_device;
use super::{COMPILER, wgpu};

pub(crate) fn adapters() -> Result<Vec<wgpu::Adapter>> {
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

pub(crate) fn adapter(index: usize) -> Result<wgpu::Adapter> {
    let adapters = adapters()?;
    let missing = no_device(format!("device {index} was asked for, but there are {}", adapters.len()));
    adapters.into_iter().nth(index).ok_or(missing)
}

pub(crate) fn has_matrices(adapter: &wgpu::Adapter) -> bool {
    use wgpu::CooperativeScalarType::{F16, F32};
    let (info, shapes) = (adapter.get_info(), adapter.cooperative_matrix_properties());
    [info.subgroup_min_size, info.subgroup_max_size] == [32; 2]
        && shapes.iter().any(|one| {
            ([one.m_size, one.n_size, one.k_size], one.ab_type, one.cr_type) == ([16; 3], F16, F32)
        })
}

pub(crate) fn identity(info: &wgpu::AdapterInfo) -> Identity {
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
    identity.compiler = COMPILER.into();
    identity.architecture = info.backend.to_str().into();
    identity.software = info.device_type == wgpu::DeviceType::Cpu;
    identity
}
