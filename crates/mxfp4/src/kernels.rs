//! What the declarations of this crate's kernels share: enums, weights as regions, and the cutting of work into pieces.

use std::ops::Range;

use gpu_core::declare::{Argument, Arguments, Constant, Kind, Specialised};
use gpu_core::{
    ArtifactFormat, Capabilities, ElementType, Error, Launch, Plan, Region, Result, Scratch, SlotId, pieces,
};

use crate::format::BAND_ROWS;
use crate::{Encoding, Format, Layout};

/// The threads of a block, in every kernel that has no tiles.
pub(crate) const THREADS: usize = 256;
/// Those that stage a step of a row of A for `wgmma`.
pub(crate) const STEP_THREADS: usize = 4;
/// What vector loads need of an address.
pub(crate) const VECTOR: u64 = 16;
/// A line of L2, at whose start copies and stores are fastest.
pub(crate) const LINE_BYTES: u64 = 128;
pub(crate) const F32_ALIGNMENT: u64 = size_of::<f32>() as u64;
/// The size of an element of A.
pub(crate) const VALUE_BYTES: usize = 2;
/// For a device that cuts loops short. Half of lavapipe's iterations are left for fixed work.
pub(crate) const MOST_ITERATIONS: usize = 1 << 15;

/// A floating-point type, as `Type` in common.cuh and common.wgsl.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Bf16,
    F16,
    F32,
}

impl Type {
    pub(crate) fn bytes(self) -> usize {
        if self == Self::F32 { size_of::<f32>() } else { VALUE_BYTES }
    }

    pub(crate) fn of(element: ElementType) -> Result<Self> {
        match element {
            ElementType::Bf16 => Ok(Self::Bf16),
            ElementType::F16 => Ok(Self::F16),
            ElementType::F32 => Ok(Self::F32),
            _ => Err(Error::InvalidArgument(format!(
                "4-bit matrices convert to and from bf16, f16 and f32, not {element}"
            ))),
        }
    }
}

impl Argument for Type {
    const KIND: Kind = Kind::Integer;

    fn pass(self, launch: &mut Launch) {
        (self as u32).pass(launch);
    }
}

impl Constant for Type {
    fn value(self) -> i32 {
        self as i32
    }
}

gpu_core::choices! {
    /// [`Layout`], under the names that kernels give it.
    pub(crate) enum KernelLayout { Plain, Aiter, Nvidia, Prepacked }
}

impl From<Layout> for KernelLayout {
    fn from(layout: Layout) -> Self {
        match layout {
            Layout::Plain => Self::Plain,
            Layout::AiterShuffled => Self::Aiter,
            Layout::NvidiaTiled => Self::Nvidia,
            Layout::Prepacked => Self::Prepacked,
        }
    }
}

gpu_core::choices! {
    /// [`Encoding`], as kernels take it.
    pub(crate) enum KernelEncoding { Mxfp4, Nvfp4 }
}

impl From<Encoding> for KernelEncoding {
    fn from(encoding: Encoding) -> Self {
        match encoding {
            Encoding::Mxfp4 => Self::Mxfp4,
            Encoding::Nvfp4 => Self::Nvfp4,
        }
    }
}

/// Where a matrix, or a stack of them, lies among a plan's slots.
#[derive(Clone, Copy)]
pub(crate) struct Encoded {
    pub(crate) codes: Region,
    pub(crate) scales: Region,
    pub(crate) tensor_scales: Option<Region>,
}

impl Encoded {
    /// Adds the slots of weights that are to be multiplied.
    pub(crate) fn declare(plan: &mut Plan, format: Format) -> Self {
        let scales_alignment = if format.layout() == Layout::Prepacked { VECTOR } else { 1 };
        let codes = plan.input("codes", format.codes_bytes() as u64, VECTOR);
        let scales = plan.input("scales", format.scales_bytes() as u64, scales_alignment);
        let tensor_scales = plan.typed_input(
            "tensor scales",
            ElementType::F32,
            format.tensor_scales_bytes() as u64,
            F32_ALIGNMENT,
        );
        Self::in_slots(plan, [codes, scales, tensor_scales])
    }

