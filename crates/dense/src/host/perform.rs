//! Takes each matrix of a batch through a recipe.

use gpu_core::{ElementType, Result, interrupt};
use rayon::prelude::*;

use super::memory::Memory;
use super::transfer::transfer;
use crate::array::zeros;
use crate::operation::{empty_recipe, on_host_data, take_status};
use crate::{Array, Operation, Outputs, Real, Scalar};

/// A thread takes matrices with about this many entries between them at a time.
const TASK_ENTRIES: usize = 1 << 14;

/// Some consecutive matrices, and their share of each output.
struct Task<'a, T> {
    first: usize,
    arrays: Vec<&'a mut [T]>,
    integers: Vec<&'a mut [i32]>,
}

/// Runs `operation` on `inputs`, in their type.
pub fn perform<T: Scalar>(operation: &impl Operation, inputs: &[&[T]]) -> Result<Outputs<T::Real>> {
    let (operation, mut results) = on_host_data(operation, inputs)?;
    if operation.batch() == 0 {
        return Ok(take_status(&operation, results));
    }
    let mut recipe = empty_recipe(&operation, None)?;
    operation.write(&mut recipe)?;
    let (batch, sources, targets) = (recipe.batch, operation.inputs(), operation.outputs());
    let lengths: Vec<_> = recipe.arrays.iter().map(|array| array.with_batch(1).shape.len()).collect();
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
        for (index, (input, Array { shape, strides, .. })) in inputs.iter().zip(&sources).enumerate() {
            if is_read[usize::from(once)][index] {
                let input = input.get(matrix * strides.matrix..).unwrap_or_default();
                transfer(
                    &mut memory.arrays[index],
                    shape.rows,
                    input,
                    [strides.row, strides.column],
                    T::into,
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
                let own = (matrix - task.first) * columns.len()..(matrix - task.first + 1) * columns.len();
                match target.element {
                    ElementType::I32 => {
                        integers.next().map(|all| store(&mut all[own], target, columns, |x| x as i32))
                    }
                    _ => arrays.next().map(|all| store(&mut all[own], target, columns, Real::nearest)),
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

/// Writes the `columns` of one matrix in the layout of `target`, which is contiguous.
fn store<T: Send>(to: &mut [T], target: &Array, columns: &[f64], convert: impl Fn(f64) -> T + Sync) {
    let shape = target.shape;
    match target.strides.row {
        1 => transfer(to, shape.rows, columns, [1, shape.rows], convert),
        _ => transfer(to, shape.columns, columns, [shape.rows, 1], convert),
    }
}
