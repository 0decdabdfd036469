//! The threads and shared memory of the B200's persistent kernels for W4A4, dense or grouped. It mirrors
//! kernels-cuda/src/mxfp4/paired_pipeline.cuh.

use gpu_core::declare::{Arguments, Specialised};
use gpu_core::{Capabilities, Plan};

use super::fp4_operands::{ROW_STEP_BYTES, SIDE, scales_bytes, step_bytes};
use super::tiling::WARP;
use super::widening_pipeline::TRANSPOSED_BYTES;
use crate::Encoding;

const PAIR: usize = 2;
/// A tile's rows of the weights.
pub(crate) const TILE_COLUMNS: usize = PAIR * SIDE;
/// Its most rows of A. Two buffers of such sums leave just enough tensor memory for the scales.
pub(crate) const MOST_ROWS: usize = 192;
pub(crate) const STAGES: usize = 12;
/// Four warps store, four order scales, and the producer and the MMA thread have one each.
const THREADS: usize = 10 * WARP;

#[derive(Clone, Copy)]
pub(crate) struct PairedPipeline {
    /// The most rows of A in a tile.
    pub(crate) rows: usize,
    pub(crate) encoding: Encoding,
}

impl PairedPipeline {
    /// What each block loads in a step.
    pub(super) fn loaded_bytes(self) -> usize {
        step_bytes(SIDE, self.encoding)
            + self.rows / PAIR * ROW_STEP_BYTES
            + scales_bytes(self.rows, self.encoding)
    }

    pub(crate) fn shared_bytes(self) -> usize {
        const STAGE_MBARRIERS_BYTES: usize = 24;
        const OTHER_SIGNALS_BYTES: usize = 48;
        let stage = self.loaded_bytes() + scales_bytes(SIDE, self.encoding) + STAGE_MBARRIERS_BYTES;
        STAGES * stage + SIDE * TRANSPOSED_BYTES + OTHER_SIGNALS_BYTES
    }

    pub(crate) fn fits(self, caps: &Capabilities) -> bool {
        caps.features.tensor_maps
            && PAIR <= caps.limits.cluster as usize
            && self.shared_bytes() <= caps.limits.shared_bytes as usize
    }

    /// Those that run at once.
    pub(super) fn pairs(caps: &Capabilities) -> usize {
        caps.clusters_at_once(PAIR, 1).max(1)
    }

    /// Launches a `kernel` that has up to so many `tiles`.
    pub(crate) fn launch<A: Arguments>(
        self,
        plan: &mut Plan,
        caps: &Capabilities,
        kernel: Specialised<A>,
        arguments: A,
        tiles: usize,
    ) {
        let launch = plan.call(kernel, arguments, [PAIR * tiles.min(Self::pairs(caps)), 1, 1], THREADS);
        launch.shared(self.shared_bytes()).cluster = PAIR as u32;
        launch.dependent = true;
    }
}
