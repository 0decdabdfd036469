//! The driver's calls and types that cudarc's oldest bindings lack, or declare otherwise.
//!
//! cudarc takes its bindings from the nvcc that the build finds, or from the dependent's features, back to CUDA
//! 11.4. That has no bearing on the driver that a program meets, so whatever came later is declared here.

#![allow(non_snake_case)]

use std::ffi::{c_char, c_int, c_void};
use std::sync::LazyLock;

use cudarc::driver::sys::{CUcontext, CUfunction, CUgraph, CUgraphExec, CUgraphNode, CUstream};
use libloading::Library;

pub(crate) const LIBRARY_NAME: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// The driver, if it is installed. It is never unloaded.
pub(crate) static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| {
    // SAFETY: NVIDIA's driver library is sound to load.
    unsafe { Library::new(LIBRARY_NAME).ok() }
});

/// A `CUresult`, which may be one that the bindings do not list.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub(crate) struct Status(pub(crate) u32);

impl Status {
    pub(crate) const SUCCESS: Self = Self(0);
    const NOT_FOUND: Self = Self(500);
    pub(crate) const CAPTURE_INVALIDATED: Self = Self(901);
    pub(crate) const INVALID_CLUSTER_SIZE: Self = Self(912);
}

pub(crate) const DEVICE_HAS_CLUSTERS: u32 = 120;
pub(crate) const INSTANTIATE_WITH_NODE_PRIORITY: u64 = 8;
pub(crate) const REPLACE_CAPTURE_DEPENDENCIES: u32 = 1;

/// The arguments of `cuTensorMapEncodeTiled` that are enums.
pub(crate) mod tensor_map {
    pub(crate) const U8: u32 = 0;
    pub(crate) const F16: u32 = 6;
    pub(crate) const F32: u32 = 7;
    pub(crate) const F64: u32 = 8;
    pub(crate) const BF16: u32 = 9;
    /// The span in bytes of each swizzle, in the order in which they are numbered.
    pub(crate) const SWIZZLES: [u32; 4] = [0, 32, 64, 128];
    pub(crate) const NOT_INTERLEAVED: u32 = 0;
    pub(crate) const PROMOTE_128_BYTES: u32 = 2;
    pub(crate) const FILL_WITH_ZERO: u32 = 0;
}

/// A `CUlaunchAttribute`. The default is one that the driver ignores.
#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
pub(crate) struct LaunchAttribute {
    pub(crate) id: u32,
    padding: u32,
    /// A union, of which each member that is used here is one or more 32-bit integers.
    pub(crate) value: [u32; 16],
}

impl LaunchAttribute {
    pub(crate) fn cooperative() -> Self {
        Self::new(2, &[1])
    }

    pub(crate) fn cluster(blocks: u32) -> Self {
        Self::new(4, &[blocks, 1, 1])
    }

    /// Programmatic stream serialisation.
    pub(crate) fn dependent() -> Self {
        Self::new(6, &[1])
    }

    pub(crate) fn priority(priority: i32) -> Self {
        Self::new(8, &[priority as u32])
    }

    fn new(id: u32, words: &[u32]) -> Self {
        let mut attribute = Self { id, ..Self::default() };
        attribute.value[..words.len()].copy_from_slice(words);
        attribute
    }
}

/// A `CUlaunchConfig`.
#[repr(C)]
pub(crate) struct LaunchConfig {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) shared_bytes: u32,
    pub(crate) stream: CUstream,
    pub(crate) attributes: *const LaunchAttribute,
    pub(crate) attribute_count: u32,
}

/// A `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
pub(crate) struct KernelNode {
    pub(crate) function: CUfunction,
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) shared_bytes: u32,
    pub(crate) parameters: *mut *mut c_void,
    pub(crate) extra: *mut *mut c_void,
    pub(crate) kernel: *mut c_void,
    pub(crate) context: CUcontext,
}

/// A `CUgraphEdgeData`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Edge {
    from_port: u8,
    to_port: u8,
    kind: u8,
    reserved: [u8; 5],
}

impl Edge {
    /// From a kernel's `launch_dependents`, to one that waits by itself.
    pub(crate) const PROGRAMMATIC: Self = Self { from_port: 1, to_port: 0, kind: 1, reserved: [0; 5] };
}

/// Declares calls that are looked up on first use. Each is as unsafe as cuda.h describes it.
macro_rules! calls {
    ($($name:ident($($argument:ident: $type:ty),* $(,)?);)+) => {$(
        #[allow(clippy::too_many_arguments)]
        pub(crate) unsafe fn $name($($argument: $type),*) -> Status {
            type Call = unsafe extern "C" fn($($type),*) -> Status;
            static CALL: LazyLock<Option<Call>> = LazyLock::new(|| {
                // SAFETY: the signature is that of cuda.h.
                unsafe { LIBRARY.as_ref()?.get(stringify!($name)).ok().map(|call| *call) }
            });
            // SAFETY: the caller's promise.
            CALL.map_or(Status::NOT_FOUND, |call| unsafe { call($($argument),*) })
        }
    )+};
}

