//! The choices that each routine offers.

use gpu_core::ElementType;

/// The default `rcond`, in epsilons. The factorisation's own error is 5 to 12 of them.
const RCOND_EPSILONS: f64 = 32.0;

pub(super) fn rcond_or_default(rcond: Option<f64>, real: ElementType) -> f64 {
    rcond
        .unwrap_or(RCOND_EPSILONS * if real == ElementType::F64 { f64::EPSILON } else { f32::EPSILON.into() })
}

/// Which parts of Q and R to form, with k = min(m, n).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Q is m x k, and R is k x n.
    #[default]
    Reduced,
    /// Q is m x m, and R is m x n.
    Complete,
    /// R is k x n, and Q has no columns.
    R,
}

impl Mode {
    /// This mode, with the signs chosen so that R's diagonal is not negative.
    pub fn nonnegative(self) -> Form {
        Form { mode: self, nonnegative: true }
    }
}

/// A [`Mode`], and a choice of signs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Form {
    /// The parts to form.
    pub mode: Mode,
    /// Whether R's diagonal is made non-negative. Otherwise the signs are LAPACK's.
    pub nonnegative: bool,
}

impl From<Mode> for Form {
    fn from(mode: Mode) -> Self {
        Self { mode, nonnegative: false }
    }
}

/// A product of Q and another matrix C. The transpose of a complex Q is conjugated too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Product {
    /// Q C.
    QC,
    /// Q^T C.
    QtC,
    /// C Q.
    CQ,
    /// C Q^T.
    CQt,
}

/// How a least-squares problem is posed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Fit {
    /// What is minimised is |A x - b|^2 + `ridge` |x|^2.
    pub ridge: f64,
    /// A matrix is [flagged](crate::Status::IllConditioned) if, with its columns scaled to unit length, its least
    /// singular value is estimated to be below this times its largest. The default is 32 times the type's
    /// epsilon, which flags only what is singular to working precision.
    pub rcond: Option<f64>,
    /// Whether the routine takes a third input, with one ridge for each matrix, in place of `ridge`. New values then
    /// need no new plan. A matrix whose ridge is negative or not finite gets [`NotFinite`](crate::Status::NotFinite).
    pub ridge_input: bool,
    /// Whether a matrix of deficient rank gets its solution of least norm, as from LAPACK's `gelsy`, in place of a flag.
    /// `rcond` then decides the [rank](crate::Routine::pivoted_qr), which is a fourth output. It takes no ridge.
    pub least_norm: bool,
}

impl Fit {
    /// Sets [`ridge`](Self::ridge).
    #[must_use]
    pub fn with_ridge(self, ridge: f64) -> Self {
        Self { ridge, ..self }
    }

    /// Sets [`ridge_input`](Self::ridge_input).
    #[must_use]
    pub fn with_ridge_input(self) -> Self {
        Self { ridge_input: true, ..self }
    }

    /// Sets [`least_norm`](Self::least_norm).
    #[must_use]
    pub fn with_least_norm(self) -> Self {
        Self { least_norm: true, ..self }
    }

    /// Sets [`rcond`](Self::rcond).
    #[must_use]
    pub fn with_rcond(self, rcond: f64) -> Self {
        Self { rcond: Some(rcond), ..self }
    }
}
