//! Zero-copy use of the caller's own streams and memory. They must come from the same copy of the runtime;
//! see [`Runtime::find`](crate::Runtime::find).

use gpu_core::{Buffer, Placement};

use crate::{Hip, Memory, Stream};

/// Views `bytes` bytes of device memory at `address` as a buffer, without taking ownership.
///
/// # Safety
///
/// The range must be memory that `gpu` can access, and stay so while the buffer exists and until
/// the work queued on it has finished. Ordering that work against other uses is up to the caller.
pub unsafe fn raw_buffer(gpu: &Hip, address: u64, bytes: u64) -> Buffer<Hip> {
    Buffer::from_parts(gpu, Memory::foreign(address, bytes), Placement::new(0, address), bytes)
}

/// Views a `hipStream_t` as a stream. Null is the default stream.
///
/// # Safety
///
/// `handle` must be a stream of `gpu`'s device that outlives the result.
pub unsafe fn raw_stream(gpu: &Hip, handle: *mut std::ffi::c_void) -> Stream<'_> {
    gpu.borrow(handle.cast())
}
