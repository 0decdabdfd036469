//! Zero-copy use of the caller's own device, buffers and encoders.

/// For programs that use wgpu 31.
pub mod wgpu_31 {
    use gpu_core::{Buffer, Placement, Result, require};
    pub use wgpu;

    use crate::backend::{Stream, fingerprint};
    use crate::context::{Memory, WORD};
    use crate::device::Wgpu;

    /// A backend on the caller's device, limited to what that device enabled. It leaves cooperative matrices
    /// alone, since a device does not say which shapes it has.
    pub fn backend(device: wgpu::Device, queue: wgpu::Queue) -> Wgpu {
        Wgpu::on_device(device, queue, false)
    }

    /// Shares a buffer of `gpu`'s device. It needs the `STORAGE` usage, and `COPY_SRC` or
    /// `COPY_DST` to be read or written from the host.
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
        &buffer.view().memory().0.0
    }

    /// Records runs into `encoder`, which the caller submits.
    pub fn stream(encoder: &mut wgpu::CommandEncoder) -> Stream<'_> {
        Stream(Some(encoder))
    }
}
