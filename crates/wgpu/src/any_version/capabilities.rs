//! What a device's features and limits let kernels do.

use gpu_core::{ArtifactFormat, Capabilities, ElementType};

use super::adapters::identity;
use super::wgpu;

/// Kernels in f64 also work on its bits.
pub(crate) const DOUBLES: wgpu::Features = wgpu::Features::SHADER_F64.union(wgpu::Features::SHADER_INT64);
/// What [`MatrixUnit::Cooperative`](gpu_core::MatrixUnit::Cooperative) stands for.
pub(crate) const MATRICES: wgpu::Features = wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX
    .union(wgpu::Features::SHADER_F16)
    .union(wgpu::Features::SUBGROUP)
    .union(wgpu::Features::SUBGROUP_BARRIER);

const VEC4_BYTES: u64 = 16;
/// The regions that a launch may have, if any is [spread](gpu_core::Plan::spread).
const SPREAD_REGIONS: u32 = 4;
const MOST_WINDOWS: u32 = 16;

/// What a binding's offset is a multiple of: the device's rule, and a whole `vec4`.
pub(crate) fn binding_alignment(limits: &wgpu::Limits) -> u64 {
    u64::from(limits.min_storage_buffer_offset_alignment).max(VEC4_BYTES)
}

/// The size of the largest binding, after which another can start. Kernels index one with signed 32-bit integers at most.
pub(crate) fn binding_bytes(limits: &wgpu::Limits) -> u64 {
    let most = limits.max_storage_buffer_binding_size.min(1 << 31);
    most - most % binding_alignment(limits)
}

pub(crate) fn describe(device: &wgpu::Device) -> Capabilities {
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
    caps.limits.buffer_bytes = limits.max_buffer_size / VEC4_BYTES * VEC4_BYTES;
    // A binding starts at an aligned offset, up to one alignment before its region.
    let (binding, alignment, buffer) =
        (binding_bytes(&limits), binding_alignment(&limits), caps.limits.buffer_bytes);
    caps.limits.region_bytes = binding.saturating_sub(alignment);
    // Kernels count a region's bytes in 32 bits.
    let reach = buffer.min(u32::MAX.into());
    let most_windows = (limits.max_storage_buffers_per_shader_stage / SPREAD_REGIONS).min(MOST_WINDOWS);
    let windows = reach.div_ceil(binding.max(1)).min(most_windows.into());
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
