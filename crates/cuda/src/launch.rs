//! Packs a launch's arguments, as [`Launch`] describes them, and hands it to the driver.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys;
use gpu_core::{ElementType, Error, Launch, Region, Result, TensorMap, require};

use crate::driver::During;
use crate::late::{self, LaunchAttribute, LaunchConfig, tensor_map};
use crate::module::Function;

/// The most 64-bit words that a kernel's struct may have.
const MAX_WORDS: usize = 128;
const TENSOR_MAP_WORDS: usize = 16;
const MAX_AXES: usize = 5;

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

/// What a launch needs beyond its sizes.
pub(crate) struct Attributes {
    room: [LaunchAttribute; 4],
    count: usize,
}

impl Attributes {
    /// An urgent launch gets `top_priority`, if that is given.
    pub(crate) fn of(launch: &Launch, top_priority: Option<i32>) -> Self {
        let wanted = [
            (launch.cluster > 1).then(|| LaunchAttribute::cluster(launch.cluster)),
            launch.cooperative.then(LaunchAttribute::cooperative),
            launch.dependent.then(LaunchAttribute::dependent),
            top_priority.filter(|_| launch.urgent).map(LaunchAttribute::priority),
        ];
        let (mut room, mut count) = ([LaunchAttribute::default(); 4], 0);
        for attribute in wanted.into_iter().flatten() {
            room[count] = attribute;
            count += 1;
        }
        Self { room, count }
    }

    pub(crate) fn as_slice(&self) -> &[LaunchAttribute] {
        &self.room[..self.count]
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
    let attributes = Attributes::of(launch, top_priority);
    let config = LaunchConfig {
        grid: launch.grid,
        block: [launch.threads, 1, 1],
        shared_bytes: launch.shared_bytes,
        stream,
        attributes: attributes.as_slice().as_ptr(),
        attribute_count: attributes.as_slice().len() as u32,
    };
    let mut parameters = [arguments.as_pointer()];
    // SAFETY: the kernel takes one struct, which the driver copies before it returns.
    unsafe { late::cuLaunchKernelEx(&config, function.0.function, parameters.as_mut_ptr(), null_mut()) }
        .during("launching a kernel")
}

/// Writes the descriptor of `map` to `words`, which are 16 and aligned to 128 bytes.
fn encode(map: &TensorMap, address: u64, words: &mut [u64]) -> Result<()> {
    let element = match map.element {
        ElementType::U8 => tensor_map::U8,
        ElementType::F16 => tensor_map::F16,
        ElementType::Bf16 => tensor_map::BF16,
        ElementType::F32 => tensor_map::F32,
        ElementType::F64 => tensor_map::F64,
        other => return Err(Error::Unsupported(format!("a tensor map cannot hold {other}"))),
    };
    let swizzle = tensor_map::SWIZZLES.iter().position(|&span| span == map.swizzle_bytes);
    let swizzle = swizzle.ok_or_else(|| {
        Error::InvalidArgument(format!("a swizzle cannot span {} bytes", map.swizzle_bytes))
    })?;
    let rank = map.axes.len();
    require!((1..=MAX_AXES).contains(&rank), "a tensor map has 1 to {MAX_AXES} axes, not {rank}");
    require!(map.axes[0].1 == map.element.bytes() as u64, "a tensor map's first axis must be contiguous");
    let (mut extents, mut strides, mut tile) = ([0; MAX_AXES], [0; MAX_AXES], [0; MAX_AXES]);
    for (axis, &described) in map.axes.iter().enumerate() {
        (extents[axis], strides[axis], tile[axis]) = described;
    }
    // SAFETY: `words` has the size and alignment of a descriptor, and each array has `rank`
    // entries, less the first stride, which the driver does not take.
    unsafe {
        late::cuTensorMapEncodeTiled(
            words.as_mut_ptr(),
            element,
            rank as u32,
            address as *mut c_void,
            extents.as_ptr(),
            strides[1..].as_ptr(),
            tile.as_ptr(),
            [1; MAX_AXES].as_ptr(),
            tensor_map::NOT_INTERLEAVED,
            swizzle as u32,
            tensor_map::PROMOTE_128_BYTES,
            tensor_map::FILL_WITH_ZERO,
        )
    }
    .during("encoding a tensor map")
}
