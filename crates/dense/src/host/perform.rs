//! Takes each matrix of a batch through a recipe.

use bytemuck::{cast_slice, cast_slice_mut};
use gpu_core::{ElementType, Result, interrupt};
use rayon::prelude::*;

use super::memory::Memory;
use super::transfer::transfer;
use crate::array::zeros;
use crate::operation::{empty_recipe, on_host_data, take_status};
use crate::{Array, Complex, Element, Field, Operation, Outputs};

/// A thread takes matrices with about this many entries between them at a time.
const TASK_ENTRIES: usize = 1 << 14;

/// Some consecutive matrices, and their share of each output.
struct Task<'a, T> {
    first: usize,
    arrays: Vec<&'a mut [T]>,
    integers: Vec<&'a mut [i32]>,
}

/// Runs `operation` on `inputs`, in their type.
pub fn perform<T: Element>(operation: &impl Operation, inputs: &[&[T]]) -> Result<Outputs<T::Worked>> {
    let (operation, mut results) = on_host_data(operation, inputs)?;
    if operation.batch() == 0 {
        return Ok(take_status(&operation, results));
    }
    let mut recipe = empty_recipe(&operation, None)?;
    operation.write(&mut recipe)?;
    let (batch, sources, targets) = (recipe.batch, operation.inputs(), operation.outputs());
    let parts = |array: &Array| if array.element.is_complex() { 2 } else { 1 };
    let lengths: Vec<_> =
        recipe.arrays.iter().map(|array| parts(array) * array.with_batch(1).shape.len()).collect();
    let together = (TASK_ENTRIES / lengths[0].max(1)).max(1);
    let is_read = [false, true].map(|once| {
        let steps = recipe.steps.iter().filter(|(_, manner)| manner.once == once);
        let read: Vec<_> = steps.flat_map(|(step, _)| step.reads()).map(|part| part.array).collect();
        (0..sources.len()).map(|index| read.contains(&index)).collect::<Vec<_>>()
    });
    let task = |first| Task { first, arrays: Vec::new(), integers: Vec::new() };
    let mut tasks: Vec<_> = (0..batch).step_by(together).map(task).collect();
    for result in &mut results.arrays {
        tasks.iter_mut().zip(shares(result, batch, together)).for_each(|(task, own)| task.arrays.push(own));
    }
    for result in &mut results.integers {
        tasks.iter_mut().zip(shares(result, batch, together)).for_each(|(task, own)| task.integers.push(own));
    }
    // Takes one matrix through the steps that run `once`, or through the others.
    let run = |memory: &mut Memory, matrix: usize, once: bool| {
        for (index, (input, source)) in inputs.iter().zip(&sources).enumerate() {
            if is_read[usize::from(once)][index] {
                load(
                    &mut memory.arrays[index],
                    source,
                    input.get(matrix * source.strides.matrix..).unwrap_or_default(),
                );
            }
        }
        recipe
            .steps
            .iter()
            .filter(|(_, manner)| manner.once == once)
            .try_for_each(|(step, _)| step.run(memory).and_then(|()| interrupt::check()))
    };
    let start = || -> Result<_> {
        let mut memory =
            Memory { arrays: lengths.iter().map(|&length| zeros(length)).collect::<Result<_>>()? };
        run(&mut memory, 0, true).map(|()| memory)
    };
    // What runs once is shared by copying its memory.
    let shared = recipe.steps.iter().any(|(_, manner)| manner.once).then(start).transpose()?;
    let own_memory = || shared.as_ref().map_or_else(start, Memory::try_clone);
    tasks.into_par_iter().try_for_each_init(own_memory, |memory, mut task| {
        let memory = memory.as_mut().map_err(|error| error.clone())?;
        for matrix in task.first..batch.min(task.first + together) {
            run(memory, matrix, false)?;
            let (mut arrays, mut integers) = (task.arrays.iter_mut(), task.integers.iter_mut());
            for (target, columns) in targets.iter().zip(&memory.arrays[sources.len()..]) {
                let each = target.with_batch(1).shape.len();
                let own = (matrix - task.first) * each..(matrix - task.first + 1) * each;
                match target.element {
                    ElementType::I32 => {
                        integers.next().map(|all| store(&mut all[own], target, columns, |x| x as i32))
                    }
                    complex if complex.is_complex() => arrays
                        .next()
                        .map(|all| store(&mut all[own], target, cast_slice(columns), Field::rounded)),
                    _ => arrays
                        .next()
                        .map(|all| store(&mut all[own], target, columns, |x| Field::rounded(x.into()))),
                };
            }
        }
        Ok(())
    })?;
    Ok(take_status(&operation, results))
}

/// `all` of a batch, in shares of so many matrices `together`, and then empty ones.
fn shares<T>(mut all: &mut [T], batch: usize, together: usize) -> impl Iterator<Item = &mut [T]> {
    let length = all.len() / batch * together;
    std::iter::from_fn(move || all.split_off_mut(..length.min(all.len())))
}

/// Reads the `columns` of one matrix, which `from` starts with, in the layout of `source`.
fn load<T: Element>(columns: &mut [f64], Array { shape, strides, .. }: &Array, from: &[T]) {
    let steps = [strides.row, strides.column];
    if T::ELEMENT.is_complex() {
        transfer(cast_slice_mut::<_, Complex<f64>>(columns), shape.rows, from, steps, T::widened);
    } else {
        transfer(columns, shape.rows, from, steps, |x| x.widened().re);
    }
}

/// Writes the `columns` of one matrix in the layout of `target`, which is contiguous.
fn store<S: Copy + Sync, T: Send>(
    to: &mut [T],
    target: &Array,
    columns: &[S],
    convert: impl Fn(S) -> T + Sync,
) {
    let shape = target.shape;
    match target.strides.row {
        1 => transfer(to, shape.rows, columns, [1, shape.rows], convert),
        _ => transfer(to, shape.columns, columns, [shape.rows, 1], convert),
    }
}
