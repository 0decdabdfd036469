//! Runs an operation on a device.

use std::fmt;

use gpu_core::{Backend, Buffer, Capabilities, ElementType, Error, Program, Result, View, pieces, require};
use kernwright_tuning::Origin;

use crate::operation::{empty_recipe, on_host_data, take_status};
use crate::recipe::Recipe;
use crate::{Array, Element, Operation, Outputs, schedule};

/// Host data goes to a device in pieces of about this size, so that it need not all fit.
const PIECE_BYTES: u64 = 1 << 30;

/// An [`Operation`], compiled for one device, for its batch size and every smaller one.
///
/// A run compiles nothing and never waits. Runs that may be in flight together need their own scratch,
/// unless they are on the same stream.
pub struct Prepared<B: Backend, O> {
    operation: O,
    recipe: Recipe,
    program: Program<B>,
}

impl<B: Backend, O: Operation + fmt::Debug> fmt::Debug for Prepared<B, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prepared")
            .field("operation", &self.operation)
            .field("candidate", &self.candidate())
            .finish_non_exhaustive()
    }
}

impl<B: Backend, O: Operation> Prepared<B, O> {
    /// Plans and compiles `operation`.
    pub fn new(backend: &B, operation: O, options: &O::Options) -> Result<Self> {
        let mut recipe = empty_recipe(&operation, Some(backend.capabilities()))?;
        operation.write_tuned(&mut recipe, backend, options)?;
        let plan = schedule::plan(&recipe, backend.capabilities(), recipe.batch)?;
        Ok(Self { operation, recipe, program: Program::prepare(backend, plan)? })
    }

    /// What it was prepared for.
    pub fn routine(&self) -> &O {
        &self.operation
    }

    /// The name of the way that it runs, if there was a choice. Names may change between releases.
    pub fn candidate(&self) -> Option<&str> {
        self.recipe.choice.as_ref().map(|(name, _)| name.as_str())
    }

    /// Why it runs that way, if there was a choice.
    pub fn origin(&self) -> Option<Origin> {
        self.recipe.choice.as_ref().map(|(_, origin)| *origin)
    }

    /// The scratch that a run needs. It must start at a multiple of 16 bytes, and may hold anything.
    pub fn scratch_bytes(&self) -> u64 {
        self.program.plan().slots.last().map_or(0, |scratch| scratch.bytes)
    }

    /// Queues it, with a view for each of [`Operation::inputs`] and [`Operation::outputs`].
    pub fn run(
        &self,
        stream: &mut B::Stream<'_>,
        inputs: &[View<'_, B>],
        outputs: &[View<'_, B>],
        scratch: View<'_, B>,
    ) -> Result<()> {
        self.run_batch(stream, self.recipe.batch, inputs, outputs, scratch)
    }

    /// The same, for the first `batch` matrices.
    pub fn run_batch(
        &self,
        stream: &mut B::Stream<'_>,
        batch: usize,
        inputs: &[View<'_, B>],
        outputs: &[View<'_, B>],
        scratch: View<'_, B>,
    ) -> Result<()> {
        let Recipe { inputs: taken, operands, batch: most, .. } = self.recipe;
        let (needed, given) = ((taken, operands - taken), (inputs.len(), outputs.len()));
        require!(given == needed, "this routine has {needed:?} inputs and outputs, not {given:?}");
        require!(batch <= most, "this was prepared for up to {most} matrices, not {batch}");
        let views = [inputs, outputs, &[scratch]].concat();
        if batch == most {
            return self.program.run(stream, &views);
        }
        let smaller = schedule::plan(&self.recipe, self.program.backend().capabilities(), batch)?;
        self.program.run_variant(stream, &smaller, &views)
    }
}

/// Checks that a device with `caps` has the type of `operation`, and buffers that hold one of its matrices. If not, the
/// error is [`Error::Unsupported`].
pub fn check_on(operation: &impl Operation, caps: &Capabilities) -> Result<()> {
    let one = operation.clone().with_batch(operation.batch().min(1));
    let mut recipe = empty_recipe(&one, Some(caps))?;
    one.write(&mut recipe)?;
    let (slots, most) = (schedule::plan(&recipe, caps, recipe.batch)?.slots, caps.limits.buffer_bytes);
    slots.iter().find(|slot| slot.bytes > most).map_or(Ok(()), |slot| {
        Err(Error::Unsupported(format!(
            "`{}` needs {} bytes, beyond the {most} that {} allows a buffer",
            slot.name, slot.bytes, caps.identity.name
        )))
    })
}

/// Copies `inputs` to a device, runs `operation` there in their type, and waits for the result.
pub fn perform<B: Backend, O: Operation, T: Element>(
    backend: &B,
    operation: &O,
    inputs: &[&[T]],
    options: &O::Options,
) -> Result<Outputs<T::Worked>> {
    let (operation, mut results) = on_host_data(operation, inputs)?;
    let (batch, two) = (operation.batch(), operation.clone().with_batch(2));
    // Half of two matrices counts half of any gap between them, so a piece may be up to twice as large as this makes it.
    let largest = [two.inputs(), two.outputs()].concat().iter().map(Array::bytes).fold(2, u64::max) / 2;
    let most = (PIECE_BYTES.min(backend.capabilities().limits.buffer_bytes / 2) / largest).max(1) as usize;
    if batch == 0 {
        return Ok(take_status(&operation, results));
    }
    let prepared = Prepared::new(backend, operation.clone().with_batch(most.min(batch)), options)?;
    let allocate = |arrays: &[Array]| -> Result<Vec<_>> {
        arrays.iter().map(|array| Buffer::new(backend, array.bytes())).collect()
    };
    let (taken, given) = (prepared.operation.inputs(), prepared.operation.outputs());
    let (from, to) = (allocate(&taken)?, allocate(&given)?);
    let scratch = Buffer::new(backend, prepared.scratch_bytes())?;
    let [from, to] = [&from, &to].map(|buffers| buffers.iter().map(Buffer::view).collect::<Vec<_>>());
    for piece in pieces(0..batch, most) {
        for ((view, array), input) in
            from.iter().zip(&taken).zip(inputs).filter(|(_, input)| !input.is_empty())
        {
            let span = array.strides.span(array.with_batch(piece.len()).shape);
            view.write(&input[piece.start * array.strides.matrix..][..span])?;
        }
        prepared.run_batch(&mut backend.stream(), piece.len(), &from, &to, scratch.view())?;
        let (mut arrays, mut integers) = (results.arrays.iter_mut(), results.integers.iter_mut());
        for (view, array) in to.iter().zip(&given) {
            let each = array.with_batch(1).shape.len();
            let own = piece.start * each..piece.end * each;
            match array.element {
                ElementType::I32 => integers.next().map_or(Ok(()), |all| view.read(&mut all[own]))?,
                _ => arrays.next().map_or(Ok(()), |all| view.read(&mut all[own]))?,
            }
        }
    }
    Ok(take_status(&operation, results))
}
