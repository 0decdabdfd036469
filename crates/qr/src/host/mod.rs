//! The same work on the CPU, on all cores.
//!
//! It is done in f64, and rounded once at the end. The result does not depend on the number of threads.

mod householder;
mod steps;
mod transfer;
mod triangle;

use gpu_core::{Error, Result, require};
use rayon::prelude::*;

use self::transfer::transfer;
use crate::routine::recipe::Recipe;
use crate::{Array, Matrices, Outputs, Problem, Real, Routine, Scalar, Shape, Status};

/// A thread takes matrices with about this many entries between them at a time.
const TASK_ENTRIES: usize = 1 << 14;

/// Runs `routine` on `inputs`, in their type.
pub fn perform<T: Scalar>(routine: &Routine, inputs: &[&[T]]) -> Result<Outputs<T::Real>> {
    let (routine, mut results) = routine.on_host_data(inputs)?;
    let (batch, recipe) = (routine.shape().batch, Recipe::new(&routine.by_columns(), |_, _| false));
    let (sources, targets) = (routine.inputs(), routine.outputs());
    let lengths: Vec<_> =
        recipe.arrays.iter().map(|array| array.strides.span(Shape { batch: 1, ..array.shape })).collect();
    let together = (TASK_ENTRIES / lengths[0].max(1)).max(1);
    let (taken, given) = (inputs.len(), results.arrays.len());
    let has_status = targets.len() > given;
    let mut tasks: Vec<_> = (0..batch).step_by(together).map(|first| (first, Vec::new())).collect();
    for (result, &each) in results.arrays.iter_mut().zip(&lengths[taken..]) {
        let mut rest = &mut result[..];
        for (_, parts) in &mut tasks {
            parts.extend(rest.split_off_mut(..rest.len().min(together * each)));
        }
    }
    let work = |(first, mut parts): (usize, Vec<&mut [T::Real]>)| -> Result<Vec<Status>> {
        let zeros = |&length: &usize| {
            bytemuck::allocation::try_zeroed_vec(length)
                .map_err(|()| Error::OutOfMemory { bytes: 8 * length as u64 })
        };
        let (mut arrays, mut status) =
            (lengths.iter().map(zeros).collect::<Result<Vec<Vec<f64>>>>()?, Vec::new());
        for matrix in first..batch.min(first + together) {
            for ((array, input), Array { shape, strides, .. }) in arrays.iter_mut().zip(inputs).zip(&sources)
            {
                let input = input.get(matrix * strides.matrix..).unwrap_or_default();
                transfer(array, shape.rows, input, [strides.row, strides.column], T::into);
            }
            recipe.steps.iter().for_each(|&step| steps::run(step, &mut arrays));
            for ((part, array), Array { shape, strides, .. }) in
                parts.iter_mut().zip(&arrays[taken..]).zip(&targets)
            {
                let part = &mut part[(matrix - first) * array.len()..][..array.len()];
                let (length, steps) = if strides.row == 1 {
                    (shape.rows, [1, shape.rows])
                } else {
                    (shape.columns, [shape.rows, 1])
                };
                transfer(part, length, array, steps, Real::nearest);
            }
            status.extend(has_status.then(|| Status::from_code(arrays[taken + given][0] as i32)));
        }
        Ok(status)
    };
    results.status.extend(tasks.into_par_iter().map(work).collect::<Result<Vec<_>>>()?.concat());
    Ok(results)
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
