//! Runs a routine on a device.

use gpu_core::{Backend, Buffer, Program, Result, View, pieces, require};

use super::{Array, Outputs, Routine};
use crate::tuning::choose;
use crate::{Options, Scalar, Shape, Status, plan};

/// Host data goes to a device in pieces of about this size, so that it need not all fit.
const PIECE_BYTES: u64 = 1 << 30;

/// A [`Routine`], compiled for one device.
///
/// A run compiles nothing and never waits. Runs that may be in flight together need their own scratch,
/// unless they are on the same stream.
pub struct Prepared<B: Backend> {
    routine: Routine,
    counts: (usize, usize),
    program: Program<B>,
}

impl<B: Backend> Prepared<B> {
    /// Plans and compiles `routine`. The `options` steer its factorisation; least squares always has full accuracy.
    pub fn new(backend: &B, routine: Routine, options: &Options) -> Result<Self> {
        let plan = plan::routine::plan(&routine, backend.capabilities(), &|problem, exact| {
            let accuracy = if exact { crate::Accuracy::Full } else { options.accuracy };
            Ok(choose(backend, problem, &options.clone().with_accuracy(accuracy))?.0)
        })?;
        let counts = (routine.inputs().len(), routine.outputs().len());
        Ok(Self { routine, counts, program: Program::prepare(backend, plan)? })
    }

    /// What it was prepared for.
    pub fn routine(&self) -> &Routine {
        &self.routine
    }

    /// The scratch that a run needs. It must start at a multiple of 16 bytes, and may hold anything.
    pub fn scratch_bytes(&self) -> u64 {
        self.program.plan().slots.last().map_or(0, |scratch| scratch.bytes)
    }

    /// Queues it, with a view for each of [`Routine::inputs`] and [`Routine::outputs`].
    pub fn run(
        &self,
        stream: &mut B::Stream<'_>,
        inputs: &[View<'_, B>],
        outputs: &[View<'_, B>],
        scratch: View<'_, B>,
    ) -> Result<()> {
        let (needed, given) = (self.counts, (inputs.len(), outputs.len()));
        require!(given == needed, "this routine has {needed:?} inputs and outputs, not {given:?}");
        self.program.run(stream, &[inputs, outputs, &[scratch]].concat())
    }
}

/// Copies `inputs` to a device, runs `routine` there in their type, and waits for the result.
pub fn perform<B: Backend, T: Scalar>(
    backend: &B,
    routine: &Routine,
    inputs: &[&[T]],
    options: &Options,
) -> Result<Outputs<T::Real>> {
    let (routine, mut results) = routine.on_host_data(inputs)?;
    let (batch, two) = (routine.shape().batch, routine.clone().with_batch(2));
    let largest = [two.inputs(), two.outputs()].concat().iter().map(Array::bytes).fold(2, u64::max) / 2;
    let most = (PIECE_BYTES.min(backend.capabilities().limits.buffer_bytes / 2) / largest).max(1) as usize;
    let allocate = |arrays: Vec<Array>| -> Result<Vec<_>> {
        arrays.iter().map(|array| Buffer::new(backend, array.bytes())).collect()
    };
    // The whole pieces share one plan, and what is left has another.
    for range in
        [0..batch / most * most, batch / most * most..batch].into_iter().filter(|range| !range.is_empty())
    {
        let prepared = Prepared::new(backend, routine.clone().with_batch(most.min(range.len())), options)?;
        let (taken, given) = (prepared.routine.inputs(), prepared.routine.outputs());
        let (from, to) = (allocate(taken.clone())?, allocate(given.clone())?);
        let scratch = Buffer::new(backend, prepared.scratch_bytes())?;
        let [from, to] = [&from, &to].map(|buffers| buffers.iter().map(Buffer::view).collect::<Vec<_>>());
        for piece in pieces(range, most) {
            for ((view, array), input) in
                from.iter().zip(&taken).zip(inputs).filter(|(_, input)| !input.is_empty())
            {
                view.write(&input[piece.start * array.strides.matrix..][..array.strides.span(array.shape)])?;
            }
            prepared.run(&mut backend.stream(), &from, &to, scratch.view())?;
            for ((view, array), result) in to.iter().zip(&given).zip(&mut results.arrays) {
                let each = Shape { batch: 1, ..array.shape }.len();
                view.read(&mut result[piece.start * each..piece.end * each])?;
            }
            if let Some(view) = to.get(results.arrays.len()) {
                let mut codes = vec![0; piece.len()];
                view.read(&mut codes)?;
                results.status.extend(codes.into_iter().map(Status::from_code));
            }
        }
    }
    Ok(results)
}
