//! What an algorithm must say of itself to be run on any device.

use gpu_core::{Backend, Capabilities, ElementType, Result, require};

use crate::array::zeros;
use crate::recipe::Recipe;
use crate::{Array, Element, Outputs};

/// Work on a batch of matrices. [`Prepared`](crate::Prepared) runs one on device buffers, and
/// [`perform`](crate::perform) and [`host::perform`](crate::host::perform) on host data.
///
/// It is for Kernwright's own crates to implement, since recipes may change between releases.
pub trait Operation: Clone + Send + Sync {
    /// How the caller can steer it on a device.
    type Options: Default;

    /// What it takes, in order.
    fn inputs(&self) -> Vec<Array>;

    /// What it gives, in order. The first has the batch size, and the type that it works in.
    fn outputs(&self) -> Vec<Array>;

    /// Checks that the operands fit each other.
    fn check(&self) -> Result<()>;

    /// Roughly the arithmetic operations that it takes.
    fn operations(&self) -> f64;

    /// The same work on another number of matrices.
    #[must_use]
    fn with_batch(self, batch: usize) -> Self;

    /// The same work on inputs of another type.
    #[must_use]
    fn with_element(self, element: ElementType) -> Self;

    /// Writes its steps, for the host or by the best guess for the recipe's device.
    #[doc(hidden)]
    fn write(&self, recipe: &mut Recipe) -> Result<()>;

    /// The same, where it may ask a tuner about `backend`.
    #[doc(hidden)]
    fn write_tuned<B: Backend>(
        &self,
        recipe: &mut Recipe,
        _backend: &B,
        _options: &Self::Options,
    ) -> Result<()> {
        self.write(recipe)
    }

    /// The number of matrices.
    fn batch(&self) -> usize {
        self.outputs()[0].shape.batch
    }
}

/// Checks `operation`, and starts its recipe.
pub(crate) fn empty_recipe(operation: &impl Operation, caps: Option<&Capabilities>) -> Result<Recipe> {
    operation.check()?;
    Ok(Recipe::new(&operation.inputs(), &operation.outputs(), caps))
}

/// Checks `operation` as `T`, and that `inputs` are as long as it needs. Returns it, with room for its results.
pub(crate) fn on_host_data<O: Operation, T: Element>(
    operation: &O,
    inputs: &[&[T]],
) -> Result<(O, Outputs<T::Worked>)> {
    let operation = operation.clone().with_element(T::ELEMENT);
    operation.check()?;
    let taken = operation.inputs();
    require!(inputs.len() == taken.len(), "this takes {} inputs, not {}", taken.len(), inputs.len());
    for (Array { name, shape, strides, .. }, input) in taken.into_iter().zip(inputs) {
        let (needed, given) = (strides.span(shape), input.len());
        require!(given == needed, "`{name}` of shape {shape} has {needed} entries, but {given} were given");
    }
    let mut outputs = Outputs { arrays: Vec::new(), status: Vec::new(), integers: Vec::new() };
    for array in operation.outputs() {
        match array.element {
            ElementType::I32 => outputs.integers.push(zeros(array.shape.len())?),
            _ => outputs.arrays.push(zeros(array.shape.len())?),
        }
    }
    Ok((operation, outputs))
}

/// Moves the status, if `operation` has one, out of the outputs' integers.
pub(crate) fn take_status<T>(operation: &impl Operation, mut outputs: Outputs<T>) -> Outputs<T> {
    let mut integers = operation.outputs().into_iter().filter(|array| array.element == ElementType::I32);
    if let Some(place) = integers.position(|array| array.name == Array::STATUS) {
        outputs.status = outputs.integers.remove(place).into_iter().map(crate::Status::from_code).collect();
    }
    outputs
}