    /// All of the slots of its codes, scales and tensor scales.
    pub(crate) fn in_slots(plan: &Plan, slots: [SlotId; 3]) -> Self {
        let [codes, scales, tensor_scales] = slots.map(|slot| plan.whole(slot));
        Self { codes, scales, tensor_scales: present(tensor_scales) }
    }

    /// Room for the codes and scales of `format`.
    pub(crate) fn in_scratch(plan: &mut Plan, scratch: &mut Scratch, format: Format) -> Self {
        let codes = scratch.take(plan, format.codes_bytes());
        Self { codes, scales: scratch.take(plan, format.scales_bytes()), tensor_scales: None }
    }

    /// From the start of `rows` in the first of `experts` to their end in the last. The rows start at a multiple of
    /// [`BAND_ROWS`].
    pub(crate) fn band(self, format: Format, experts: &Range<usize>, rows: &Range<usize>) -> Self {
        let part = |whole: Region, bytes: fn(Format) -> usize| {
            let [expert, before, own] =
                [format.rows(), rows.start, rows.len()].map(|n| bytes(format.with_rows(n)));
            let (start, length) = (experts.start * expert + before, (experts.len() - 1) * expert + own);
            whole.slot.region(whole.offset + start as u64, length as u64)
        };
        Self {
            codes: part(self.codes, Format::codes_bytes),
            scales: part(self.scales, Format::scales_bytes),
            tensor_scales: self.tensor_scales.map(|whole| part(whole, Format::tensor_scales_bytes)),
        }
    }
}

/// `region`, unless it is empty.
pub(crate) fn present(region: Region) -> Option<Region> {
    (region.bytes > 0).then_some(region)
}

/// Cuts the rows of matrices into bands that a kernel can be given at once, in each of their `formats`.
pub(crate) fn bands<const N: usize>(
    caps: &Capabilities,
    formats: [Format; N],
) -> impl Iterator<Item = Range<usize>> + use<N> {
    let largest = formats.iter().map(|format| format.with_rows(BAND_ROWS).codes_bytes()).fold(0, usize::max);
    let rows = formats[0].rows();
    pieces(0..rows, most_items(caps, largest).saturating_mul(BAND_ROWS).min(rows.max(1)))
}

/// Launches a kernel that has no tiles on at least so many `threads`.
pub(crate) fn launch_flat<A: Arguments>(
    plan: &mut Plan,
    caps: &Capabilities,
    kernel: Specialised<A>,
    arguments: A,
    threads: usize,
) {
    plan.call(kernel, arguments, caps.folded_grid(threads.div_ceil(THREADS)), THREADS);
}

/// Launches a block for each of so many `rows`, with the shared memory that block_max.cuh needs.
pub(crate) fn launch_rows<'a, A: Arguments>(
    plan: &'a mut Plan,
    caps: &Capabilities,
    kernel: Specialised<A>,
    arguments: A,
    rows: usize,
) -> &'a mut Launch {
    let shared_bytes = if caps.accepts(ArtifactFormat::CudaSource) { THREADS * size_of::<u32>() } else { 0 };
    plan.call(kernel, arguments, caps.folded_grid(rows), THREADS).shared(shared_bytes)
}

/// The part of a region that holds `rows`, each of `size` bytes.
pub(crate) fn rows_of(all: Region, rows: &Range<usize>, size: usize) -> Region {
    all.slot.region(all.offset + (rows.start * size) as u64, (rows.len() * size) as u64)
}

/// The part of a slot that holds `items`, each of `size` bytes.
pub(crate) fn items(slot: SlotId, items: &Range<usize>, size: usize) -> Region {
    slot.region((items.start * size) as u64, (items.len() * size) as u64)
}

/// The most items of `size` bytes that a kernel can be given at once, and at least one.
pub(crate) fn most_items(caps: &Capabilities, size: usize) -> usize {
    usize::try_from(caps.limits.region_bytes / size.max(1) as u64).unwrap_or(usize::MAX).max(1)
}

/// The device's multiprocessors, or 1 if it does not say.
pub(crate) fn multiprocessors(caps: &Capabilities) -> usize {
    caps.multiprocessors.max(1) as usize
}
