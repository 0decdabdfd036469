//! The portable tier: right-looking blocked QR in global memory, for any height on any device.
//!
//! Columns are scaled on their way from A to H. Each panel is then factored and applied to the
//! columns after it, and at the end R is unscaled. Tall matrices are cut into chunks of rows, which
//! different blocks work on.
//!
//! AMD's matrix tier is the same plan with another kernel for the updates.

use std::fmt;
use std::ops::Range;

use gpu_core::{ArtifactFormat, Capabilities, Kernel, MatrixUnit, Region, pieces};
use kernwright_kernels_cuda as cuda;
use kernwright_kernels_hip as hip;
use kernwright_kernels_wgsl as wgsl;

use super::{F32, Planner, WIDTH};
use crate::Shape;

const THREADS: usize = 256;
/// Every block adds up the shares of all chunks, so taller matrices get longer chunks, not more.
const MOST_CHUNKS: usize = 256;
const PADDED_TILE_BYTES: usize = WIDTH * (WIDTH + 1) * F32;
/// Four waves' sums and their total.
const MFMA_SHARED_BYTES: usize = 5 * WIDTH * WIDTH * F32;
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

/// A kernel's entry, its CUDA and WGSL sources, and its shared memory in CUDA.
struct Source(&'static str, &'static cuda::Source, &'static wgsl::Source, usize);

impl Source {
    /// The kernel in the language that `caps` take, and its dynamic shared memory.
    fn kernel(&self, caps: &Capabilities) -> (Kernel, usize) {
        let Self(entry, cuda, wgsl, shared) = *self;
        if caps.accepts(ArtifactFormat::CudaSource) {
            sized(Kernel::from_text(ArtifactFormat::CudaSource, entry, cuda), shared)
        } else {
            (Kernel::from_text(ArtifactFormat::Wgsl, entry, wgsl), 0)
        }
    }
}

fn sized(kernel: Kernel, shared: usize) -> (Kernel, usize) {
    (kernel.with("SHARED_BYTES", shared as i32), shared)
}

static SCALE: Source = Source("qr_scale", &cuda::QR_SCALE, &wgsl::QR_SCALE, THREADS * 4);
static PANEL: Source = Source("qr_panel", &cuda::QR_PANEL, &wgsl::QR_PANEL, THREADS * 8 + PADDED_TILE_BYTES);
static UPDATE: Source = Source("qr_update", &cuda::QR_UPDATE, &wgsl::QR_UPDATE, 2 * PADDED_TILE_BYTES);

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
        let chunk_rows = self.chunk_rows.max(rows.div_ceil(MOST_CHUNKS).next_multiple_of(WIDTH));
        let (chunks, trailing) = (rows.div_ceil(chunk_rows), columns.div_ceil(WIDTH) - 1);
        let tile = WIDTH * WIDTH * F32;
        // For each matrix: the column peaks, the panel's sums, T, and the shares of V^T C.
        let sizes = [
            (chunks * columns * F32).next_multiple_of(16),
            2 * (chunks + 1) * WIDTH * 2 * F32,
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
            Wave { planner, matrices, chunk_rows, products: self.products }.plan(scratch);
        }
    }
}

struct Wave<'p, 'a> {
    planner: &'p mut Planner<'a>,
    matrices: Range<usize>,
    chunk_rows: usize,
    products: Products,
}

impl Wave<'_, '_> {
    fn plan(&mut self, [peaks, sums, t, shares]: [Region; 4]) {
        const MEASURE: usize = 0;
        const LOAD: usize = 1;
        const RESTORE: usize = 2;
        const PROJECT: usize = 0;
        const SUBTRACT: usize = 1;
        const BOTH: usize = 2;

        let shape = self.planner.problem.shape;
        let strips = shape.columns.div_ceil(WIDTH);
        let operands = self.planner.operands(&self.matrices);
        let [matrix, row, column] = self.planner.scalars(self.planner.problem.input, self.matrices.len());
        let caps = self.planner.caps;
        let (update, fuses) = match self.products {
            Products::Plain => (UPDATE.kernel(caps), false),
            products => {
                let kernel = Kernel::from_text(ArtifactFormat::HipSource, "qr_update_mfma", hip::QR_UPDATE);
                (
                    sized(kernel.with("SPLIT", (products == Products::SplitMfma).into()), MFMA_SHARED_BYTES),
                    true,
                )
            }
        };
        let scale = |wave: &mut Self, stage| {
            wave.launch(
                SCALE.kernel(caps),
                0,
                strips,
                &[operands.a, operands.h, peaks],
                &[matrix, row, column, stage],
            );
        };
        scale(self, MEASURE);
        scale(self, LOAD);
        for first in (0..shape.reflectors()).step_by(WIDTH) {
            let reflectors = WIDTH.min(shape.reflectors() - first);
            let one_chunk = first / self.chunk_rows == (shape.rows - 1) / self.chunk_rows;
            // A lone panel makes no T, but the kernel must still be given a region.
            let regions = [operands.h, operands.tau, sums, if strips > 1 { t } else { peaks }];
            for steps in pieces(0..reflectors + 1, if one_chunk { WIDTH + 1 } else { 1 }) {
                self.launch(
                    PANEL.kernel(caps),
                    first,
                    1,
                    &regions,
                    &[first, reflectors, steps.start, steps.end],
                );
            }
            let trailing = strips - first / WIDTH - 1;
            let stages: &[_] = if fuses && one_chunk { &[BOTH] } else { &[PROJECT, SUBTRACT] };
            for &stage in stages.iter().filter(|_| trailing > 0) {
                self.launch(
                    update.clone(),
                    first,
                    trailing,
                    &[operands.h, t, shares],
                    &[first, reflectors, stage],
                );
            }
        }
        scale(self, RESTORE);
    }

    /// Launches a block for each of `strips` strips of each chunk from `first_row` down.
    fn launch(
        &mut self,
        (kernel, shared): (Kernel, usize),
        first_row: usize,
        strips: usize,
        regions: &[Region],
        own: &[usize],
    ) {
        let (problem, caps) = (self.planner.problem, self.planner.caps);
        let Shape { rows, columns, .. } = problem.shape;
        let first_chunk = first_row / self.chunk_rows;
        let chunks = rows.div_ceil(self.chunk_rows) - first_chunk;
        let blocks = self.matrices.len() * strips * chunks;
        let [matrix, row, column] = self.planner.scalars(problem.h_strides(), self.matrices.len());
        let grid = [rows, columns, matrix, row, column, self.chunk_rows, first_chunk, chunks, strips, blocks];
        self.planner
            .plan
            .launch(kernel, caps.folded_grid(blocks), THREADS)
            .shared(shared)
            .regions(regions.iter().copied())
            .scalars(grid.into_iter().chain(own.iter().copied()));
    }
}
