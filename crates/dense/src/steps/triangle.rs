//! What least squares does with R.

use gpu_core::declare::Specialise;
use gpu_core::{ElementType, Region, Result};

use super::triangle_host::{Triangle, norm};
use crate::host::Memory;
use crate::kernels::{Words, cuda, dynamic_shared, wgsl};
use crate::part::Part;
use crate::recipe::Step;
use crate::wave::Wave;

/// The largest triangle and norm whose loops stay well short of lavapipe's limit.
const SOFTWARE_ORDER: usize = 1024;
const SOFTWARE_LENGTH: usize = 1 << 22;

gpu_core::choices! {
    pub(super) enum Stage { Estimate, Solve, SolveTransposed, Norm }
}

gpu_core::arguments! {
    pub(super) struct TriangleArguments {
        r: Option<Region> as { cuda: "real", wgsl: "Stored" },
        x: Option<Region> as { cuda: "real", wgsl: "Stored" },
        /// For each matrix, the norms and then the exponents of the scaled R's columns; for NORM, the results.
        notes: Option<Region> as { cuda: "real", wgsl: "Stored" },
        status: Option<Region> as { cuda: "int", wgsl: "u32" },
        n: usize,
        r_matrix_stride: usize,
        r_column_stride: usize,
        x_stride: usize,
        sides: usize,
        blocks: usize,
        stage: Stage,
        /// rcond, or the factor of a norm.
        value: Words,
    }
}

gpu_core::kernel! {
    pub(super) struct TriangleKernel {
        double: bool = false,
        group: usize = 256,
    }
    entry: "dense_triangle",
    sources: [cuda("dense/triangle.cu"), wgsl("dense/triangle.wgsl")],
    arguments: TriangleArguments,
}

/// A launch with a block for each column of `x`.
struct Launch {
    stage: Stage,
    r: Part,
    x: Part,
    notes: Part,
    status: Option<Part>,
    value: f64,
}

impl Launch {
    fn plan(self, wave: &mut Wave<'_>) -> Result<()> {
        let Self { stage, r, x, notes, status, value } = self;
        let (caps, blocks) = (wave.caps, wave.matrices.len() * x.width);
        caps.expect_short_loops(
            x.height,
            if stage == Stage::Norm { SOFTWARE_LENGTH } else { SOFTWARE_ORDER },
        )?;
        if blocks == 0 || (x.is_empty() && status.is_none()) {
            return Ok(());
        }
        let group = if x.height <= 128 { 32 } else { 256 };
        let arguments = TriangleArguments {
            r: wave.region_if_any(r),
            x: wave.region_if_any(x),
            notes: wave.region_if_any(notes),
            status: status.map(|status| wave.region(status)),
            n: x.height,
            r_matrix_stride: r.strides.matrix,
            r_column_stride: r.strides.column,
            x_stride: if x.width == 1 { x.strides.matrix } else { x.strides.column },
            sides: x.width,
            blocks,
            stage,
            value: Words::new(value, wave.real),
        };
        let kernel = TriangleKernel { double: wave.real == ElementType::F64, group }.on(caps);
        let shared = dynamic_shared(caps, group * wave.real.bytes());
        wave.plan.call(kernel, arguments, caps.folded_grid(blocks), group).shared(shared);
        Ok(())
    }
}

const DISTINCT: &str = "a step's parts are of different arrays";

/// Scales the columns of the square `r` in place, leaves their norms and exponents in `notes`, and gives the status.
pub struct EstimateCondition {
    /// Upper triangular.
    pub r: Part,
    /// One column, twice as long as R's.
    pub notes: Part,
    /// One column, as long as R's.
    pub work: Part,
    /// One i32.
    pub status: Part,
    /// The least ratio of the extreme singular values that is not flagged.
    pub rcond: f64,
}

impl Step for EstimateCondition {
    fn reads(&self) -> Vec<Part> {
        Vec::new()
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.r, self.notes, self.work, self.status]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let Self { r, notes, work, status, rcond } = *self;
        Launch { stage: Stage::Estimate, r, x: work, notes, status: Some(status), value: rcond }.plan(wave)
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let [entries, notes, work, status] = memory
            .arrays
            .get_disjoint_mut([self.r, self.notes, self.work, self.status].map(|part| part.array))
            .expect(DISTINCT);
        let mut triangle = Triangle { entries, stride: self.r.strides.column, notes };
        status[0] = f64::from(triangle.estimate_condition(work, self.rcond) as i32);
        Ok(())
    }
}

/// Solves in place by an `r` that [`EstimateCondition`] has scaled, or by its transpose.
pub struct Solve {
    /// Upper triangular.
    pub r: Part,
    /// What the estimate left.
    pub notes: Part,
    /// The right-hand sides, and then the solutions.
    pub x: Part,
    /// Whether to solve by R^T.
    pub transposed: bool,
}

impl Step for Solve {
    fn reads(&self) -> Vec<Part> {
        vec![self.r, self.notes]
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.x]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let Self { r, notes, x, transposed } = *self;
        let stage = if transposed { Stage::SolveTransposed } else { Stage::Solve };
        Launch { stage, r, x, notes, status: None, value: 0.0 }.plan(wave)
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let Self { r, notes, x, transposed } = *self;
        let [entries, notes, sides] =
            memory.arrays.get_disjoint_mut([r.array, notes.array, x.array]).expect(DISTINCT);
        let triangle = Triangle { entries, stride: r.strides.column, notes };
        (0..x.width).for_each(|j| triangle.solve(&mut sides[x.at(0, j)..x.at(x.height, j)], transposed));
        Ok(())
    }
}

/// The norms of the columns of `x`, times `factor`, or NaN if the `status` is not 0.
pub struct Norm {
    /// Column-major.
    pub x: Part,
    /// One row.
    pub to: Part,
    /// One i32.
    pub status: Part,
    /// What each norm is multiplied by.
    pub factor: f64,
}

impl Step for Norm {
    fn reads(&self) -> Vec<Part> {
        vec![self.x, self.status]
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.to]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let Self { x, to, status, factor } = *self;
        Launch { stage: Stage::Norm, r: x.rows(0..0), x, notes: to, status: Some(status), value: factor }
            .plan(wave)
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let Self { x, to, status, factor } = *self;
        let factor = if memory[status][0] == 0.0 { factor } else { f64::NAN };
        for j in 0..x.width {
            memory[to][j] = factor * norm(&memory[x][x.at(0, j)..x.at(x.height, j)]);
        }
        Ok(())
    }
}
