//! The work that is built on the factorisation: Q, products with it, and least squares.

mod complex;
mod least_squares;
mod operation;
mod pivoted;
mod settings;
mod work;
mod writer;

use gpu_core::{Backend, Result};
pub use settings::{Fit, Form, Mode, Product};
pub use work::Routine;

use crate::{Element, Options, Outputs};

/// A [`Routine`], compiled for one device. The options steer its factorisation; least squares always has full accuracy.
pub type Prepared<B> = kernwright_dense::Prepared<B, Routine>;

/// Copies `inputs` to a device, runs `routine` there in their type, and waits for the result.
pub fn perform<B: Backend, T: Element>(
    backend: &B,
    routine: &Routine,
    inputs: &[&[T]],
    options: &Options,
) -> Result<Outputs<T::Worked>> {
    kernwright_dense::perform(backend, routine, inputs, options)
}
