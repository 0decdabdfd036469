//! Applies a block reflector with the portable kernels. It mirrors kernels-cuda/src/qr/slices.cuh.

use std::ops::Range;

use gpu_core::{ElementType, Plan, Region, Scratch};

use super::grid::{Batch, Blocks, chunk_rows};
use super::kernels::*;
use crate::families::planner::WIDTH;
use crate::{Shape, Strides};

const THREADS: usize = 128;
/// The columns of C that a block takes.
pub(super) const STRIP: usize = 64;
const PADDED_COLUMN: usize = 36;
const MFMA_THREADS: usize = 256;
/// Four waves' sums and their total.
const MFMA_SHARED_VALUES: usize = 5 * WIDTH * WIDTH;
const GATHER_THREADS: usize = 256;
/// The values of a share that a block of the gathering kernel takes.
const GATHERED: usize = 32;
/// The chunk of a launch that has one strip. It has too few blocks for anything but latency to count.
const SHORT_CHUNK: usize = 128;
const MOST_CHUNKS: usize = 1024;
/// Beyond so many chunks, a launch of its own adds up their shares.
const MOST_UNSUMMED: usize = 6;

/// Some columns of a matrix that reflectors are applied to.
pub(crate) struct Target {
    pub(crate) region: Region,
    pub(crate) strides: Strides,
    pub(crate) columns: Range<usize>,
}

/// The scratch of updates, and the least rows of their chunks.
#[derive(Clone, Copy)]
pub(crate) struct Updates {
    pub(super) t: Region,
    shares: Option<Region>,
    pub(super) chunk_rows: usize,
}

impl Updates {
    /// For a C of this `shape`.
    pub(crate) fn new(
        plan: &mut Plan,
        scratch: &mut Scratch,
        real: ElementType,
        shape: Shape,
        chunk_rows: usize,
    ) -> Self {
        let bytes = |values: usize| shape.batch * values * real.bytes();
        let t = scratch.take(plan, bytes(WIDTH * WIDTH));
        Self { t, shares: scratch.take_any(plan, bytes(Self::share_values(shape, chunk_rows))), chunk_rows }
    }

    /// What [`new`](Self::new) takes for each matrix.
    pub(crate) fn bytes_each(real: ElementType, shape: Shape, chunk_rows: usize) -> usize {
        (WIDTH * WIDTH + Self::share_values(shape, chunk_rows)) * real.bytes()
    }

    fn share_values(Shape { rows, columns, .. }: Shape, least_chunk: usize) -> usize {
        let shares = |unit: usize, strips: usize| match rows.div_ceil(unit).min(MOST_CHUNKS) {
            0 | 1 => 0,
            chunks => chunks * strips * WIDTH * STRIP,
        };
        shares(SHORT_CHUNK, 1).max(shares(least_chunk, columns.div_ceil(STRIP)))
    }

    /// Makes the T of finished `reflectors`.
    pub(crate) fn make_t(self, batch: &mut Batch<'_>, reflectors: &Range<usize>, tau_stride: usize) {
        let shared_bytes = WIDTH * (PADDED_COLUMN + WIDTH + 1) * batch.real.bytes();
        let kernel = GramKernel { double: batch.is_double(), threads: THREADS, shared_bytes };
        let (grid, Self { t, shares, .. }) = (grid(batch, reflectors, SHORT_CHUNK, 1), self);
        self.in_stages(batch, grid, STRIP, |batch, stages, unsummed| {
            let (h, tau, reflectors) = (batch.h, batch.tau, reflectors.len());
            let arguments =
                GramArguments { h, t, shares, tau, grid, reflectors, stages, unsummed, tau_stride };
            batch.launch(kernel, arguments, Blocks { count: grid.blocks, threads: THREADS, shared_bytes });
        });
    }

