//! What happens to an expert's sums, and an expert's weights on the host.

use gpu_core::{ElementType, Result, require};

use crate::Format;
use crate::kernels::Type;

/// The most experts in one stack of weights.
pub const MOST_EXPERTS: usize = 1024;

/// gpt-oss's activation. Even columns are gates g and odd ones linear parts l. With u = min(g, limit), a pair
/// gives u sigmoid(alpha u) (clamp(l, -limit, limit) + 1).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SwiGlu {
    /// The sigmoid's slope.
    pub alpha: f32,
    /// Where the inputs are clamped.
    pub limit: f32,
}

/// gpt-oss's values, 1.702 and 7.
impl Default for SwiGlu {
    fn default() -> Self {
        Self { alpha: 1.702, limit: 7.0 }
    }
}

/// What happens to a product's f32 sums before they are stored, in this order.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Epilogue {
    /// The type of a bias `[experts, N]`, if one is added: bf16, f16 or f32.
    pub bias: Option<ElementType>,
    /// An activation, which leaves N / 2 columns.
    pub swiglu: Option<SwiGlu>,
    /// The type of the result: bf16, f16 or f32.
    pub output: ElementType,
}

impl Epilogue {
    /// Only a rounding to `output`.
    pub fn new(output: ElementType) -> Self {
        Self { bias: None, swiglu: None, output }
    }

    /// Sets [`bias`](Self::bias).
    #[must_use]
    pub fn with_bias(self, bias: impl Into<Option<ElementType>>) -> Self {
        Self { bias: bias.into(), ..self }
    }

    /// Sets [`swiglu`](Self::swiglu).
    #[must_use]
    pub fn with_swiglu(self, swiglu: impl Into<Option<SwiGlu>>) -> Self {
        Self { swiglu: swiglu.into(), ..self }
    }

    /// The columns of the result with such `weights`.
    pub fn columns(&self, weights: Format) -> usize {
        weights.rows() / if self.swiglu.is_some() { 2 } else { 1 }
    }

    pub(super) fn check(&self, weights: Format) -> Result<()> {
        self.bias.into_iter().chain([self.output]).try_for_each(|element| Type::of(element).map(drop))?;
        require!(
            (1..=MOST_EXPERTS).contains(&weights.experts()),
            "there must be 1 to {MOST_EXPERTS} experts, not {}",
            weights.experts()
        );
        if let Some(SwiGlu { alpha, limit }) = self.swiglu {
            require!(
                weights.rows().is_multiple_of(2),
                "SwiGLU pairs the rows of the weights, but there are {}",
                weights.rows()
            );
            require!(
                alpha.is_finite() && limit >= 0.0,
                "SwiGLU needs a finite alpha and a limit that is not negative"
            );
        }
        Ok(())
    }
}

/// An expert's multiplier on the host: a stack of weights, with its bias `[experts, N]` if it has one.
#[derive(Clone, Copy, Debug)]
pub struct Projection<'a> {
    /// The weights.
    pub weights: &'a crate::Matrix<'a>,
    /// The bias.
    pub bias: Option<&'a [f32]>,
}

impl Projection<'_> {
    pub(super) fn epilogue(&self, output: ElementType) -> Result<Epilogue> {
        let format = self.weights.format();
        self.bias
            .iter()
            .try_for_each(|bias| crate::host::check_values(bias, format.experts(), format.rows()))?;
        Ok(Epilogue::new(output).with_bias(self.bias.map(|_| ElementType::F32)))
    }
}
