//! The registers, threads and shared memory of a warp-specialised `wgmma` kernel, dense or grouped. It mirrors
//! kernels-cuda/src/mxfp4/pipeline.cuh.

use std::fmt;

use gpu_core::{Capabilities, ElementType, Region, TensorMap};

use super::tiling::{BASE_REGISTERS, Counts, MBARRIER_BYTES, ROW_STEP_BYTES, Tiling, WARP, tile_step_bytes};
use crate::Format;

pub(crate) const WARPGROUP_WARPS: usize = 4;
/// The registers of a producer that takes its tiles from a counter.
pub(crate) const PRODUCER_REGISTERS: usize = 32;
/// Those of one that works out their order.
pub(super) const WALKING_PRODUCER_REGISTERS: usize = 40;
/// TMA's coordinates are 32 bits with a sign, and so are such a kernel's counts of rows, bytes of a row and tiles.
pub(super) const MOST_COUNTED: usize = 1 << 30;
/// The most rows of A that one `wgmma` takes. A tile of more is *tall*.
pub(super) const MOST_PRODUCT_ROWS: usize = 256;
/// With fewer in shared memory, TMA would stand still.
const FEWEST_FILLS: usize = 3;
/// Partial sums get room of their own only if that leaves so many stages.
const AMPLE_STAGES: usize = 4;
const MOST_STAGES: usize = 8;
/// A fill's two mbarriers.
const MBARRIERS_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Pipeline {
    /// Its `k_warps` are rings, and its `n_warps` a multiple of four.
    pub(crate) tiling: Tiling,
    /// The blocks that must fit a multiprocessor together.
    pub(crate) resident_blocks: usize,
    /// The registers that a consumer thread needs.
    pub(crate) registers: usize,
    /// And a producer thread.
    pub(crate) producer_registers: usize,
    /// One step of a row of A.
    pub(crate) row_step_bytes: usize,
    /// The parts in which a stage is filled and emptied.
    pub(crate) fills: usize,
    /// The shared memory that the kernel needs beside its stages, unless it reuses those.
    pub(crate) other_bytes: usize,
    /// Whether its blocks share the tiles of a last wave along K.
    pub(crate) streams: bool,
}

impl fmt::Display for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-r{}", self.tiling, self.resident_blocks)
    }
}

/// The registers that a thread may have when so many `warps` share a multiprocessor.
fn register_limit(warps: usize) -> usize {
    /// A quarter of a multiprocessor has these for each lane, and gives them out eight at a time.
    const REGISTERS: usize = 512;
    REGISTERS / warps.div_ceil(4) / 8 * 8
}

impl Pipeline {
    /// Those of the dense kernels. Many widths along M let the tiles of most shapes fill a whole number of waves.
    pub(super) fn dense() -> impl Iterator<Item = Self> {
        const NARROW: Counts = Counts {
            tiles: &[(1, 1), (1, 2), (1, 4), (2, 4), (1, 6), (1, 8), (2, 8)],
            n_warps: &[4, 8, 12, 16],
            k_warps: &[1, 2, 4],
            clusters: &[1, 2, 3, 4, 5, 6, 8],
        };
        const WIDE: Counts = Counts {
            tiles: &[
                (1, 10),
                (1, 12),
                (2, 12),
                (1, 14),
                (1, 16),
                (2, 16),
                (1, 18),
                (1, 20),
                (2, 18),
                (1, 22),
                (1, 24),
                (1, 26),
                (1, 28),
                (1, 32),
            ],
            n_warps: &[4, 8, 12],
            k_warps: &[1, 2],
            clusters: &[1, 2, 3, 4, 5, 6, 8],
        };
        // These make one wave of what would be a little more in any other tile.
        const TALL: Counts = Counts {
            tiles: &[(1, 34), (1, 36), (1, 38), (1, 40), (1, 42), (1, 44)],
            n_warps: &[4, 8],
            k_warps: &[1],
            clusters: &[1, 2, 3, 4],
        };
        /// What a tile of weights adds to a thread's registers. In a tall tile, whose batches are half as long, it adds none.
        const WIDENED_REGISTERS: usize = 12;
        let pipelines = move |tiling: Tiling| {
            let is_tall = tiling.rows() > MOST_PRODUCT_ROWS;
            let (fills, widened) = if is_tall { (2, 0) } else { (1, WIDENED_REGISTERS) };
            let registers = BASE_REGISTERS + tiling.n_tiles * (4 * tiling.m_tiles + widened);
            let other_bytes = tiling.reduction_bytes();
            [1, 2, 3].map(|resident_blocks| Self {
                tiling,
                resident_blocks,
                registers,
                producer_registers: WALKING_PRODUCER_REGISTERS,
                row_step_bytes: ROW_STEP_BYTES,
                fills,
                other_bytes,
                streams: false,
            })
        };
        let tilings = [NARROW, WIDE, TALL]
            .into_iter()
            .flat_map(|counts| counts.tilings())
            .filter(|tiling| tiling.warps() <= 16);
        tilings.flat_map(pipelines).filter(|pipeline| pipeline.consumer_registers().is_some())
    }

