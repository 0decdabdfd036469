//! Packs a launch's arguments, as [`Launch`] describes them, and hands it to the driver.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUlaunchAttributeID as Id};
use gpu_core::{ElementType, Error, Launch, Region, Result, TensorMap, require};

use crate::Function;
use crate::driver::During;

/// The most 64-bit words that a kernel's struct may have.
const MAX_WORDS: usize = 128;
const TENSOR_MAP_WORDS: usize = 16;

/// A kernel's argument struct, zero-padded: the driver reads as much as the kernel declares.
#[repr(C, align(128))]
pub(crate) struct Arguments([u64; MAX_WORDS]);

impl Arguments {
    /// Arguments that hold the slots' `addresses` themselves.
    pub(crate) fn direct(launch: &Launch, addresses: &[u64]) -> Result<Self> {
        let address = |region: &Region| addresses[region.slot.0] + region.offset;
        let mut packed = Self::pack(launch, launch.direct_words(addresses))?;
        for (map, words) in launch.tensor_maps.iter().zip(packed.0.chunks_mut(TENSOR_MAP_WORDS)) {
            encode(map, address(&map.region), words)?;
        }
        Ok(packed)
    }

    /// Arguments that read the slots' addresses from the device array at `block`.
    pub(crate) fn indirect(launch: &Launch, block: u64) -> Result<Self> {
        Self::pack(launch, launch.indirect_words(block))
    }

    fn pack(launch: &Launch, words: impl Iterator<Item = u64>) -> Result<Self> {
        let first = TENSOR_MAP_WORDS * launch.tensor_maps.len();
        let count = first + 2 * launch.regions.len() + launch.scalars.len();
        require!(count <= MAX_WORDS, "a launch has {count} words of arguments, and the limit is {MAX_WORDS}");
        let mut packed = Self([0; MAX_WORDS]);
        packed.0[first..].iter_mut().zip(words).for_each(|(to, word)| *to = word);
        Ok(packed)
    }

    /// Arguments that are just `words`.
    pub(crate) fn raw(words: impl IntoIterator<Item = u64>) -> Self {
        let mut packed = Self([0; MAX_WORDS]);
        packed.0.iter_mut().zip(words).for_each(|(to, word)| *to = word);
        packed
    }

    pub(crate) fn as_pointer(&mut self) -> *mut c_void {
        self.0.as_mut_ptr().cast()
    }
}

/// What a launch needs beyond its sizes, and how many of those there are.
pub(crate) struct Attributes([sys::CUlaunchAttribute; 4], usize);

impl Attributes {
    /// An urgent launch gets `top_priority`, if that is given.
    pub(crate) fn of(launch: &Launch, top_priority: Option<i32>) -> Self {
        // SAFETY: all zeros is the attribute that the driver ignores.
        let mut attributes: [sys::CUlaunchAttribute; 4] = unsafe { std::mem::zeroed() };
        let mut count = 0;
        let mut add = |id, set: &dyn Fn(&mut sys::CUlaunchAttributeValue)| {
            attributes[count].id = id;
            set(&mut attributes[count].value);
            count += 1;
        };
        if launch.cluster > 1 {
            add(Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &|value| {
                (value.clusterDim.x, value.clusterDim.y, value.clusterDim.z) = (launch.cluster, 1, 1);
            });
        }
        if launch.cooperative {
            add(Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &|value| value.cooperative = 1);
        }
        if launch.dependent {
            add(Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, &|value| {
                value.programmaticStreamSerializationAllowed = 1;
            });
        }
        if let Some(priority) = top_priority.filter(|_| launch.urgent) {
            add(Id::CU_LAUNCH_ATTRIBUTE_PRIORITY, &|value| value.priority = priority);
        }
        Self(attributes, count)
    }

    pub(crate) fn as_mut_slice(&mut self) -> &mut [sys::CUlaunchAttribute] {
        &mut self.0[..self.1]
    }
}

/// Queues one launch.
pub(crate) fn enqueue(
    stream: sys::CUstream,
    function: &Function,
    launch: &Launch,
    mut arguments: Arguments,
    top_priority: Option<i32>,
) -> Result<()> {
    let mut attributes = Attributes::of(launch, top_priority);
    let attributes = attributes.as_mut_slice();
    let config = sys::CUlaunchConfig {
        gridDimX: launch.grid[0],
        gridDimY: launch.grid[1],
        gridDimZ: launch.grid[2],
        blockDimX: launch.threads,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: launch.shared_bytes,
        hStream: stream,
        attrs: attributes.as_mut_ptr(),
        numAttrs: attributes.len() as u32,
    };
    let mut parameters = [arguments.as_pointer()];
    // SAFETY: the kernel takes one struct, which the driver copies before it returns.
    unsafe { sys::cuLaunchKernelEx(&config, function.0.function, parameters.as_mut_ptr(), null_mut()) }
        .during("launching a kernel")
}

/// Writes the descriptor of `map` to `words`, which are 16 and aligned to 128 bytes.
fn encode(map: &TensorMap, address: u64, words: &mut [u64]) -> Result<()> {
    use sys::{CUtensorMapDataType as Type, CUtensorMapSwizzle as Swizzle};
    let element = match map.element {
        ElementType::U8 => Type::CU_TENSOR_MAP_DATA_TYPE_UINT8,
        ElementType::F16 => Type::CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        ElementType::Bf16 => Type::CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        ElementType::F32 => Type::CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        ElementType::F64 => Type::CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
        other => return Err(Error::Unsupported(format!("a tensor map cannot hold {other}"))),
    };
    let swizzle = match map.swizzle_bytes {
        0 => Swizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
        32 => Swizzle::CU_TENSOR_MAP_SWIZZLE_32B,
        64 => Swizzle::CU_TENSOR_MAP_SWIZZLE_64B,
        128 => Swizzle::CU_TENSOR_MAP_SWIZZLE_128B,
        other => return Err(Error::InvalidArgument(format!("a swizzle cannot span {other} bytes"))),
    };
    let rank = map.axes.len();
    require!((1..=5).contains(&rank), "a tensor map has 1 to 5 axes, not {rank}");
    require!(map.axes[0].1 == map.element.bytes() as u64, "a tensor map's first axis must be contiguous");
    let (mut extents, mut strides, mut tile) = ([0; 5], [0; 5], [0; 5]);
    for (axis, &described) in map.axes.iter().enumerate() {
        (extents[axis], strides[axis], tile[axis]) = described;
    }
    // SAFETY: `words` has the size and alignment of a descriptor, and each array has `rank`
    // entries, less the first stride, which the driver does not take.
    unsafe {
        sys::cuTensorMapEncodeTiled(
            words.as_mut_ptr().cast(),
            element,
            rank as u32,
            address as *mut c_void,
            extents.as_ptr(),
            strides[1..].as_ptr(),
            tile.as_ptr(),
            [1; 5].as_ptr(),
            sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle,
            sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    }
    .during("encoding a tensor map")
}
