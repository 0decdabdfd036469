//! Results on the host. All are row-major.

use gpu_core::{Result, require};

use crate::{Outputs, Routine, Shape, Status};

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

/// A batch as the Q and R of A P.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PivotedQr<T = f32> {
    /// Q and R.
    pub qr: Qr<T>,
    /// For each matrix, n columns of A, in the order that they have in A P.
    pub permutations: Vec<usize>,
    /// That of each matrix.
    pub ranks: Vec<usize>,
}

impl<T> PivotedQr<T> {
    /// From the `outputs` of a [`Routine::pivoted_qr`].
    pub fn new(routine: &Routine, Outputs { arrays, integers, .. }: Outputs<T>) -> Self {
        let (mut arrays, shapes) = (arrays.into_iter(), routine.outputs());
        let [q, r] = [(); 2].map(|()| arrays.next().unwrap_or_default());
        let [permutations, ranks] =
            [0, 1].map(|index| integers.get(index).into_iter().flatten().map(|&x| x as usize).collect());
        let [q_shape, r_shape] = [0, shapes.len().min(2) - 1].map(|index| shapes[index].shape);
        Self { qr: Qr { q, r, q_shape, r_shape }, permutations, ranks }
    }
}

/// The solutions of a batch of least-squares problems.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Solution<T = f32> {
    /// For each matrix, n rows with a column for each right-hand side.
    pub x: Vec<T>,
    /// For each right-hand side, the 2-norm of A x - b.
    pub residuals: Vec<T>,
    /// For each matrix, whether it was solved. What was not is NaN in `x` and `residuals`.
    pub status: Vec<Status>,
    /// For each matrix, its rank, if the solution of [least norm](crate::Fit::least_norm) was asked for.
    pub ranks: Vec<usize>,
}

impl<T: Clone> Solution<T> {
    /// That of one matrix of the batch.
    ///
    /// # Panics
    ///
    /// If the batch has no such matrix.
    pub fn of_matrix(&self, index: usize) -> Self {
        fn share<T: Clone>(all: &[T], batch: usize, index: usize) -> Vec<T> {
            all[all.len() / batch * index..][..all.len() / batch].into()
        }
        let batch = self.status.len();
        Self {
            status: vec![self.status[index]],
            x: share(&self.x, batch, index),
            residuals: share(&self.residuals, batch, index),
            ranks: share(&self.ranks, batch, index),
        }
    }
}

/// From the outputs of [`Routine::lstsq`](crate::Routine::lstsq).
impl<T> From<Outputs<T>> for Solution<T> {
    fn from(Outputs { arrays, status, integers, .. }: Outputs<T>) -> Self {
        let mut arrays = arrays.into_iter();
        let ranks = integers.iter().flatten().map(|&rank| rank as usize).collect();
        Self {
            x: arrays.next().unwrap_or_default(),
            residuals: arrays.next().unwrap_or_default(),
            status,
            ranks,
        }
    }
}
