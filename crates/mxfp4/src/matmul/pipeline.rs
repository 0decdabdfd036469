//! The registers, threads and shared memory of a warp-specialised `wgmma` kernel, dense or grouped. It mirrors
//! kernels-cuda/src/mxfp4/pipeline.cuh.

use gpu_core::Capabilities;

use super::tiling::{RESERVED_SHARED_BYTES, ROW_STEP_BYTES, TILE_STEP_BYTES, Tiling, WARP};

pub(crate) const WARPGROUP_WARPS: usize = 4;
const PRODUCER_REGISTERS: usize = 32;
const MOST_STAGES: usize = 8;
/// A stage's two mbarriers.
const MBARRIERS_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Pipeline {
    /// Its `k_warps` are warpgroups, and its `n_warps` a multiple of four.
    pub(crate) tiling: Tiling,
    /// The blocks that must fit a multiprocessor together.
    pub(crate) resident_blocks: usize,
    /// The registers that a consumer thread needs.
    pub(crate) registers: usize,
    /// The shared memory that the kernel needs beside its stages.
    pub(crate) other_bytes: usize,
}

/// The registers that a thread may have when so many `warps` share a multiprocessor.
fn register_limit(warps: usize) -> usize {
    /// A quarter of a multiprocessor has these for each lane, and gives them out eight at a time.
    const REGISTERS: usize = 512;
    REGISTERS / warps.div_ceil(4) / 8 * 8
}

impl Pipeline {
    /// What `setmaxnreg` must give the consumer warps, out of those of a producer warpgroup: 0 if they have enough beside
    /// a single producer warp, and `None` if there cannot be enough.
    pub(crate) fn consumer_registers(self) -> Option<usize> {
        let warps = self.tiling.warps();
        if self.registers <= register_limit((warps + 1) * self.resident_blocks) {
            return Some(0);
        }
        let warpgroups = warps / WARPGROUP_WARPS;
        let all = (warpgroups + 1) * register_limit(warps + WARPGROUP_WARPS);
        let each = (all - PRODUCER_REGISTERS) / warpgroups / 8 * 8;
        (self.resident_blocks == 1 && self.registers <= each).then_some(each)
    }

    pub(crate) fn threads(self) -> usize {
        let producer_warps = if self.consumer_registers().unwrap_or(0) == 0 { 1 } else { WARPGROUP_WARPS };
        WARP * (self.tiling.warps() + producer_warps)
    }

    fn stage_bytes(self) -> usize {
        let tiling = self.tiling;
        let weights = tiling.warps() * tiling.n_tiles * TILE_STEP_BYTES;
        tiling.k_warps * tiling.rows() * ROW_STEP_BYTES + weights + MBARRIERS_BYTES
    }

    /// As many as fit.
    pub(crate) fn stages(self, caps: &Capabilities) -> usize {
        let room = (caps.limits.shared_bytes as usize + RESERVED_SHARED_BYTES) / self.resident_blocks;
        (room.saturating_sub(RESERVED_SHARED_BYTES + self.other_bytes) / self.stage_bytes()).min(MOST_STAGES)
    }

    /// The shared memory of all stages.
    pub(crate) fn stages_bytes(self, caps: &Capabilities) -> usize {
        self.stages(caps) * self.stage_bytes()
    }

    pub(crate) fn shared_bytes(self, caps: &Capabilities) -> usize {
        self.stages_bytes(caps) + self.other_bytes
    }
}
