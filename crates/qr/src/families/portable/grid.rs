//! How the portable kernels cut matrices among blocks. It mirrors kernels-cuda/src/qr/portable.cuh.

use gpu_core::declare::{Arguments, Specialise};
use gpu_core::{Capabilities, ElementType, Plan, Region};
use kernwright_dense::kernels::dynamic_shared;

use super::kernels::Grid;
use crate::{Shape, Strides};

/// The rows of a chunk: the least multiple of `unit` that makes no more than `most` of them.
pub(super) fn chunk_rows(unit: usize, rows: usize, most: usize) -> usize {
    rows.div_ceil(most).next_multiple_of(unit).max(unit)
}

/// Some matrices of H, and the plan that works on them.
pub(crate) struct Batch<'a> {
    pub(crate) plan: &'a mut Plan,
    pub(crate) caps: &'a Capabilities,
    pub(crate) real: ElementType,
    pub(crate) shape: Shape,
    pub(crate) strides: Strides,
    pub(crate) h: Region,
    pub(crate) tau: Region,
}

/// The size of a launch.
#[derive(Clone, Copy)]
pub(super) struct Blocks {
    pub(super) count: usize,
    pub(super) threads: usize,
    pub(super) shared_bytes: usize,
}

impl Batch<'_> {
    pub(super) fn is_double(&self) -> bool {
        self.real == ElementType::F64
    }

    /// A block for each of so many `strips` of each chunk, from row `top` down.
    pub(super) fn grid(&self, top: usize, chunk_rows: usize, strips: usize) -> Grid {
        let (Shape { batch, rows: m, columns: n }, strides) = (self.shape, self.strides);
        let chunks = (m - top).div_ceil(chunk_rows);
        Grid { m, n, strides, top, chunk_rows, chunks, strips, blocks: batch * strips * chunks }
    }

    pub(super) fn launch<A: Arguments>(
        &mut self,
        kernel: impl Specialise<Arguments = A>,
        arguments: A,
        blocks: Blocks,
    ) {
        (self.plan.call(
            kernel.on(self.caps),
            arguments,
            self.caps.folded_grid(blocks.count),
            blocks.threads,
        ))
        .shared(dynamic_shared(self.caps, blocks.shared_bytes));
    }
}
