//! The portable family: right-looking blocked QR in global memory, for any height on any device.
//!
//! Columns are scaled on their way from A to H. Each panel is then factored and applied to the
//! columns after it, and at the end R is unscaled. A panel too tall for one block's registers is made of
//! narrower ones. Updates cut the rows into chunks, which different blocks work on.
//!
//! On AMD's matrix cores the plan has other kernels, and looks ahead.

pub(crate) mod grid;
pub(crate) mod held;
pub(crate) mod kernels;
mod look_ahead;
mod panel;
mod scaling;
pub(crate) mod update;

use std::fmt;
use std::ops::Range;

use gpu_core::declare::Declaration;
use gpu_core::{Capabilities, MatrixUnit, Plan, Region, Result, Scratch, pieces};
use kernwright_tuning::Family;

use self::grid::Batch;
use self::look_ahead::LookAhead;
use self::panel::Panel;
use self::scaling::Scaling;
use self::update::{STRIP, Target, Updates};
use super::planner::{Operands, Planner, Request, WIDTH};
use crate::{Accuracy, Shape};

/// A split product is off by up to 2^-15, which Fast's 20 m eps covers with room to spare from this height.
const LEAST_SPLIT_ROWS: usize = 128;
/// Short chunks spread the updates of a few matrices over more blocks, at the cost of a second launch. They are made as
/// long as leaves this many blocks, halfway through a factorisation.
const ENOUGH_BLOCKS: usize = 400;
/// The rows of the candidates' chunks, longest first.
const PLAIN_CHUNKS: [usize; 4] = [1024, 512, 256, 128];
const MFMA_CHUNKS: [usize; 2] = [1024, 256];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Portable {
    chunk_rows: usize,
    products: Products,
}

/// What makes an update's products.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Products {
    Plain,
    /// MFMA in the problem's own type.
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

impl Family<Request> for Portable {
    fn candidates() -> Vec<Self> {
        let chunked = |products, sizes: &'static [usize]| {
            sizes.iter().map(move |&chunk_rows| Self { chunk_rows, products })
        };
        let on_matrix_cores =
            [Products::SplitMfma, Products::Mfma].map(|products| chunked(products, &MFMA_CHUNKS));
        on_matrix_cores.into_iter().flatten().chain(chunked(Products::Plain, &PLAIN_CHUNKS)).collect()
    }

    fn kernels() -> Vec<&'static Declaration> {
        kernels::ALL.into()
    }

    fn fits(&self, request: &Request, caps: &Capabilities) -> bool {
        let shape = request.problem.shape;
        match self.products {
            Products::Plain => true,
            Products::Mfma => caps.has(MatrixUnit::Mfma),
            Products::SplitMfma => {
                caps.has(MatrixUnit::Mfma)
                    && request.is_f32()
                    && shape.columns > WIDTH
                    && shape.rows >= LEAST_SPLIT_ROWS
                    && request.accuracy == Accuracy::Fast
            }
        }
    }

    fn is_first_guess(&self, request: &Request, _: &Capabilities) -> bool {
        let Shape { batch, rows, columns } = request.problem.shape;
        let blocks = |chunk_rows: usize| {
            batch.saturating_mul(columns.div_ceil(2 * STRIP)).saturating_mul(rows.div_ceil(2 * chunk_rows))
        };
        let ([.., shortest], [long, short]) = (PLAIN_CHUNKS, MFMA_CHUNKS);
        let chunk_rows =
            PLAIN_CHUNKS.into_iter().find(|&rows| blocks(rows) >= ENOUGH_BLOCKS).unwrap_or(shortest);
        match self.products {
            Products::Plain => self.chunk_rows == chunk_rows,
            _ => self.chunk_rows == if chunk_rows > short { long } else { short },
        }
    }

    fn plan(&self, Request { problem, .. }: &Request, caps: &Capabilities) -> Result<Plan> {
        let (mut planner, real) = (Planner::new(problem, caps), problem.element);
        let Shape { batch, rows, columns } = problem.shape;
        let passed_bytes =
            (Panel::passed_values(rows) * real.bytes()).next_multiple_of(Scratch::ALIGNMENT as usize);
        let sizes = [Scaling::bytes_each(real, problem.shape), passed_bytes];
        let (is_plain, split) = (self.products == Products::Plain, self.products == Products::SplitMfma);
        let ahead_each =
            if is_plain { 0 } else { LookAhead::bytes_each(real, problem.shape, self.chunk_rows) };
        let each = sizes.iter().sum::<usize>()
            + Updates::bytes_each(real, problem.shape, self.chunk_rows)
            + ahead_each;
        for matrices in pieces(0..batch, planner.at_once(each)) {
            let Operands { shape, a, h, tau, a_strides, h_strides } = planner.operands(&matrices);
            let (plan, mut scratch) = (&mut planner.plan, planner.scratch);
            let [peaks, sums] = sizes.map(|each| scratch.take(plan, each * shape.batch));
            let updates = Updates::new(plan, &mut scratch, real, shape, self.chunk_rows);
            let mut ahead = (!is_plain).then(|| LookAhead::new(plan, &mut scratch, real, shape, updates));
            let mut batch = Batch { plan, caps, real, shape, strides: h_strides, h, tau };
            let scaling = Scaling { a, a_strides, peaks };
            scaling.load(&mut batch);
            for reflectors in pieces(0..shape.reflectors(), WIDTH) {
                let later = columns.min(reflectors.start + WIDTH)..columns;
                let factor =
                    |batch: &mut Batch<'_>, updates| self.factor_strip(batch, &reflectors, sums, updates);
                if let Some(ahead) = &mut ahead {
                    ahead.factor(&mut batch, factor);
                    ahead.apply(&mut batch, &reflectors, later, split);
                } else {
                    factor(&mut batch, updates);
                    updates.apply(
                        &mut batch,
                        &reflectors,
                        Target { region: h, strides: h_strides, columns: later },
                        true,
                    );
                }
            }
            let last = batch.plan.launches.len();
            scaling.restore(&mut batch);
            ahead.inspect(|ahead| ahead.precede(&mut batch.plan.launches[last]));
        }
        Ok(planner.plan)
    }
}

impl Portable {
    /// Factors one strip, and makes its T if there are columns after it.
    fn factor_strip(self, batch: &mut Batch<'_>, reflectors: &Range<usize>, sums: Region, updates: Updates) {
        let (Shape { rows, columns, .. }, top) = (batch.shape, reflectors.start);
        let (region, strides, end) = (batch.h, batch.strides, columns.min(top + WIDTH));
        let panel = Panel::new([rows - top, columns - top], batch.real, batch.caps)
            .in_waves(self.products != Products::Plain);
        let made_with_t = panel.is_resident && panel.columns == WIDTH;
        for part in pieces(reflectors.clone(), panel.columns) {
            let rest = part.start + panel.columns..end;
            let out = if panel.is_resident { updates.t } else { sums };
            panel.launch(batch, &part, out, !rest.is_empty() || (made_with_t && end < columns));
            if !rest.is_empty() {
                if !panel.is_resident {
                    updates.make_t(batch, &part, rows.min(columns));
                }
                updates.apply(batch, &part, Target { region, strides, columns: rest }, true);
            }
        }
        if end < columns && !made_with_t {
            updates.make_t(batch, reflectors, rows.min(columns));
        }
    }
}
