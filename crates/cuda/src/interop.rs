//! Zero-copy use of the caller's own streams and memory.

use std::marker::PhantomData;

use gpu_core::{Backend, Buffer, Extent, Placement};

use crate::{Cuda, Memory, Stream};

/// Views `bytes` bytes of device memory at `address` as a buffer, without taking ownership.
///
/// # Safety
///
/// The range must be memory that `gpu` can access, and stay so while the buffer exists and until
/// the work queued on it has finished. Ordering that work against other uses is up to the caller.
pub unsafe fn raw_buffer(gpu: &Cuda, address: u64, bytes: u64) -> Buffer<Cuda> {
    foreign(gpu, address, bytes, true)
}

/// Views a `CUstream` or `cudaStream_t` as a stream. Null is the default stream.
///
/// # Safety
///
/// `handle` must be a stream of `gpu`'s context that outlives the result.
pub unsafe fn raw_stream(gpu: &Cuda, handle: *mut std::ffi::c_void) -> Stream<'_> {
    Stream { handle: handle.cast(), context: gpu.context().cu_ctx(), borrow: PhantomData }
}

/// The device address of the start of `buffer`.
pub fn address(buffer: &Buffer<Cuda>) -> u64 {
    buffer.view().forget_type();
    buffer.view().placement().address
}

fn foreign(gpu: &Cuda, address: u64, bytes: u64, writable: bool) -> Buffer<Cuda> {
    let mut placement = Placement::new(0, address);
    placement.writable = writable;
    Buffer::from_parts(
        gpu,
        Memory { extent: Extent { address, bytes, writable }, owner: None },
        placement,
        bytes,
    )
}

/// For programs that use cudarc 0.19.
pub mod cudarc_0_19 {
    use std::ops::Deref;
    use std::sync::Arc;

    pub use cudarc;
    use cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut, SyncOnDrop};
    use gpu_core::{Error, Result};

    use super::{Backend, Buffer, Cuda, PhantomData, Stream, foreign};

    /// A backend whose own stream is `stream`.
    pub fn backend(stream: Arc<CudaStream>) -> Result<Cuda> {
        Cuda::on_stream(stream)
    }

    /// Borrows `stream` for a run.
    pub fn stream(stream: &CudaStream) -> Stream<'_> {
        Stream { handle: stream.cu_stream(), context: stream.context().cu_ctx(), borrow: PhantomData }
    }

    /// A cudarc slice on loan as a [`Buffer`]. Dropping it tells cudarc about the work queued since.
    pub struct Lent<'a> {
        buffer: Buffer<Cuda>,
        _usage: SyncOnDrop<'a>,
    }

    impl Deref for Lent<'_> {
        type Target = Buffer<Cuda>;

        fn deref(&self) -> &Buffer<Cuda> {
            &self.buffer
        }
    }

    /// Lends `slice` to be read by runs on `stream`.
    pub fn lend<'a, T>(gpu: &Cuda, stream: &'a CudaStream, slice: &'a impl DevicePtr<T>) -> Result<Lent<'a>> {
        check_device(gpu, stream, slice.stream())?;
        let (address, usage) = slice.device_ptr(stream);
        Ok(Lent {
            buffer: foreign(gpu, address, slice.num_bytes() as u64, false).holding::<T>(),
            _usage: usage,
        })
    }

    /// Lends `slice` to be read and written by runs on `stream`.
    pub fn lend_mut<'a, T>(
        gpu: &Cuda,
        stream: &'a CudaStream,
        slice: &'a mut impl DevicePtrMut<T>,
    ) -> Result<Lent<'a>> {
        check_device(gpu, stream, slice.stream())?;
        let bytes = slice.num_bytes() as u64;
        let (address, usage) = slice.device_ptr_mut(stream);
        Ok(Lent { buffer: foreign(gpu, address, bytes, true).holding::<T>(), _usage: usage })
    }

    fn check_device(gpu: &Cuda, stream: &CudaStream, home: &CudaStream) -> Result<()> {
        match [(stream, "the stream"), (home, "the slice")]
            .iter()
            .find(|(stream, _)| stream.context().cu_ctx() as u64 != gpu.id())
        {
            Some((_, name)) => Err(Error::WrongDevice((*name).into())),
            None => Ok(()),
        }
    }
}
