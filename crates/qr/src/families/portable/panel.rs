//! Factors a panel with the portable kernel. It mirrors kernels-cuda/src/qr/panel.cuh.

use std::ops::Range;

use gpu_core::{Capabilities, ElementType, Region};

use super::grid::{Batch, Blocks, chunk_rows};
use super::kernels::{PanelArguments, PanelKernel, WavePanelKernel};
use crate::families::planner::WIDTH;

/// The entries that a thread holds.
const HELD: usize = 32;
const FEWEST_LANES: usize = 8;
const NARROWEST: usize = 8;
/// The bytes that a block may hold, which is half the registers of a multiprocessor.
const MOST_HELD_BYTES: usize = 128 << 10;
/// The widest panel that goes through memory for each column.
const STREAMED: usize = 16;
/// Every block adds up the sums of all chunks, so taller matrices get longer chunks, not more.
const MOST_CHUNKS: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Panel {
    pub(super) columns: usize,
    lanes: usize,
    /// Whether one block holds it all. Only then does it make its T.
    pub(super) is_resident: bool,
    /// Whether it takes AMD's own kernel.
    in_waves: bool,
}

impl Panel {
    /// The widest that one block can hold, of a matrix with so many rows and columns left.
    pub(super) fn new([rows, columns]: [usize; 2], real: ElementType, caps: &Capabilities) -> Self {
        let widest = columns.min(WIDTH).next_power_of_two().max(NARROWEST);
        let lanes = rows.div_ceil(HELD).next_power_of_two().max(FEWEST_LANES);
        let resident =
            [WIDTH, 16, NARROWEST].map(|columns| Self { columns, lanes, is_resident: true, in_waves: false });
        let streamed =
            |lanes| Self { columns: widest.min(STREAMED), lanes, is_resident: false, in_waves: false };
        (resident.into_iter().chain([32, 16].map(streamed)))
            .find(|panel| panel.columns <= widest && panel.fits(real, caps))
            .unwrap_or(streamed(FEWEST_LANES))
    }

    pub(super) fn in_waves(self, in_waves: bool) -> Self {
        Self { in_waves, ..self }
    }

    fn fits(self, real: ElementType, caps: &Capabilities) -> bool {
        let threads = self.columns * self.lanes;
        threads <= (caps.limits.threads as usize).min(MOST_HELD_BYTES / HELD / real.bytes())
            && self.shared_bytes(real) <= caps.limits.shared_bytes as usize
    }

    fn shared_bytes(self, real: ElementType) -> usize {
        let Self { columns, lanes, .. } = self;
        (2 * (lanes * (HELD + 1 + columns + 4) + columns) + columns * (columns + 1)) * real.bytes()
    }

    /// The values of scratch that a matrix of so many rows needs, if it is streamed.
    pub(super) fn passed_values(rows: usize) -> usize {
        2 * (rows.div_ceil(FEWEST_LANES * HELD).min(MOST_CHUNKS) + 1) * STREAMED * 2
    }

    /// Makes these `reflectors`. `t` is where T goes, or else scratch.
    pub(super) fn launch(self, batch: &mut Batch<'_>, reflectors: &Range<usize>, t: Region, needs_t: bool) {
        let (threads, shared_bytes) = (self.columns * self.lanes, self.shared_bytes(batch.real));
        let (columns, resident, double) = (self.columns, self.is_resident, batch.is_double());
        let (top, reflectors) = (reflectors.start, reflectors.len());
        let grid = batch.grid(top, chunk_rows(HELD * self.lanes, batch.shape.rows - top, MOST_CHUNKS), 1);
        for step in 0..=if resident { 0 } else { reflectors } {
            let arguments = PanelArguments { h: batch.h, tau: batch.tau, t, grid, reflectors, step, needs_t };
            let blocks = Blocks { count: grid.blocks, threads, shared_bytes };
            match self.in_waves {
                true => batch.launch(
                    WavePanelKernel { double, threads, shared_bytes, columns, resident },
                    arguments,
                    blocks,
                ),
                false => batch.launch(
                    PanelKernel { double, threads, shared_bytes, columns, resident },
                    arguments,
                    blocks,
                ),
            }
        }
    }
}
