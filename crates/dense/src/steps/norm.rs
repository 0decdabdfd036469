//! The size of each column.

use gpu_core::declare::Specialise;
use gpu_core::{Region, Result};

use crate::Strides;
use crate::host::Memory;
use crate::host::vector::{dot, scale, scaled, unit_exponent};
use crate::kernels::{cuda, dynamic_shared, wgsl};
use crate::part::Part;
use crate::recipe::{Recipe, Step};
use crate::wave::Wave;

const THREADS: usize = 256;
/// The rows that a thread takes, unless a chunk has all the threads that it can, and the most that it then takes.
const USUAL_ROWS: usize = 8;
const MOST_ROWS: usize = 64;
/// The contiguous columns that a block takes of a row-major matrix.
const ROW_RUN: usize = 32;

/// How a column is measured. Each gives NaN for a column with NaN or Inf, and overflows only if its result does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Norm {
    /// The 2-norm.
    Euclidean,
    /// The 2-norm of what lies on and above the diagonal.
    EuclideanOfUpper,
    /// The largest magnitude. In f64 on a device, only to its first 20 bits.
    Peak,
}

gpu_core::arguments! {
    pub(super) struct NormArguments {
        x: Option<Region> as { cuda: "const real", wgsl: "Stored" },
        /// A row for each chunk.
        to: Region as { cuda: "real", wgsl: "Stored" },
        batch: usize,
        rows: usize,
        columns: usize,
        x_strides: Strides,
        to_strides: Strides,
        chunk_rows: usize,
        chunks: usize,
        lane_bits: u32,
        by_rows: bool,
        upper: bool,
        peak_only: bool,
    }
}

gpu_core::kernel! {
    pub(super) struct NormKernel {
        double: bool = false,
    }
    entry: "dense_norm",
    sources: [cuda("dense/norm.cu"), wgsl("dense/norm.wgsl")],
    arguments: NormArguments,
}

/// Measures chunks of the columns of `x`, each into a row of `to`.
#[derive(Clone, Copy)]
struct Measuring {
    x: Part,
    to: Part,
    norm: Norm,
}

impl Recipe {
    /// Measures each column of `x` into the row `to`.
    pub fn norms(&mut self, x: Part, to: Part, norm: Norm) {
        let chunks = x.height.div_ceil(lanes(x) * MOST_ROWS);
        if chunks > 1 && self.caps.is_some() && !to.is_empty() {
            let of_chunks = self.temporary(chunks, x.width);
            self.add(Measuring { x, to: of_chunks, norm });
            self.norms(of_chunks, to, if norm == Norm::Peak { norm } else { Norm::Euclidean });
        } else if !to.is_empty() {
            self.add(Measuring { x, to, norm });
        }
    }
}

fn is_by_rows(x: Part) -> bool {
    x.width > 1 && x.strides.column < x.strides.row
}

/// The threads of a chunk.
fn lanes(x: Part) -> usize {
    let most = if is_by_rows(x) { THREADS / x.width.min(ROW_RUN).next_power_of_two() } else { THREADS };
    x.height.div_ceil(USUAL_ROWS).next_power_of_two().min(most)
}

impl Step for Measuring {
    fn reads(&self) -> Vec<Part> {
        vec![self.x]
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.to]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let (Self { x, to, norm }, lanes) = (*self, lanes(self.x));
        let arguments = NormArguments {
            x: wave.region_if_any(x),
            to: wave.region(to),
            batch: wave.matrices.len(),
            rows: x.height,
            columns: x.width,
            x_strides: wave.strides(x),
            to_strides: wave.strides(to),
            chunk_rows: lanes * MOST_ROWS,
            chunks: to.height,
            lane_bits: lanes.ilog2(),
            by_rows: is_by_rows(x),
            upper: norm == Norm::EuclideanOfUpper,
            peak_only: norm == Norm::Peak,
        };
        let kernel = NormKernel { double: wave.is_double() }.on(wave.caps);
        let grid = wave.caps.folded_grid(wave.shape(to).len().div_ceil(THREADS / lanes));
        wave.plan
            .call(kernel, arguments, grid, THREADS)
            .shared(dynamic_shared(wave.caps, THREADS * wave.real.bytes()));
        Ok(())
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let Self { x, to, norm } = *self;
        for j in 0..x.width {
            let height = if norm == Norm::EuclideanOfUpper { x.height.min(j + 1) } else { x.height };
            let mut column = memory.copy_of(x.columns(j..j + 1).rows(0..height))?;
            memory[to][to.at(0, j)] = match norm {
                _ if column.iter().any(|x| !x.is_finite()) => f64::NAN,
                Norm::Peak => column.iter().fold(0.0, |peak, x| x.abs().max(peak)),
                _ => {
                    let exponent = unit_exponent(&column);
                    scale(&mut column, exponent);
                    scaled(dot(&column, &column).sqrt(), -exponent)
                }
            };
        }
        Ok(())
    }
}
