//! Scales columns on their way from A to H, and unscales R at the end.

use gpu_core::{ElementType, Region, Scratch};

use super::grid::{Batch, Blocks, chunk_rows};
use super::kernels::{ScaleArguments, ScaleKernel, ScaleStage};
use crate::families::planner::WIDTH;
use crate::{Shape, Strides};

const THREADS: usize = 256;
const CHUNK: usize = 512;
const MOST_CHUNKS: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Scaling {
    pub(super) a: Region,
    pub(super) a_strides: Strides,
    /// Scratch, of [`bytes_each`](Self::bytes_each) for each matrix.
    pub(super) peaks: Region,
}

impl Scaling {
    pub(super) fn bytes_each(real: ElementType, Shape { rows, columns, .. }: Shape) -> usize {
        let chunks = rows.div_ceil(chunk_rows(CHUNK, rows, MOST_CHUNKS));
        (chunks * columns * real.bytes()).next_multiple_of(Scratch::ALIGNMENT as usize)
    }

    pub(super) fn load(&self, batch: &mut Batch<'_>) {
        self.launch(batch, ScaleStage::Measure);
        self.launch(batch, ScaleStage::Load);
    }

    pub(super) fn restore(&self, batch: &mut Batch<'_>) {
        self.launch(batch, ScaleStage::Restore);
    }

    fn launch(&self, batch: &mut Batch<'_>, stage: ScaleStage) {
        let (Self { a, a_strides, peaks }, Shape { rows, columns, .. }) = (*self, batch.shape);
        let grid = batch.grid(0, chunk_rows(CHUNK, rows, MOST_CHUNKS), columns.div_ceil(WIDTH));
        let blocks =
            Blocks { count: grid.blocks, threads: THREADS, shared_bytes: THREADS * size_of::<u32>() };
        let arguments = ScaleArguments { a, h: batch.h, peaks, grid, a_strides, stage };
        batch.launch(ScaleKernel { double: batch.is_double(), threads: THREADS }, arguments, blocks);
    }
}
