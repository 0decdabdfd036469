//! The same work on the CPU, on all cores.
//!
//! It is done in f64, and rounded once at the end. The result does not depend on the number of threads.

use gpu_core::{Result, require};

use crate::{Element, Matrices, Outputs, Problem, Real, Routine};

/// Runs `routine` on `inputs`, in their type.
pub fn perform<T: Element>(routine: &Routine, inputs: &[&[T]]) -> Result<Outputs<T::Worked>> {
    kernwright_dense::host::perform(routine, inputs)
}

/// Factors `a` into `h` and `tau`, as [`Geqrf`](crate::Geqrf) does. In place, `a` is `None` and `h` holds the input.
pub fn geqrf<T: Real>(problem: &Problem, a: Option<&[T]>, h: &mut [T], tau: &mut [T]) -> Result<()> {
    problem.check()?;
    require!(a.is_some() == problem.output.is_some(), "`a` must be given unless the problem is in place");
    let (shape, input, output) = (problem.shape, problem.input, problem.h_strides());
    let sizes = [
        ("a", a.unwrap_or(h).len(), input.span(shape)),
        ("h", h.len(), output.span(shape)),
        ("tau", tau.len(), shape.batch * shape.reflectors()),
    ];
    for (name, given, needed) in sizes {
        require!(given >= needed, "`{name}` needs {needed} elements but has {given}");
    }
    let routine = Routine::geqrf(Matrices { shape, strides: input }).column_major();
    let factors = perform(&routine, &[&a.unwrap_or(h)[..input.span(shape)]])?.arrays;
    for (index, column) in factors[0].chunks(shape.rows.max(1)).enumerate() {
        for (row, &value) in column.iter().enumerate() {
            h[output.index(index / shape.columns, row, index % shape.columns)] = value;
        }
    }
    tau[..factors[1].len()].copy_from_slice(&factors[1]);
    Ok(())
}
