//! What is to be factored, and how well.

use std::fmt;
use std::str::FromStr;

use gpu_core::{ElementType, Error, Result, require};
use kernwright_tuning::Tuner;

use crate::{Array, Matrices, Shape, Strides};

/// How close to exact a factorisation must be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Accuracy {
    /// LAPACK's class. With eps = 2^-23 and c = 12 sqrt(min(m, 4096)), each column of R - Q^T A is
    /// within c (eps |a| + 2^-126) in the 2-norm, where a is that column of A, and each column of
    /// Q^T Q - I is within c eps. Matrices of constant columns get 4c. This holds for every finite
    /// input whose R is representable. In f64, eps is 2^-52, and 2^-1022 stands for 2^-126. Where rows
    /// fall in size, each also keeps its own digits, as in LAPACK.
    #[default]
    Full,
    /// About three digits, as GPU MODE's qr_v2 task asks. In matrix 1-norms, R - Q^T A is within
    /// 20 min(m, 4096) eps of A and Q^T Q - I within 100 min(m, 4096) eps; and each column is within
    /// 100 times `Full`'s bound. Only an AMD GPU gains by it, and other devices keep full accuracy. In
    /// place, this is the same as `Full`.
    Fast,
}

impl fmt::Display for Accuracy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Full => "full",
            Self::Fast => "fast",
        })
    }
}

impl FromStr for Accuracy {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        [Self::Full, Self::Fast]
            .into_iter()
            .find(|accuracy| accuracy.to_string() == name)
            .ok_or_else(|| Error::InvalidArgument(format!("accuracy must be full or fast, not `{name}`")))
    }
}

/// The shape of a factorisation and the layout of its matrices. tau is always contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Problem {
    /// The matrices' shape. A prepared factorisation also serves any smaller batch.
    pub shape: Shape,
    /// The layout of A. Strides may be 0 unless it is factored in place.
    pub input: Strides,
    /// The layout of H, or `None` if H replaces A.
    pub output: Option<Strides>,
    /// The type of A, H and tau: f32 or f64.
    pub element: ElementType,
}

impl Problem {
    /// In f32, row-major A to a separate column-major H, as `torch.geqrf` has them.
    pub fn new(shape: impl Into<Shape>) -> Self {
        let shape = shape.into();
        Self {
            shape,
            input: Strides::row_major(shape),
            output: Some(Strides::column_major(shape)),
            element: ElementType::F32,
        }
    }

    /// Sets [`element`](Self::element).
    #[must_use]
    pub fn with_element(self, element: ElementType) -> Self {
        Self { element, ..self }
    }

    /// Sets the layout of A.
    #[must_use]
    pub fn with_input(self, input: Strides) -> Self {
        Self { input, ..self }
    }

    /// Sets the layout of a separate H.
    #[must_use]
    pub fn with_output(self, output: Strides) -> Self {
        Self { output: Some(output), ..self }
    }

    /// Makes H replace A.
    #[must_use]
    pub fn in_place(self) -> Self {
        Self { output: None, ..self }
    }

    /// The layout of H, wherever it goes.
    pub fn h_strides(&self) -> Strides {
        self.output.unwrap_or(self.input)
    }

    /// The accuracy to plan for: in place it is always full.
    pub(crate) fn attainable(&self, accuracy: Accuracy) -> Accuracy {
        if self.output.is_some() { accuracy } else { Accuracy::Full }
    }

    pub(crate) fn with_batch(self, batch: usize) -> Self {
        Self { shape: Shape { batch, ..self.shape }, ..self }
    }

    pub(crate) fn a(&self) -> Array {
        Array::new("a", Matrices { shape: self.shape, strides: self.input }, self.element)
    }

    /// In place, this is A too.
    pub(crate) fn h(&self) -> Array {
        let name = if self.output.is_some() { "h" } else { "a" };
        Array::new(name, Matrices { shape: self.shape, strides: self.h_strides() }, self.element)
    }

    pub(crate) fn tau(&self) -> Array {
        Array::new("tau", [self.shape.batch, 1, self.shape.reflectors()].into(), self.element)
    }

    pub(crate) fn check(&self) -> Result<()> {
        let (shape, h, element) = (self.shape, self.h_strides(), self.element);
        require!(
            matches!(element, ElementType::F32 | ElementType::F64),
            "a problem is in f32 or f64, not {element}; `Routine::geqrf` takes f16 and bf16"
        );
        self.a().check()?;
        self.h().check()?;
        require!(
            shape.is_empty() || h.is_nested(shape),
            "the entries of H would overlap or interleave: {shape} matrices with {h:?}"
        );
        Ok(())
    }
}

/// How to go about a problem.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The error bound to meet.
    pub accuracy: Accuracy,
    /// Ignores the tuning caches and chooses the kernels without regard to the batch size, so that on
    /// one device a matrix gives the same bits in any batch.
    pub reproducible: bool,
    /// Runs the [`Candidate`](crate::Candidate) with this name. Names may change between releases.
    pub candidate: Option<String>,
    /// The tuner to ask, if not [`Tuner::shared`].
    pub tuner: Option<Tuner>,
}

impl Options {
    /// Sets [`tuner`](Self::tuner).
    #[must_use]
    pub fn with_tuner(self, tuner: Tuner) -> Self {
        Self { tuner: Some(tuner), ..self }
    }

    /// Sets [`accuracy`](Self::accuracy).
    #[must_use]
    pub fn with_accuracy(self, accuracy: Accuracy) -> Self {
        Self { accuracy, ..self }
    }

    /// Sets [`reproducible`](Self::reproducible).
    #[must_use]
    pub fn with_reproducible(self, reproducible: bool) -> Self {
        Self { reproducible, ..self }
    }

    /// Sets [`candidate`](Self::candidate).
    #[must_use]
    pub fn with_candidate(self, name: impl ToString) -> Self {
        Self { candidate: Some(name.to_string()), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_output(shape: [usize; 3], [matrix, row, column]: [usize; 3]) -> Result<()> {
        Problem::new(shape).with_output(Strides { matrix, row, column }).check()
    }

    #[test]
    fn an_output_may_be_padded_or_permuted_but_never_overlap() {
        assert!(with_output([2, 3, 4], [100, 5, 1]).is_ok());
        assert!(with_output([2, 3, 4], [1, 2, 6]).is_ok());
        assert!(with_output([1, 3, 1], [0, 1, 0]).is_ok());
        assert!(with_output([2, 3, 4], [11, 4, 1]).is_err());
        assert!(with_output([2, 3, 4], [12, 3, 1]).is_err());
        assert!(with_output([2, 3, 4], [0, 4, 1]).is_err());
    }

    #[test]
    fn sizes_that_overflow_are_errors() {
        assert!(Problem::new([usize::MAX, 2, 2]).check().is_err());
        assert!(Problem::new([1, 1 << 31, usize::MAX]).check().is_err());
        assert!(with_output([2, 2, 2], [usize::MAX, 2, 1]).is_err());
        assert!(Problem::new([0, usize::MAX, usize::MAX]).check().is_ok());
    }
}
