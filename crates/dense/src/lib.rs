//! Batches of dense matrices, and the means to run an algorithm on them on any device.
//!
//! An [`Operation`] says what it takes and gives, and writes a *recipe*: a list of steps on parts of one matrix's
//! arrays. [`Prepared`] turns that list into launches, and [`host::perform`] runs the same list on the CPU, so the two
//! cannot drift apart. The steps that every factorisation needs are here. A factorisation adds its own.
//!
//! [`TriangularSolve`] is the one operation of this crate:
//!
//! ```
//! use gpu_core::{Backend, Result};
//! use kernwright_dense::{Triangle, TriangularSolve, perform};
//!
//! fn solved<B: Backend>(gpu: &B, n: usize, upper: &[f32], b: &[f32]) -> Result<Vec<f32>> {
//!     let solve = TriangularSolve::new([1, n, n], [1, n, 1], Triangle::Upper);
//!     Ok(perform(gpu, &solve, &[upper, b], &())?.arrays.remove(0))
//! }
//! ```

mod array;
mod complex_view;
pub mod host;
#[doc(hidden)]
pub mod kernels;
mod operation;
mod part;
mod prepared;
mod recipe;
mod scalar;
mod schedule;
mod shape;
mod steps;
#[doc(hidden)]
pub mod trial;
mod triangular;
mod wave;

pub use array::{Array, Matrices, Outputs, Status};
pub use gpu_core;
pub use half::{bf16, f16};
pub use num_complex::Complex;
pub use operation::Operation;
pub use prepared::{Prepared, check_on, perform};
pub use scalar::{Element, Field, Real, Scalar};
pub use shape::{Shape, Strides};
pub use triangular::{Triangle, TriangularSolve};

/// What an [`Operation`] writes its recipe with. Like the kernels, it may change between releases.
#[doc(hidden)]
pub mod algorithm {
    pub use crate::complex_view::ComplexView;
    pub use crate::part::Part;
    pub use crate::recipe::{Recipe, Step};
    pub use crate::schedule::{SOFTWARE_ROWS, plan};
    pub use crate::steps::*;
    pub use crate::wave::Wave;
}
