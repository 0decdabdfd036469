//! Solves a triangular system.
//!
//! On a device the triangle is halved until one launch can substitute through it, and products join the halves. No
//! block is inverted, so it is as stable as plain substitution.

use gpu_core::declare::Specialise;
use gpu_core::{Region, Result};
use rayon::prelude::*;

use super::product::{Masked, Update};
use super::product_kernels::Form;
use crate::host::vector::add_scaled;
use crate::host::{LEAST_SHARED, Memory};
use crate::kernels::{cuda, dynamic_shared, has_tensor_cores, wgsl};
use crate::part::Part;
use crate::recipe::{Recipe, Step};
use crate::wave::Wave;
use crate::{Shape, Strides};

// These mirror kernels-cuda/src/dense/solve.cu.
const THREADS: usize = 256;
const STEP: usize = 32;
const SIDES: usize = THREADS / STEP;
/// With more right-hand sides than this, products repay taking over from half the largest order.
const FEW_SIDES: usize = 32;

gpu_core::arguments! {
    pub(super) struct SolveArguments {
        a: Region as { cuda: "const real", wgsl: "real" },
        x: Region as { cuda: "real", wgsl: "real" },
        n: usize,
        sides: usize,
        a_strides: Strides,
        x_strides: Strides,
        upper: bool,
        /// Whether the diagonal is taken to be 1.
        unit: bool,
        blocks: usize,
    }
}

gpu_core::kernel! {
    pub(super) struct SolveKernel {
        double: bool = false,
        /// Whether warps are of 32, and can shuffle.
        shuffles: bool = true,
        shared_bytes: usize = 13_440,
    }
    entry: "dense_solve",
    sources: [cuda("dense/solve.cu"), wgsl("dense/solve.wgsl")],
    arguments: SolveArguments,
}

#[derive(Clone, Copy)]
struct Substitution {
    a: Masked,
    x: Part,
}

impl Recipe {
    /// Replaces `x` by the solution of A X = `x`, where `a` is a square triangle. With `room`, products may split K.
    pub fn solve(&mut self, a: Masked, x: Part, room: Option<Part>) {
        let (n, leaf) = (x.height, if x.width > FEW_SIDES { THREADS / 2 } else { THREADS });
        if x.is_empty() {
            return;
        }
        if n <= leaf || self.caps.is_none() {
            return self.add(Substitution { a, x });
        }
        let middle = (n / 2).next_multiple_of(leaf);
        let (first, second) =
            if a.form == Form::Lower { (0..middle, middle..n) } else { (middle..n, 0..middle) };
        let corner = |lines: &std::ops::Range<usize>| Masked {
            part: a.part.rows(lines.clone()).columns(lines.clone()),
            ..a
        };
        let (known, unknown) = (x.rows(first.clone()), x.rows(second.clone()));
        self.solve(corner(&first), known, room);
        self.multiply(unknown, Update::Subtract, a.part.rows(second.clone()).columns(first), known, room);
        self.solve(corner(&second), unknown, room);
    }
}

impl Step for Substitution {
    fn reads(&self) -> Vec<Part> {
        vec![self.a.part]
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.x]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let (Self { a, x }, caps) = (*self, wave.caps);
        let folded = wave.folding(a.part, &[x]);
        let shape = Shape::new(wave.matrices.len() / folded, x.height, x.width * folded);
        let blocks = shape.batch * shape.columns.div_ceil(SIDES);
        let arguments = SolveArguments {
            a: wave.region(a.part),
            x: wave.region(x),
            n: shape.rows,
            sides: shape.columns,
            a_strides: wave.strides(a.part),
            x_strides: x.strides.normalised(shape),
            upper: a.form == Form::Upper,
            unit: a.unit,
            blocks,
        };
        let shared_bytes = (THREADS * (SIDES + 1) + STEP * (STEP + 1)) * wave.real.bytes();
        let kernel = SolveKernel { double: wave.is_double(), shuffles: has_tensor_cores(caps), shared_bytes };
        wave.plan
            .call(kernel.on(caps), arguments, caps.folded_grid(blocks), THREADS)
            .shared(dynamic_shared(caps, shared_bytes));
        Ok(())
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let (Self { a, x }, n) = (*self, self.x.height);
        let triangle = memory.copy_of(a.part)?;
        let substitute = |x: &mut [f64]| {
            for step in 0..n {
                let j = if a.form == Form::Upper { n - 1 - step } else { step };
                let (column, rest) =
                    (&triangle[j * n..][..n], if a.form == Form::Upper { 0..j } else { j + 1..n });
                x[j] /= if a.unit { 1.0 } else { column[j] };
                let unknown = x[j];
                add_scaled(&mut x[rest.clone()], -unknown, &column[rest]);
            }
        };
        memory.update(x, |sides, _| {
            if sides.len() * n >= LEAST_SHARED {
                sides.par_chunks_mut(n).for_each(substitute);
            } else {
                sides.chunks_mut(n).for_each(substitute);
            }
            Ok(())
        })
    }
}