calls! {
    cuGetErrorString(status: Status, text: *mut *const c_char);
    cuDeviceGetAttribute(value: *mut c_int, attribute: u32, device: c_int);
    cuGraphAddDependencies_v2(
        graph: CUgraph,
        from: *const CUgraphNode,
        to: *const CUgraphNode,
        edges: *const Edge,
        count: usize,
    );
    cuOccupancyMaxActiveClusters(count: *mut c_int, function: CUfunction, config: *const LaunchConfig);
    cuLaunchKernelEx(
        config: *const LaunchConfig,
        function: CUfunction,
        parameters: *mut *mut c_void,
        extra: *mut *mut c_void,
    );
    cuTensorMapEncodeTiled(
        map: *mut u64,
        element: u32,
        rank: u32,
        address: *mut c_void,
        extents: *const u64,
        strides: *const u64,
        tile: *const u32,
        steps: *const u32,
        interleave: u32,
        swizzle: u32,
        promotion: u32,
        fill: u32,
    );
    cuGraphAddKernelNode_v2(
        node: *mut CUgraphNode,
        graph: CUgraph,
        after: *const CUgraphNode,
        count: usize,
        described: *const KernelNode,
    );
    cuGraphKernelNodeSetAttribute(node: CUgraphNode, id: u32, value: *const u32);
    cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
    cuGraphExecKernelNodeSetParams_v2(executable: CUgraphExec, node: CUgraphNode, described: *const KernelNode);
    cuStreamGetCaptureInfo_v3(
        stream: CUstream,
        status: *mut u32,
        id: *mut u64,
        graph: *mut CUgraph,
        nodes: *mut *const CUgraphNode,
        edges: *mut *const c_void,
        count: *mut usize,
    );
    cuStreamUpdateCaptureDependencies_v2(
        stream: CUstream,
        nodes: *mut CUgraphNode,
        edges: *const c_void,
        count: usize,
        flags: u32,
    );
}

/// Compares the declarations with those of bindings that have them all.
#[cfg(all(test, feature = "pinned-cudarc"))]
mod tests {
    use std::mem::offset_of;

    use cudarc::driver::sys::{self, CUlaunchAttributeID as Id, CUresult, CUtensorMapDataType as Type};

    use super::*;

    macro_rules! assert_same_layout {
        ($ours:ty, $theirs:ty, $($our_field:ident = $their_field:ident),+) => {
            assert_eq!((size_of::<$ours>(), align_of::<$ours>()), (size_of::<$theirs>(), align_of::<$theirs>()));
            assert_eq!([$(offset_of!($ours, $our_field)),+], [$(offset_of!($theirs, $their_field)),+]);
        };
    }

    #[test]
    fn the_structs_are_those_of_cuda_h() {
        assert_same_layout!(LaunchAttribute, sys::CUlaunchAttribute, id = id, value = value);
        assert_same_layout! {
            LaunchConfig, sys::CUlaunchConfig, grid = gridDimX, block = blockDimX, shared_bytes = sharedMemBytes,
            stream = hStream, attributes = attrs, attribute_count = numAttrs
        }
        assert_same_layout! {
            KernelNode, sys::CUDA_KERNEL_NODE_PARAMS, function = func, grid = gridDimX, block = blockDimX,
            shared_bytes = sharedMemBytes, parameters = kernelParams, extra = extra, kernel = kern, context = ctx
        }
    }

    #[test]
    fn the_constants_are_those_of_cuda_h() {
        use sys::CUtensorMapSwizzle as Swizzle;
        let swizzle = |span| tensor_map::SWIZZLES.iter().position(|&known| known == span).unwrap() as u32;
        let pairs = [
            (Status::NOT_FOUND.0, CUresult::CUDA_ERROR_NOT_FOUND as u32),
            (Status::CAPTURE_INVALIDATED.0, CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED as u32),
            (Status::INVALID_CLUSTER_SIZE.0, CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE as u32),
            (DEVICE_HAS_CLUSTERS, sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH as u32),
            (
                INSTANTIATE_WITH_NODE_PRIORITY as u32,
                sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY.0,
            ),
            (
                REPLACE_CAPTURE_DEPENDENCIES,
                sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES as u32,
            ),
            (LaunchAttribute::cooperative().id, Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE as u32),
            (LaunchAttribute::cluster(2).id, Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION as u32),
            (
                LaunchAttribute::dependent().id,
                Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION as u32,
            ),
            (LaunchAttribute::priority(0).id, Id::CU_LAUNCH_ATTRIBUTE_PRIORITY as u32),
            (tensor_map::U8, Type::CU_TENSOR_MAP_DATA_TYPE_UINT8 as u32),
            (tensor_map::F16, Type::CU_TENSOR_MAP_DATA_TYPE_FLOAT16 as u32),
            (tensor_map::F32, Type::CU_TENSOR_MAP_DATA_TYPE_FLOAT32 as u32),
            (tensor_map::F64, Type::CU_TENSOR_MAP_DATA_TYPE_FLOAT64 as u32),
            (tensor_map::BF16, Type::CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 as u32),
            (swizzle(0), Swizzle::CU_TENSOR_MAP_SWIZZLE_NONE as u32),
            (swizzle(32), Swizzle::CU_TENSOR_MAP_SWIZZLE_32B as u32),
            (swizzle(64), Swizzle::CU_TENSOR_MAP_SWIZZLE_64B as u32),
            (swizzle(128), Swizzle::CU_TENSOR_MAP_SWIZZLE_128B as u32),
            (tensor_map::NOT_INTERLEAVED, sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE as u32),
            (
                tensor_map::PROMOTE_128_BYTES,
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B as u32,
            ),
            (
                tensor_map::FILL_WITH_ZERO,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE as u32,
            ),
        ];
        assert_eq!(pairs.map(|pair| pair.0), pairs.map(|pair| pair.1));
    }
}
