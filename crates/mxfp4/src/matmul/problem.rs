//! What is to be multiplied.

use std::fmt;
use std::ops::RangeInclusive;

use gpu_core::{Capabilities, MatrixUnit, Result, require};

use super::rates::Rates;
use crate::format::addressable;
use crate::{Activations, Encoding, Format, Layout, rounding};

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
    /// Whether a bias `[N]`, of the type of C, is added to each row before it is rounded. Such a problem runs through
    /// [`Matmul::run_with_bias`](crate::Matmul::run_with_bias).
    pub bias: bool,
}

impl Problem {
    /// A W4A4 multiplication for any M in `rows`.
    pub fn new(rows: RangeInclusive<usize>, weights: Format) -> Self {
        Self { rows, weights, activations: Activations::default(), bias: false }
    }

    /// Sets [`activations`](Self::activations).
    #[must_use]
    pub fn with_activations(self, activations: Activations) -> Self {
        Self { activations, ..self }
    }

    /// Sets [`bias`](Self::bias).
    #[must_use]
    pub fn with_bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }

    pub(super) fn check(&self, m: usize) -> Result<()> {
        let (n, k) = (self.weights.rows(), self.weights.columns());
        require!(self.weights.experts() == 1, "a stack of {} needs a grouped multiplication", self.weights);
        require!(addressable(m, n.max(k)), "{m} rows by weights of {n} x {k} are more than can be addressed");
        self.activations.check(self.weights)
    }

    pub(super) fn at(&self, m: usize, caps: &Capabilities) -> Product {
        let Self { weights: given, activations, bias: biased, .. } = *self;
        Product {
            m,
            most_rows: *self.rows.end(),
            weights: given.as_read(),
            given,
            activations,
            biased,
            rates: Rates::of(caps),
        }
    }
}

/// A [`Problem`] at one M, as the families of kernels see it.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub(super) m: usize,
    /// The largest M that the same kernels may have to serve.
    pub(super) most_rows: usize,
    /// As the kernels can read them.
    pub(super) weights: Format,
    /// As the caller has them.
    pub(super) given: Format,
    pub(super) activations: Activations,
    pub(super) biased: bool,
    /// What estimates go by.
    pub(super) rates: Rates,
}

impl Product {
    /// Those of a launch that passes over A.
    pub(super) fn staging_microseconds(&self) -> f64 {
        self.rates.staging_launch
            + self.m as f64 * self.weights.columns() as f64 / self.rates.staged_values_per_us
    }

    /// What rounding and padding A add to a family that multiplies in bf16.
    pub(super) fn rounding_microseconds(&self) -> f64 {
        rounding::launches(self.activations, self.weights) as f64
            * (self.rates.fp8_rounding_launch + self.staging_microseconds())
    }

    /// What a family adds that reads only prepacked weights.
    pub(super) fn prepacking_microseconds(&self) -> f64 {
        match self.weights.layout() {
            Layout::Prepacked => 0.0,
            _ => self.rates.conversion(self.weights.codes_bytes()),
        }
    }

    pub(super) fn is_in_mxfp4(&self) -> bool {
        self.weights.encoding() == Encoding::Mxfp4
    }

    /// Whether both operands are MXFP4, as FP4 tensor cores take them.
    pub(super) fn is_all_mxfp4(&self) -> bool {
        self.is_in_mxfp4() && self.activations.is_quantized()
    }

    /// Whether both are NVFP4, as Blackwell's take them too.
    pub(super) fn is_all_nvfp4(&self) -> bool {
        matches!(self.activations, Activations::Nvfp4(_))
    }

    /// Which of two units it needs to be multiplied in FP4, if it can be.
    pub(super) fn fp4_unit(&self, for_mxfp4: MatrixUnit, for_nvfp4: MatrixUnit) -> Option<MatrixUnit> {
        self.is_all_mxfp4().then_some(for_mxfp4).or(self.is_all_nvfp4().then_some(for_nvfp4))
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.given.fmt(f)
    }
}