    /// Whether a kernel on persistent.cuh has its blocks walk the tiles.
    pub(super) fn is_persistent(self) -> bool {
        self.tiling.k_warps * self.tiling.cluster == 1
    }

    /// Itself, and its twin that streams if its tile is large enough to repay that.
    pub(super) fn and_streaming(self) -> impl Iterator<Item = Self> {
        const LEAST_TILE: usize = 64 * 128;
        let is_large = self.tiling.rows() * self.tiling.columns() >= LEAST_TILE;
        let can_stream = self.is_persistent() && self.resident_blocks == 1 && is_large;
        [self].into_iter().chain(can_stream.then_some(Self { streams: true, ..self }))
    }

    pub(super) fn fits(self, weights: Format, caps: &Capabilities) -> bool {
        /// A kernel that streams counts the steps of two waves in 32 bits.
        const MOST_STREAMED_STEPS: usize = 1 << 20;
        let stages = self.stages(weights, caps);
        let holds_sums = self.other_bytes <= stages * self.operands_bytes(weights);
        self.tiling.fits(weights, caps)
            && stages * self.fills >= FEWEST_FILLS
            && (holds_sums || !self.reuses_stages(weights, caps))
            && (!self.streams || weights.steps() <= MOST_STREAMED_STEPS)
    }

    /// What `setmaxnreg` must give the consumer warps, out of those of a producer warpgroup: 0 if they have enough beside
    /// a producer warp for each ring, and `None` if there cannot be enough.
    pub(crate) fn consumer_registers(self) -> Option<usize> {
        let warps = self.tiling.warps();
        if self.registers <= register_limit((warps + self.tiling.k_warps) * self.resident_blocks) {
            return Some(0);
        }
        let warpgroups = warps / WARPGROUP_WARPS;
        let all = (warpgroups + 1) * register_limit(warps + WARPGROUP_WARPS);
        let each = (all - self.producer_registers) / warpgroups / 8 * 8;
        (self.resident_blocks == 1 && self.registers <= each).then_some(each)
    }

    pub(crate) fn threads(self) -> usize {
        let producer_warps =
            if self.consumer_registers().unwrap_or(0) == 0 { self.tiling.k_warps } else { WARPGROUP_WARPS };
        WARP * (self.tiling.warps() + producer_warps)
    }

    /// The blocks that a multiprocessor has room for, which may be more than must fit.
    pub(super) fn room(self, weights: Format, caps: &Capabilities) -> usize {
        let by_shared = caps.blocks_in_shared(self.shared_bytes(weights, caps));
        let has_registers =
            |&blocks: &usize| self.registers <= register_limit(blocks * self.threads() / WARP);
        (1..=by_shared).take_while(has_registers).count().max(self.resident_blocks)
    }

    /// One stage of each ring, without its mbarriers.
    fn operands_bytes(self, weights: Format) -> usize {
        let tiling = self.tiling;
        let weights = tiling.warps() * tiling.n_tiles * tile_step_bytes(weights);
        tiling.k_warps * tiling.rows() * self.row_step_bytes + weights
    }

    fn stage_bytes(self, weights: Format) -> usize {
        self.operands_bytes(weights) + self.tiling.k_warps * self.fills * MBARRIERS_BYTES
    }

