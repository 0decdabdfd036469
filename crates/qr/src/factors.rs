//! Results on the host. All are row-major.

use gpu_core::{Result, require};

use crate::{Outputs, Shape, Status};

/// A batch in LAPACK's compact form.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Factors<T = f32> {
    /// The shape of the input, and of `h`.
    pub shape: Shape,
    /// R on and above the diagonal, and the reflectors below it.
    pub h: Vec<T>,
    /// The reflectors' scalars, min(m, n) for each matrix.
    pub tau: Vec<T>,
}

impl<T> Factors<T> {
    /// Takes factors that any `geqrf` has made.
    pub fn new(shape: impl Into<Shape>, h: Vec<T>, tau: Vec<T>) -> Result<Self> {
        let shape = shape.into();
        let needed = (shape.len(), shape.batch.saturating_mul(shape.reflectors()));
        require!(
            (h.len(), tau.len()) == needed,
            "H and tau of {shape} matrices have {needed:?} entries, not {:?}",
            (h.len(), tau.len())
        );
        Ok(Self { shape, h, tau })
    }
}

/// A batch as Q and R.
#[derive(Clone, Debug, PartialEq)]
pub struct Qr<T = f32> {
    /// Orthonormal columns. There are none in [`Mode::R`](crate::Mode::R).
    pub q: Vec<T>,
    /// Upper triangular.
    pub r: Vec<T>,
    /// The shape of `q`.
    pub q_shape: Shape,
    /// The shape of `r`.
    pub r_shape: Shape,
}

/// The solutions of a batch of least-squares problems.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Solution<T = f32> {
    /// For each matrix, n rows with a column for each right-hand side.
    pub x: Vec<T>,
    /// For each right-hand side, the 2-norm of A x - b.
    pub residuals: Vec<T>,
    /// For each matrix, whether it was solved. If not, its `x` and `residuals` are NaN.
    pub status: Vec<Status>,
}

/// From the outputs of [`Routine::lstsq`](crate::Routine::lstsq).
impl<T> From<Outputs<T>> for Solution<T> {
    fn from(Outputs { arrays, status, .. }: Outputs<T>) -> Self {
        let mut arrays = arrays.into_iter();
        Self { x: arrays.next().unwrap_or_default(), residuals: arrays.next().unwrap_or_default(), status }
    }
}
