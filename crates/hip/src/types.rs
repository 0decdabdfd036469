//! The types and constants of the runtime's C interface, under their C names.
//!
//! With the `hip-sys` feature, each layout and value is checked against that crate's when this one is compiled.

#![allow(non_camel_case_types, non_snake_case)]

use std::ffi::{c_char, c_int, c_uint, c_void};

pub(crate) const NO_DEVICE: u32 = 100;
pub(crate) const NOT_READY: u32 = 600;
pub(crate) const STREAM_NON_BLOCKING: c_uint = 1;
pub(crate) const EVENT_DISABLE_TIMING: c_uint = 2;
pub(crate) const CAPTURE_RELAXED: hipStreamCaptureMode = 2;

pub(crate) type hipStreamCaptureMode = c_uint;
pub(crate) type hipStreamCaptureStatus = c_uint;

/// Declares each handle as a pointer to a type of its own, so that no two can be mixed up.
macro_rules! handles {
    ($($handle:ident to $target:ident),+) => {$(
        #[repr(C)]
        pub(crate) struct $target([u8; 0]);
        pub(crate) type $handle = *mut $target;
    )+};
}

handles!(
    hipEvent_t to Event, hipFunction_t to Function, hipGraph_t to Graph, hipGraphExec_t to GraphExec,
    hipGraphNode_t to GraphNode, hipModule_t to Module, hipStream_t to Stream
);

#[repr(C)]
pub(crate) struct dim3 {
    pub(crate) x: u32,
    pub(crate) y: u32,
    pub(crate) z: u32,
}

#[repr(C)]
pub(crate) struct hipKernelNodeParams {
    pub(crate) blockDim: dim3,
    pub(crate) extra: *mut *mut c_void,
    pub(crate) func: *mut c_void,
    pub(crate) gridDim: dim3,
    pub(crate) kernelParams: *mut *mut c_void,
    pub(crate) sharedMemBytes: c_uint,
}

/// The layout that goes with the unversioned `hipGetDeviceProperties`, which ROCm 6 and 7 keep. Runs of fields that are
/// never read are words here.
#[repr(C)]
pub(crate) struct hipDeviceProp_t {
    pub(crate) name: [c_char; 256],
    totalGlobalMem: usize,
    pub(crate) sharedMemPerBlock: usize,
    regsPerBlock: c_int,
    pub(crate) warpSize: c_int,
    maxThreadsPerBlock_to_minor: [u32; 14],
    pub(crate) multiProcessorCount: c_int,
    pub(crate) l2CacheSize: c_int,
    maxThreadsPerMultiProcessor_to_gcnArch: [u32; 13],
    pub(crate) gcnArchName: [c_char; 256],
    rest: [u32; 35],
}

#[cfg(feature = "hip-sys")]
const _: () = {
    use std::mem::offset_of;

    use hip_sys::hiprt::{self, hipError_t};

    macro_rules! same_layout {
        ($type:ident $(, $field:ident)*) => {
            assert!(size_of::<$type>() == size_of::<hiprt::$type>());
            assert!(align_of::<$type>() == align_of::<hiprt::$type>());
            $(assert!(offset_of!($type, $field) == offset_of!(hiprt::$type, $field));)*
        };
    }

    same_layout!(hipStreamCaptureMode);
    same_layout!(hipStreamCaptureStatus);
    same_layout!(dim3, x, y, z);
    same_layout!(hipKernelNodeParams, blockDim, extra, func, gridDim, kernelParams, sharedMemBytes);
    same_layout!(
        hipDeviceProp_t,
        name,
        sharedMemPerBlock,
        warpSize,
        multiProcessorCount,
        l2CacheSize,
        gcnArchName
    );
    assert!(NO_DEVICE == hipError_t::hipErrorNoDevice as u32);
    assert!(NOT_READY == hipError_t::hipErrorNotReady as u32);
    assert!(STREAM_NON_BLOCKING == hiprt::hipStreamNonBlocking);
    assert!(EVENT_DISABLE_TIMING == hiprt::hipEventDisableTiming);
    assert!(CAPTURE_RELAXED == hiprt::hipStreamCaptureMode::hipStreamCaptureModeRelaxed as u32);
};
