//! Zero-copy use of the caller's own device, buffers and encoders.

use gpu_core::{Buffer, Placement, Result, require};

use super::adapters::has_matrices;
use super::backend::{Stream, fingerprint};
use super::capabilities::{DOUBLES, MATRICES};
use super::context::{Memory, WORD};
use super::device::Wgpu;
use super::wgpu;

/// The optional features of `adapter` that kernels can use: f64, f16, subgroups and cooperative matrices.
///
/// Ask for these and for `adapter.limits()`. wgpu grants cooperative matrices only with `ExperimentalFeatures::enabled()`.
pub fn features(adapter: &wgpu::Adapter) -> wgpu::Features {
    let mut features = adapter.features() & (DOUBLES | MATRICES);
    if !has_matrices(adapter) {
        features.remove(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX);
    }
    features
}

/// A backend on the caller's device, limited to what that device enabled. It leaves cooperative matrices alone, since
/// only an adapter says which shapes it has: see [`backend_from`].
pub fn backend(device: wgpu::Device, queue: wgpu::Queue) -> Wgpu {
    Wgpu::on_device(device, queue, false)
}

/// As [`backend()`], for a device that came from `adapter`. It uses cooperative matrices if the device enabled
/// [`features`].
pub fn backend_from(adapter: &wgpu::Adapter, device: wgpu::Device, queue: wgpu::Queue) -> Wgpu {
    let has_matrices = has_matrices(adapter) && device.features().contains(MATRICES);
    Wgpu::on_device(device, queue, has_matrices)
}

/// Shares a buffer of `gpu`'s device. It needs the `STORAGE` usage, and `COPY_SRC` or `COPY_DST` to be copied from or to.
pub fn buffer(gpu: &Wgpu, buffer: &wgpu::Buffer) -> Result<Buffer<Wgpu>> {
    let (usage, size) = (buffer.usage(), buffer.size());
    require!(
        usage.contains(wgpu::BufferUsages::STORAGE),
        "the buffer needs the STORAGE usage, but has {usage:?}"
    );
    require!(size.is_multiple_of(WORD), "the buffer's size must be a multiple of {WORD}, but is {size}");
    Ok(Buffer::from_parts(gpu, Memory(buffer.clone()), Placement::new(fingerprint(buffer), 0), size))
}

/// The wgpu buffer behind `buffer`.
pub fn raw(buffer: &Buffer<Wgpu>) -> &wgpu::Buffer {
    buffer.view().forget_type();
    &buffer.view().memory().0.0
}

/// Records runs into `encoder`, which the caller submits.
pub fn stream(encoder: &mut wgpu::CommandEncoder) -> Stream<'_> {
    Stream(Some(encoder))
}
