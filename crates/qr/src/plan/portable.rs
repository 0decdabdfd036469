//! The portable tier: right-looking blocked QR in global memory, for any height on any device.
//!
//! Columns are scaled on their way from A to H. Each panel is then factored and applied to the
//! columns after it, and at the end R is unscaled. Tall matrices are cut into chunks of rows, which
//! different blocks work on.
//!
//! AMD's matrix tier is the same plan with another kernel for the updates.

use std::fmt;
use std::ops::Range;

use gpu_core::{ArtifactFormat, Capabilities, ElementType, Kernel, MatrixUnit, Plan, Region, pieces};
use kernwright_kernels_hip as hip;

use super::kernels::{PANEL, SCALE, UPDATE};
use super::{Planner, WIDTH};
use crate::Shape;

const THREADS: usize = 256;
/// Every block adds up the shares of all chunks, so taller matrices get longer chunks, not more.
const MOST_CHUNKS: usize = 256;
const PADDED_TILE: usize = WIDTH * (WIDTH + 1);
/// Four waves' sums and their total.
const MFMA_SHARED_BYTES: usize = 5 * WIDTH * WIDTH * size_of::<f32>();
/// A split product is off by up to 2^-15, which Fast's 20 m eps covers with room to spare from this height.
const LEAST_SPLIT_ROWS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Portable {
    pub(crate) chunk_rows: usize,
    pub(crate) products: Products,
}

/// What makes an update's products.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Products {
    Plain,
    /// MFMA in f32.
    Mfma,
    /// MFMA on high and low bf16 parts, which meets only `Accuracy::Fast`.
    SplitMfma,
}

impl fmt::Display for Portable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.products {
            Products::Plain => "portable",
            Products::Mfma => "mfma",
            Products::SplitMfma => "mfma-bf16",
        };
        write!(f, "{kind}-{}", self.chunk_rows)
    }
}

/// For a kernel that checks the size of its shared memory.
fn sized((kernel, shared): (Kernel, usize)) -> (Kernel, usize) {
    (kernel.with("SHARED_BYTES", shared as i32), shared)
}

pub(super) fn update_kernel(caps: &Capabilities, real: ElementType) -> (Kernel, usize) {
    sized(UPDATE.kernel(caps, real, 2 * PADDED_TILE * real.bytes()))
}

/// The rows of a chunk, which are at `least` so many.
pub(super) fn chunk_rows(least: usize, rows: usize) -> usize {
    least.max(rows.div_ceil(MOST_CHUNKS).next_multiple_of(WIDTH))
}

/// The kernels' `Grid`: some matrices of H, cut into chunks.
pub(super) struct Grid {
    pub(super) shape: Shape,
    pub(super) strides: [usize; 3],
    pub(super) chunk_rows: usize,
}

impl Grid {
    /// Launches a block for each of `strips` strips of each chunk from `first_row` down.
    pub(super) fn launch(
        &self,
        plan: &mut Plan,
        caps: &Capabilities,
        (kernel, shared): (Kernel, usize),
        [first_row, strips]: [usize; 2],
        regions: &[Region],
        own: &[usize],
    ) {
        let (Shape { batch, rows, columns }, [matrix, row, column]) = (self.shape, self.strides);
        let first_chunk = first_row / self.chunk_rows;
        let chunks = rows.div_ceil(self.chunk_rows) - first_chunk;
        let blocks = batch * strips * chunks;
        let grid = [rows, columns, matrix, row, column, self.chunk_rows, first_chunk, chunks, strips, blocks];
        plan.launch(kernel, caps.folded_grid(blocks), THREADS)
            .shared(shared)
            .regions(regions.iter().copied())
            .scalars(grid.into_iter().chain(own.iter().copied()));
    }
}

impl Portable {
    /// Whether a device with `caps` can run it on `shape`.
    pub(crate) fn fits(self, shape: Shape, caps: &Capabilities) -> bool {
        let has_updates = caps.has(MatrixUnit::Mfma) && shape.columns > WIDTH;
        match self.products {
            Products::Plain => true,
            Products::Mfma => has_updates,
            Products::SplitMfma => has_updates && shape.rows >= LEAST_SPLIT_ROWS,
        }
    }