    fn stages_beside(self, bytes: usize, weights: Format, caps: &Capabilities) -> usize {
        (caps.shared_bytes_each(self.resident_blocks).saturating_sub(bytes) / self.stage_bytes(weights))
            .min(MOST_STAGES)
    }

    /// Whether the partial sums of split-K meet where the stages were, which takes one more barrier.
    pub(super) fn reuses_stages(self, weights: Format, caps: &Capabilities) -> bool {
        !self.is_persistent() && self.stages_beside(self.other_bytes, weights, caps) < AMPLE_STAGES
    }

    fn bytes_beside_stages(self, weights: Format, caps: &Capabilities) -> usize {
        if self.reuses_stages(weights, caps) { MBARRIER_BYTES } else { self.other_bytes }
    }

    /// As many as fit, in each ring.
    pub(crate) fn stages(self, weights: Format, caps: &Capabilities) -> usize {
        self.stages_beside(self.bytes_beside_stages(weights, caps), weights, caps)
    }

    /// The shared memory of all stages.
    pub(crate) fn stages_bytes(self, weights: Format, caps: &Capabilities) -> usize {
        self.stages(weights, caps) * self.stage_bytes(weights)
    }

    pub(crate) fn shared_bytes(self, weights: Format, caps: &Capabilities) -> usize {
        self.stages_bytes(weights, caps) + self.bytes_beside_stages(weights, caps)
    }
}

/// The `m` rows of `a` as K-slices of `tile_rows`, swizzled as the tensor cores read them.
pub(super) fn slices(a: Region, m: usize, tile_rows: usize) -> TensorMap {
    const SLICE_ROW_BYTES: u32 = 128;
    let row_bytes = a.bytes / m as u64;
    let axes =
        vec![(row_bytes, 1, SLICE_ROW_BYTES), (m as u64, row_bytes, tile_rows as u32), (1, a.bytes, 1)];
    let mut map = TensorMap::new(a, ElementType::U8, axes);
    map.swizzle_bytes = SLICE_ROW_BYTES;
    map
}

/// Declares a dense kernel on this pipeline that widens to 16 bits, with a constructor.
macro_rules! widening_kernel {
    ($name:ident, $($declaration:tt)*) => {
        gpu_core::kernel! {
            struct $name {
                n_tiles: usize = 1,
                m_tiles: usize = 32,
                n_warps: usize = 8,
                k_warps: usize = 1,
                cluster: usize = 1,
                encoding: crate::kernels::KernelEncoding = crate::kernels::KernelEncoding::Mxfp4,
                a_type: crate::kernels::Type = crate::kernels::Type::Bf16,
                biased: bool = false,
                stages: usize = 3,
                stages_bytes: usize = 222_768,
                /// The parts in which a stage is filled and emptied.
                fills: usize = 1,
                /// Whether the partial sums of split-K meet where the stages were.
                reuses_stages: bool = false,
                /// Whether the blocks share the tiles of a last wave along K.
                streams: bool = false,
                resident_blocks: usize = 1,
                /// What `setmaxnreg` gives a consumer thread, or 0 if it is not used.
                consumer_registers: usize = 232,
            }
            $($declaration)*
        }

        impl $name {
            fn of(pipeline: Pipeline, product: &Product, caps: &Capabilities) -> Self {
                let Tiling { n_tiles, m_tiles, n_warps, k_warps, cluster } = pipeline.tiling;
                let Product { weights, activations, biased, .. } = *product;
                Self {
                    n_tiles,
                    m_tiles,
                    n_warps,
                    k_warps,
                    cluster,
                    encoding: weights.encoding().into(),
                    a_type: activations.a_type(),
                    biased,
                    stages: pipeline.stages(weights, caps),
                    stages_bytes: pipeline.stages_bytes(weights, caps),
                    fills: pipeline.fills,
                    reuses_stages: pipeline.reuses_stages(weights, caps),
                    streams: pipeline.streams,
                    resident_blocks: pipeline.resident_blocks,
                    consumer_registers: pipeline.consumer_registers().unwrap_or(0),
                }
            }
        }
    };
}
pub(super) use widening_kernel;