    /// Applies the product of `reflectors`, whose T is in scratch, or its transpose.
    pub(crate) fn apply(self, batch: &mut Batch<'_>, reflectors: &Range<usize>, c: Target, transposed: bool) {
        if c.columns.is_empty() {
            return;
        }
        let shared_bytes = (WIDTH + STRIP) * PADDED_COLUMN * batch.real.bytes();
        let kernel = UpdateKernel { double: batch.is_double(), threads: THREADS, shared_bytes };
        let least_chunk = if c.columns.len() < WIDTH { SHORT_CHUNK } else { self.chunk_rows };
        let grid = grid(batch, reflectors, least_chunk, c.columns.len().div_ceil(STRIP));
        self.in_stages(batch, grid, STRIP, |batch, stages, unsummed| {
            let arguments = UpdateArguments {
                h: batch.h,
                t: self.t,
                shares: self.shares,
                c: c.region,
                grid,
                reflectors: reflectors.len(),
                stages,
                unsummed,
                c_strides: c.strides,
                first_column: c.columns.start,
                end_column: c.columns.end,
                transposed,
            };
            batch.launch(kernel, arguments, Blocks { count: grid.blocks, threads: THREADS, shared_bytes });
        });
    }

    /// The same with another's T.
    pub(super) fn with_t_of(self, other: Self) -> Self {
        Self { t: other.t, ..self }
    }

    /// Applies the transpose to the whole strips of H that have these `columns`, on AMD's matrix cores.
    pub(super) fn apply_by_mfma(
        self,
        batch: &mut Batch<'_>,
        reflectors: &Range<usize>,
        columns: Range<usize>,
        split: bool,
    ) {
        let (threads, shared_bytes) = (MFMA_THREADS, MFMA_SHARED_VALUES * batch.real.bytes());
        let (Self { t, shares, .. }, first_column) = (self, columns.start);
        let grid = grid(batch, reflectors, self.chunk_rows, columns.len().div_ceil(WIDTH));
        self.in_stages(batch, grid, WIDTH, |batch, stages, unsummed| {
            let arguments = MfmaArguments {
                h: batch.h,
                t,
                shares,
                grid,
                reflectors: reflectors.len(),
                stages,
                unsummed,
                first_column,
            };
            let blocks = Blocks { count: grid.blocks, threads, shared_bytes };
            batch.launch(
                MfmaKernel { double: batch.is_double(), threads, shared_bytes, split },
                arguments,
                blocks,
            );
        });
    }

    /// Calls `launch` with the stages to do and the shares to add up: once for one chunk, and otherwise twice. A block
    /// has so many `columns`.
    fn in_stages(
        self,
        batch: &mut Batch<'_>,
        grid: Grid,
        columns: usize,
        launch: impl Fn(&mut Batch<'_>, Stages, usize),
    ) {
        let Some(shares) = self.shares.filter(|_| grid.chunks > 1) else {
            return launch(batch, Stages::Both, 1);
        };
        let unsummed = if grid.chunks > MOST_UNSUMMED { 1 } else { grid.chunks };
        launch(batch, Stages::Project, unsummed);
        if unsummed < grid.chunks {
            let (strips, values, threads) =
                (batch.shape.batch * grid.strips, WIDTH * columns, GATHER_THREADS);
            let blocks = Blocks {
                count: strips * values / GATHERED,
                threads,
                shared_bytes: threads * batch.real.bytes(),
            };
            let arguments = GatherArguments { shares, strips, chunks: grid.chunks, values };
            batch.launch(GatherKernel { double: batch.is_double(), threads }, arguments, blocks);
        }
        launch(batch, Stages::Finish, unsummed);
    }
}

fn grid(batch: &Batch<'_>, reflectors: &Range<usize>, least_chunk: usize, strips: usize) -> Grid {
    let top = reflectors.start;
    batch.grid(top, chunk_rows(WIDTH, batch.shape.rows - top, MOST_CHUNKS).max(least_chunk), strips)
}
