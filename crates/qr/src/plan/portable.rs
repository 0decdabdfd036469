//! The portable tier: right-looking blocked QR in global memory, for any height on any device.
//!
//! Columns are scaled on their way from A to H. Each panel is then factored and applied to the
//! columns after it, and at the end R is unscaled. A panel too tall for one block's registers is made of
//! narrower ones. Updates cut the rows into chunks, which different blocks work on.
//!
//! AMD's matrix tier is the same plan with another kernel for the updates.

use std::fmt;
use std::ops::Range;

use gpu_core::{Capabilities, MatrixUnit, Region, pieces};

use super::grid::{Cut, Grid, chunk_rows};
use super::kernels::SCALE;
use super::panel::Panel;
use super::update::{Target, Updates};
use super::{Planner, WIDTH};
use crate::Shape;

const SCALING_THREADS: usize = 256;
const SCALED_CHUNK: usize = 512;
const MOST_SCALED_CHUNKS: usize = 256;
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
        const MEASURE: usize = 0;
        const LOAD: usize = 1;
        const RESTORE: usize = 2;

        let (problem, caps, real) = (planner.problem, planner.caps, planner.problem.element);
        let Shape { batch, rows, columns } = problem.shape;
        let scaled = Cut {
            top: 0,
            chunk_rows: chunk_rows(SCALED_CHUNK, rows, MOST_SCALED_CHUNKS),
            strips: columns.div_ceil(WIDTH),
        };
        let [t, shares] = Updates::scratch_values(self.chunk_rows, [rows, columns]);
        // For each matrix: the column peaks, a streamed panel's sums, T, and the shares of V^T C.
        let sizes = [rows.div_ceil(scaled.chunk_rows) * columns, Panel::passed_values(rows), t, shares]
            .map(|values| (values * real.bytes()).next_multiple_of(16));
        for matrices in pieces(0..batch, planner.reserve(sizes.iter().sum(), usize::MAX)) {
            let mut offset = 0;
            let [peaks, sums, t, shares] = sizes.map(|each| {
                let bytes = (each * matrices.len()) as u64;
                offset += bytes;
                planner.scratch.region(offset - bytes, bytes)
            });
            let (operands, shape) =
                (planner.operands(&matrices), Shape { batch: matrices.len(), ..problem.shape });
            let (plan, strides) = (&mut planner.plan, problem.h_strides().scalars(shape));
            let mut grid = Grid { plan, caps, real, shape, strides, h: operands.h, tau: operands.tau };
            let scale = |grid: &mut Grid<'_>, stage| {
                let block = grid.block(&SCALE, SCALING_THREADS, SCALING_THREADS * size_of::<u32>());
                let own = [&problem.input.scalars(shape)[..], &[stage]].concat();
                grid.launch(&block, scaled, &[operands.a, operands.h, peaks], &own);
            };
            scale(&mut grid, MEASURE);
            scale(&mut grid, LOAD);
            for reflectors in pieces(0..shape.reflectors(), WIDTH) {
                self.step(&mut grid, reflectors, sums, Updates { t, shares, chunk_rows: self.chunk_rows });
            }
            scale(&mut grid, RESTORE);
        }
    }

    /// Factors one strip, and updates the columns after it.
    fn step(self, grid: &mut Grid<'_>, reflectors: Range<usize>, sums: Region, updates: Updates) {
        let (Shape { rows, columns, .. }, top) = (grid.shape, reflectors.start);
        let (region, strides, end) = (grid.h, grid.strides, columns.min(top + WIDTH));
        let panel = Panel::new([rows - top, columns - top], grid.real, grid.caps);
        let made_with_t = panel.is_resident && panel.columns == WIDTH;
        for part in pieces(reflectors.clone(), panel.columns) {
            let rest = part.start + panel.columns..end;
            let out = if panel.is_resident { updates.t } else { sums };
            panel.launch(grid, &part, out, !rest.is_empty() || (made_with_t && end < columns));
            if !rest.is_empty() {
                if !panel.is_resident {
                    updates.make_t(grid, &part);
                }
                updates.apply(grid, &part, Target { region, strides, columns: rest }, true);
            }
        }
        if end < columns {
            if !made_with_t {
                updates.make_t(grid, &reflectors);
            }
            match self.products {
                Products::Plain => {
                    updates.apply(grid, &reflectors, Target { region, strides, columns: end..columns }, true)
                }
                products => updates.apply_by_mfma(grid, &reflectors, products == Products::SplitMfma),
            }
        }
    }
}
