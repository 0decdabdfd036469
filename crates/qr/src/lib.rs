//! Batched Householder QR in f32 and f64, with LAPACK's `geqrf` convention and accuracy.
//!
//! Each m x n matrix A becomes (H, tau). R is H's upper triangle. Below the diagonal, column j holds
//! the reflector v_j, whose leading 1 is implied, and Q is the product of (I - tau_j v_j v_j^T) for
//! j < min(m, n). For a column with diagonal entry a and norm s, R's diagonal entry is
//! b = -sign(a) s, tau = (b - a) / b and v = x / (a - b). With nothing below the diagonal, tau is 0
//! and the column stays as it is.
//!
//! A [`Routine`] also takes [`Complex`] matrices. Each transpose is then conjugated too, tau is complex, and R's diagonal
//! is real.
//!
//! [`Geqrf`] is the factorisation prepared for a device. A [`Routine`] goes on to Q, products with it, or least
//! squares, and [`host`] does all of it on the CPU.
//!
//! ```
//! use gpu_core::{Backend, Buffer, Result};
//! use kernwright_qr::{Geqrf, Options, Problem, Shape};
//!
//! fn factor_in_place<B: Backend>(gpu: &B, shape: Shape, a: &Buffer<B>) -> Result<Vec<f32>> {
//!     let qr = Geqrf::prepare(gpu, Problem::new(shape).in_place(), &Options::default())?;
//!     let (tau, scratch) = (Buffer::new(gpu, qr.tau_bytes())?, Buffer::new(gpu, qr.scratch_bytes())?);
//!     qr.run_in_place(&mut gpu.stream(), a.view(), tau.view(), scratch.view())?;
//!     tau.to_vec()
//! }
//! ```

mod candidates;
mod complex;
mod factors;
mod families;
mod geqrf;
pub mod host;
mod problem;
mod routine;
mod steps;
mod tuning;

pub use candidates::Candidate;
#[doc(hidden)]
pub use candidates::candidates;
pub use factors::{Factors, PivotedQr, Qr, Solution};
pub use geqrf::Geqrf;
#[doc(hidden)]
pub use geqrf::plan;
pub use gpu_core;
pub use kernwright_dense::{
    Array, Complex, Element, Field, Matrices, Outputs, Real, Scalar, Shape, Status, Strides, bf16, f16,
};
pub use problem::{Accuracy, Options, Problem};
pub use routine::{Fit, Form, Mode, Prepared, Product, Routine, perform};
#[doc(hidden)]
pub use steps::{Reflectors, kernels};
pub use tuning::Tuning;
