//! Applies a block of reflectors with the portable kernels. It mirrors kernels-cuda/src/qr/slabs.cuh.

use std::ops::Range;

use gpu_core::{ArtifactFormat, Kernel, Region};
use kernwright_kernels_hip as hip;

use super::WIDTH;
use super::grid::{Block, Cut, Grid, chunk_rows};
use super::kernels::{GATHER, GRAM, UPDATE};

const THREADS: usize = 128;
pub(super) const STRIP: usize = 64;
const PADDED_COLUMN: usize = 36;
/// Four waves' sums and their total.
const MFMA_SHARED_BYTES: usize = 5 * WIDTH * WIDTH * size_of::<f32>();
/// The chunk of a launch that has one strip. It has too few blocks for anything but latency to count.
const SHORT_CHUNK: usize = 128;
const MOST_CHUNKS: usize = 1024;
/// Beyond so many chunks, a launch of its own adds up their shares.
const MOST_UNSUMMED: usize = 6;

const PROJECT: usize = 1;
const FINISH: usize = 2;

/// Some columns of a matrix that reflectors are applied to.
pub(super) struct Target {
    pub(super) region: Region,
    pub(super) strides: [usize; 3],
    pub(super) columns: Range<usize>,
}

/// The scratch of updates, and the least rows of their chunks.
#[derive(Clone, Copy)]
pub(super) struct Updates {
    pub(super) t: Region,
    pub(super) shares: Region,
    pub(super) chunk_rows: usize,
}

impl Updates {
    /// The values of T and of the shares, for a C of this size.
    pub(super) fn scratch_values(least_chunk: usize, [rows, columns]: [usize; 2]) -> [usize; 2] {
        let shares = |unit: usize, strips: usize| match rows.div_ceil(unit).min(MOST_CHUNKS) {
            0 | 1 => 0,
            chunks => chunks * strips * WIDTH * STRIP,
        };
        // A kernel must be given a region even if it has no use for it.
        [WIDTH * WIDTH, shares(SHORT_CHUNK, 1).max(shares(least_chunk, columns.div_ceil(STRIP))).max(4)]
    }

    /// Makes the T of finished `reflectors`.
    pub(super) fn make_t(self, grid: &mut Grid<'_>, reflectors: &Range<usize>) {
        let block = grid.block(&GRAM, THREADS, WIDTH * (PADDED_COLUMN + WIDTH + 1) * grid.real.bytes());
        let (tau, stride) = (grid.tau, grid.shape.reflectors());
        self.launch(grid, &block, reflectors, [1, SHORT_CHUNK], Some(tau), &[stride]);
    }

    /// Applies the product of `reflectors`, whose T is in scratch, or its transpose.
    pub(super) fn apply(self, grid: &mut Grid<'_>, reflectors: &Range<usize>, c: Target, transposed: bool) {
        let block = grid.block(&UPDATE, THREADS, (WIDTH + STRIP) * PADDED_COLUMN * grid.real.bytes());
        let strips = c.columns.len().div_ceil(STRIP);
        let unit = if c.columns.len() < WIDTH { SHORT_CHUNK } else { self.chunk_rows };
        let own = [&c.strides[..], &[c.columns.start, c.columns.end, transposed.into()]].concat();
        self.launch(grid, &block, reflectors, [strips, unit], Some(c.region), &own);
    }

    /// Applies the transpose to the strips of H after theirs, on AMD's matrix cores.
    pub(super) fn apply_by_mfma(self, grid: &mut Grid<'_>, reflectors: &Range<usize>, split: bool) {
        let kernel = Kernel::from_text(ArtifactFormat::HipSource, "qr_update_mfma", hip::QR_UPDATE);
        let block = Block::new((kernel, MFMA_SHARED_BYTES), 256).with("SPLIT", split.into());
        let strips = (grid.shape.columns - reflectors.start).div_ceil(WIDTH) - 1;
        self.launch(grid, &block, reflectors, [strips, self.chunk_rows], None, &[]);
    }

    fn launch(
        self,
        grid: &mut Grid<'_>,
        block: &Block,
        reflectors: &Range<usize>,
        [strips, unit]: [usize; 2],
        other: Option<Region>,
        own: &[usize],
    ) {
        let top = reflectors.start;
        let cut =
            Cut { top, chunk_rows: chunk_rows(WIDTH, grid.shape.rows - top, MOST_CHUNKS).max(unit), strips };
        let regions: Vec<_> = [grid.h, self.t, self.shares].into_iter().chain(other).collect();
        let chunks = grid.chunks(cut);
        let unsummed = if chunks > MOST_UNSUMMED { 1 } else { chunks };
        let own = |stages| [&[reflectors.len(), stages, unsummed], own].concat();
        if chunks == 1 {
            return grid.launch(block, cut, &regions, &own(PROJECT | FINISH));
        }
        grid.launch(block, cut, &regions, &own(PROJECT));
        if unsummed < chunks {
            let (gather, strips) =
                (grid.block(&GATHER, 256, 256 * grid.real.bytes()), grid.shape.batch * strips);
            // Only the kernel on matrix cores has no other region, and its strips are narrower.
            let values = WIDTH * if other.is_some() { STRIP } else { WIDTH };
            (grid.plan.launch(gather.kernel, grid.caps.folded_grid(strips * values / 32), gather.threads))
                .shared(gather.shared)
                .regions([self.shares])
                .scalars([strips, chunks, values]);
        }
        grid.launch(block, cut, &regions, &own(FINISH));
    }
}
