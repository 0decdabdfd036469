//! What happens to A on its way into a multiplication.

use gpu_core::{ElementType, Result, require};

use crate::kernels::Type;
use crate::{Format, ScaleRule, TensorScale};

/// What happens to A before it is multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activations {
    /// It is bf16, and is quantised to MXFP4 by this rule (W4A4). The default, with [`ScaleRule::Even`].
    Mxfp4(ScaleRule),
    /// It is bf16, and is used as it is (W4A16).
    Bf16,
    /// It is f16, as C then is, and is used as it is.
    F16,
    /// It is bf16, and each row is quantised to FP8 (E4M3) under one power of two (W4A8). That speeds up products of many
    /// rows by MXFP4 weights on Hopper and on an MI355X; elsewhere the rounded values are multiplied in bf16 or f32.
    Fp8,
    /// It is bf16, and is quantised to NVFP4 under this *input scale*, for NVFP4 weights (W4A4). A measured one is a power
    /// of two for each row. Blackwell multiplies dense layers in FP4; elsewhere the rounded values are multiplied in bf16.
    Nvfp4(TensorScale),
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

    pub(crate) fn a_type(self) -> Type {
        if self == Self::F16 { Type::F16 } else { Type::Bf16 }
    }

    pub(crate) fn rule(self) -> Option<ScaleRule> {
        match self {
            Self::Mxfp4(rule) => Some(rule),
            Self::Bf16 | Self::F16 | Self::Fp8 | Self::Nvfp4(_) => None,
        }
    }

    /// Whether it is quantised to MXFP4.
    pub(crate) fn is_quantized(self) -> bool {
        self.rule().is_some()
    }

    /// Whether a launch of its own rounds it, for the kernels that multiply in bf16 or f32.
    pub(crate) fn is_rounded_apart(self) -> bool {
        matches!(self, Self::Fp8 | Self::Nvfp4(_))
    }

    /// The input scale, if one was given.
    pub(crate) fn given_scale(self) -> Option<f32> {
        if let Self::Nvfp4(scale) = self { scale.value() } else { None }
    }

    /// The bits of what an epilogue multiplies by, beside the tensor scales.
    pub(crate) fn input_scale(self) -> u32 {
        self.given_scale().unwrap_or(1.0).to_bits()
    }

    /// Checks that it goes with such `weights`.
    pub(crate) fn check(self, weights: Format) -> Result<()> {
        let encoding = weights.encoding();
        require!(
            !matches!(self, Self::Nvfp4(_)) || encoding.has_tensor_scales(),
            "NVFP4 activations need NVFP4 weights, but these are {encoding}"
        );
        Ok(())
    }

    /// The rule, as kernels take it.
    pub(crate) fn scale_carry(self) -> u32 {
        self.rule().map_or(0, ScaleRule::carry)
    }

    /// What the tuner's keys call it. The rules all cost the same.
    pub(crate) fn setting(self) -> &'static str {
        match self {
            Self::Mxfp4(_) => "w4a4",
            Self::Bf16 => "w4a16",
            Self::F16 => "w4a16 f16",
            Self::Fp8 => "w4a8",
            Self::Nvfp4(_) => "w4a4 nvfp4",
        }
    }
}
