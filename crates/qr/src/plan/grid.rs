//! How the portable kernels cut matrices among blocks. It mirrors kernels-cuda/src/qr/portable.cuh.

use gpu_core::{Capabilities, ElementType, Kernel, Plan, Region};

use super::kernels::Source;
use crate::Shape;

/// The rows of a chunk: the least multiple of `unit` that makes no more than `most` of them.
pub(super) fn chunk_rows(unit: usize, rows: usize, most: usize) -> usize {
    rows.div_ceil(most).next_multiple_of(unit).max(unit)
}

/// A kernel with the size of its blocks.
#[derive(Clone)]
pub(super) struct Block {
    pub(super) kernel: Kernel,
    pub(super) threads: usize,
    pub(super) shared: usize,
}

impl Block {
    pub(super) fn new((kernel, shared): (Kernel, usize), threads: usize) -> Self {
        let kernel = kernel.with("THREADS", threads as i32).with("SHARED_BYTES", shared as i32);
        // SAFETY: the kernels stay within the matrices and scratch that the planner describes to them.
        let kernel = unsafe { kernel.unchecked() };
        Self { kernel, threads, shared }
    }

    pub(super) fn with(self, name: &'static str, value: usize) -> Self {
        Self { kernel: self.kernel.with(name, value as i32), ..self }
    }
}

/// The blocks for each matrix: so many `strips` of each chunk, from row `top` down.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub(super) top: usize,
    pub(super) chunk_rows: usize,
    pub(super) strips: usize,
}

/// Some matrices of H, and the plan that works on them.
pub(super) struct Grid<'a> {
    pub(super) plan: &'a mut Plan,
    pub(super) caps: &'a Capabilities,
    pub(super) real: ElementType,
    pub(super) shape: Shape,
    pub(super) strides: [usize; 3],
    pub(super) h: Region,
    pub(super) tau: Region,
}

impl Grid<'_> {
    pub(super) fn block(&self, source: &Source, threads: usize, shared: usize) -> Block {
        Block::new(source.kernel(self.caps, self.real, shared), threads)
    }

    pub(super) fn chunks(&self, cut: Cut) -> usize {
        (self.shape.rows - cut.top).div_ceil(cut.chunk_rows)
    }

    pub(super) fn launch(&mut self, block: &Block, cut: Cut, regions: &[Region], own: &[usize]) {
        let (Shape { batch, rows, columns }, [matrix, row, column]) = (self.shape, self.strides);
        let (chunks, Cut { top, chunk_rows, strips }) = (self.chunks(cut), cut);
        let blocks = batch * strips * chunks;
        let grid = [rows, columns, matrix, row, column, top, chunk_rows, chunks, strips, blocks];
        (self.plan.launch(block.kernel.clone(), self.caps.folded_grid(blocks), block.threads))
            .shared(block.shared)
            .regions(regions.iter().copied())
            .scalars(grid.into_iter().chain(own.iter().copied()));
    }
}
