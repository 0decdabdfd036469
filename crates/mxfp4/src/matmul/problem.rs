//! What is to be multiplied, and how to go about it.

use std::ops::RangeInclusive;

use gpu_core::{ElementType, Result, require};
use kernwright_tuning::Tuner;

use crate::format::addressable;
use crate::{Format, ScaleRule};

/// What happens to A before it is multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activations {
    /// It is bf16, and is quantised to MXFP4 by this rule (W4A4). The default, with [`ScaleRule::Even`].
    Mxfp4(ScaleRule),
    /// It is bf16, and is used as it is (W4A16).
    Bf16,
    /// It is f16, as C then is, and is used as it is. On tensor cores a row costs as much as two of bf16.
    F16,
}

impl Default for Activations {
    fn default() -> Self {
        Self::Mxfp4(ScaleRule::default())
    }
}

impl Activations {
    /// The type of A and of C.
    pub fn element(self) -> ElementType {
        if self == Self::F16 { ElementType::F16 } else { ElementType::Bf16 }
    }

    /// The bf16 rows that hold a row of A.
    pub(super) fn parts(self) -> usize {
        if self == Self::F16 { 2 } else { 1 }
    }

    /// What is left to do for a kernel that finds A already quantised.
    pub(super) fn once_staged(self) -> Self {
        if self == Self::F16 { self } else { Self::Bf16 }
    }

    pub(crate) fn bias(self) -> usize {
        self.rule().map_or(0, |rule| rule.bias() as usize)
    }

    pub(crate) fn rule(self) -> Option<ScaleRule> {
        match self {
            Self::Mxfp4(rule) => Some(rule),
            Self::Bf16 | Self::F16 => None,
        }
    }
}

/// A multiplication of row-major A `[M, K]` by the transpose of weights `[N, K]`, giving row-major C `[M, N]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Problem {
    /// The values of M to prepare for.
    pub rows: RangeInclusive<usize>,
    /// The weights' shape and layout.
    pub weights: Format,
    /// What happens to A.
    pub activations: Activations,
}

impl Problem {
    /// A W4A4 multiplication for any M in `rows`.
    pub fn new(rows: RangeInclusive<usize>, weights: Format) -> Self {
        Self { rows, weights, activations: Activations::default() }
    }

    /// Sets [`activations`](Self::activations).
    #[must_use]
    pub fn with_activations(self, activations: Activations) -> Self {
        Self { activations, ..self }
    }

    pub(super) fn check(&self, m: usize) -> Result<()> {
        let (n, k) = (self.weights.rows(), self.weights.columns());
        require!(self.weights.experts() == 1, "a stack of {} needs a grouped multiplication", self.weights);
        require!(addressable(m, n.max(k)), "{m} rows by weights of {n} x {k} are more than can be addressed");
        Ok(())
    }
}

/// Choices that do not change what is computed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Ignores the tuning caches and chooses the kernels without regard to M, so that on one device a
    /// row of A gives the same bits whatever rows come with it.
    pub reproducible: bool,
    /// Runs the [`Candidate`](crate::Candidate) with this name at every M. Names may change between releases.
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