    pub(super) fn plan(self, planner: &mut Planner<'_>) {
        let Shape { batch, rows, columns } = planner.problem.shape;
        let (chunk_rows, size) = (chunk_rows(self.chunk_rows, rows), planner.problem.element.bytes());
        let (chunks, trailing) = (rows.div_ceil(chunk_rows), columns.div_ceil(WIDTH) - 1);
        let tile = WIDTH * WIDTH * size;
        // For each matrix: the column peaks, the panel's sums, T, and the shares of V^T C.
        let sizes = [
            (chunks * columns * size_of::<u32>()).next_multiple_of(16),
            2 * (chunks + 1) * WIDTH * 2 * size,
            trailing.min(1) * tile,
            trailing * chunks * tile,
        ];
        let at_once = planner.reserve(sizes.iter().sum(), usize::MAX);
        for matrices in pieces(0..batch, at_once) {
            let mut offset = 0;
            let scratch = sizes.map(|each| {
                let bytes = (each * matrices.len()) as u64;
                offset += bytes;
                planner.scratch.region(offset - bytes, bytes)
            });
            self.wave(planner, matrices, chunk_rows, scratch);
        }
    }

    fn wave(
        self,
        planner: &mut Planner<'_>,
        matrices: Range<usize>,
        chunk_rows: usize,
        scratch: [Region; 4],
    ) {
        const MEASURE: usize = 0;
        const LOAD: usize = 1;
        const RESTORE: usize = 2;
        const PROJECT: usize = 0;
        const SUBTRACT: usize = 1;
        const BOTH: usize = 2;

        let ([peaks, sums, t, shares], operands) = (scratch, planner.operands(&matrices));
        let (problem, caps, real) = (planner.problem, planner.caps, planner.problem.element);
        let (shape, plan) = (Shape { batch: matrices.len(), ..problem.shape }, &mut planner.plan);
        let grid = Grid { shape, strides: problem.h_strides().scalars(shape), chunk_rows };
        let (strips, is_plain) = (shape.columns.div_ceil(WIDTH), self.products == Products::Plain);
        let panel = sized(PANEL.kernel(caps, real, (2 * THREADS + PADDED_TILE) * real.bytes()));
        let mfma = Kernel::from_text(ArtifactFormat::HipSource, "qr_update_mfma", hip::QR_UPDATE)
            .with("SPLIT", (self.products == Products::SplitMfma).into());
        let update = if is_plain { update_kernel(caps, real) } else { sized((mfma, MFMA_SHARED_BYTES)) };
        let scale = |plan: &mut Plan, stage| {
            let (kernel, own) = (
                SCALE.kernel(caps, real, THREADS * 4),
                [&problem.input.scalars(shape)[..], &[stage]].concat(),
            );
            grid.launch(plan, caps, kernel, [0, strips], &[operands.a, operands.h, peaks], &own);
        };
        scale(plan, MEASURE);
        scale(plan, LOAD);
        for first in (0..shape.reflectors()).step_by(WIDTH) {
            let reflectors = WIDTH.min(shape.reflectors() - first);
            let one_chunk = first / chunk_rows == (shape.rows - 1) / chunk_rows;
            // A lone panel makes no T, but the kernel must still be given a region.
            let regions = [operands.h, operands.tau, sums, if strips > 1 { t } else { peaks }];
            for steps in pieces(0..reflectors + 1, if one_chunk { WIDTH + 1 } else { 1 }) {
                grid.launch(
                    plan,
                    caps,
                    panel.clone(),
                    [first, 1],
                    &regions,
                    &[first, reflectors, steps.start, steps.end],
                );
            }
            let trailing = strips - first / WIDTH - 1;
            let stages: &[_] = if !is_plain && one_chunk { &[BOTH] } else { &[PROJECT, SUBTRACT] };
            for &stage in stages.iter().filter(|_| trailing > 0) {
                let (mut regions, mut own) = (vec![operands.h, t, shares], vec![first, reflectors, stage]);
                if is_plain {
                    // That kernel can also apply Q to another matrix, and so is told that C is H.
                    regions.push(operands.h);
                    own.extend(grid.strides.into_iter().chain([first + WIDTH, shape.columns, 0, 0]));
                }
                grid.launch(plan, caps, update.clone(), [first, trailing], &regions, &own);
            }
        }
        scale(plan, RESTORE);
    }
}
