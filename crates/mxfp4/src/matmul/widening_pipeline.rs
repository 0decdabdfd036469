//! The threads and shared memory of the B200's kernels for A in bf16, dense or grouped. It mirrors
//! kernels-cuda/src/mxfp4/widening_pipeline.cuh.

use gpu_core::{Capabilities, MatrixUnit};

use super::fp4_operands::SIDE;
use super::tiling::{ROW_STEP_BYTES, TILE_N, WARP, tile_step_bytes};
use crate::Format;

/// What L2 gives each of a B200's multiprocessors, on paper.
pub(super) const MULTIPROCESSOR_BYTES_PER_US: f64 = 60e3;
/// Eight rows of a column, on their way to C.
pub(super) const TRANSPOSED_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct WideningPipeline {
    /// The products that share each K-slice of A.
    pub(crate) weight_tiles: usize,
    /// The most rows of A in a tile.
    pub(crate) rows: usize,
    pub(crate) stages: usize,
}

impl WideningPipeline {
    /// It fills tensor memory, and takes the least from L2 for each product.
    pub(crate) const WIDE: Self = Self { weight_tiles: 2, rows: 192, stages: 3 };
    /// For products that would have too few tiles.
    pub(super) const NARROW: Self = Self { weight_tiles: 1, rows: 128, stages: 5 };

    /// The columns of C in a tile, which are its workers.
    pub(crate) const fn columns(self) -> usize {
        self.weight_tiles * SIDE
    }

    /// The producer and the MMA thread have a warp each.
    pub(crate) fn threads(self) -> usize {
        self.columns() + 2 * WARP
    }

    /// What a step brings of the weights.
    pub(super) fn weights_bytes(self, weights: Format) -> usize {
        self.columns() / TILE_N * tile_step_bytes(weights)
    }

    pub(crate) fn shared_bytes(self, weights: Format) -> usize {
        const STAGE_MBARRIERS_BYTES: usize = 16;
        const OTHER_SIGNALS_BYTES: usize = 48;
        let stage = self.rows * ROW_STEP_BYTES + self.weights_bytes(weights) + STAGE_MBARRIERS_BYTES;
        self.stages * stage + self.columns() * TRANSPOSED_BYTES + OTHER_SIGNALS_BYTES
    }

    pub(crate) fn fits(self, weights: Format, caps: &Capabilities) -> bool {
        caps.has(MatrixUnit::Tcgen05Bf16)
            && weights.blocks() > 0
            && self.shared_bytes(weights) <= caps.limits.shared_bytes as usize
    }
}
