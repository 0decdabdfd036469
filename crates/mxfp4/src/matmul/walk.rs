//! How the blocks of a dense `wgmma` kernel share the tiles of C. It mirrors kernels-cuda/src/mxfp4/persistent.cuh.

use gpu_core::{Capabilities, Plan, Region, Scratch};

use super::pipeline::Pipeline;
use super::tiling::TILE_SUMS_BYTES;
use crate::Format;
use crate::kernels::multiprocessors;

gpu_core::arguments! {
    #[derive(Clone, Copy)]
    pub(super) struct Tiles {
        /// The tiles of C along M.
        tiles_down: usize,
        /// And along N.
        tiles_across: usize,
        /// The first so many are not streamed.
        whole_tiles: usize,
        /// The steps of all the others.
        shared_steps: usize,
        /// Those of them that a block takes.
        share: usize,
    }
}

/// Those of a last wave. If they are few, an owner would have to take over the sums of many blocks, one after another. They
/// then take the wave before with them, so that no tile has more than two.
fn streamed_tiles(tiles: usize, blocks: usize) -> usize {
    let left = tiles % blocks;
    if left > 0 && 2 * left < blocks && tiles > blocks { left + blocks } else { left }
}

impl Tiles {
    /// For `m` rows of A.
    pub(super) fn new(pipeline: Pipeline, weights: Format, m: usize, caps: &Capabilities) -> Self {
        let (tiling, steps) = (pipeline.tiling, weights.steps());
        let (tiles_down, tiles_across) =
            (m.div_ceil(tiling.rows()), weights.rows().div_ceil(tiling.columns()));
        let tiles = tiles_down.saturating_mul(tiles_across);
        let streamed = if pipeline.streams { streamed_tiles(tiles, multiprocessors(caps)) } else { 0 };
        // Taking over another block's sums costs about as much as a step, so no smaller share would end sooner.
        let share = (streamed * steps).div_ceil(multiprocessors(caps)).max(steps.isqrt());
        Self {
            tiles_down,
            tiles_across,
            whole_tiles: tiles - streamed,
            shared_steps: streamed * steps,
            share,
        }
    }

    /// The blocks of the launch.
    pub(super) fn blocks(&self, pipeline: Pipeline, caps: &Capabilities) -> usize {
        let whole = match pipeline.is_persistent() {
            true => self.whole_tiles.min(pipeline.resident_blocks * multiprocessors(caps)),
            false => self.whole_tiles * pipeline.tiling.cluster,
        };
        whole.max(self.shared_steps.div_ceil(self.share))
    }
}

/// The scratch through which the blocks of a kernel that streams pass their sums. Any other has none.
#[derive(Clone, Copy)]
pub(super) struct Passing {
    pub(super) sums: Option<Region>,
    /// A launch before the kernel must set these to 0.
    pub(super) flags: Option<Region>,
    pub(super) flag_count: usize,
}

impl Passing {
    pub(super) fn take(
        pipeline: Pipeline,
        plan: &mut Plan,
        scratch: &mut Scratch,
        caps: &Capabilities,
    ) -> Self {
        let tiling = pipeline.tiling;
        let warps = if pipeline.streams { multiprocessors(caps) * tiling.warps() } else { 0 };
        Self {
            sums: scratch.take_any(plan, warps * tiling.n_tiles * tiling.m_tiles * TILE_SUMS_BYTES),
            flags: scratch.take_any(plan, warps * size_of::<u32>()),
            flag_count: warps,
        }
    }
}
