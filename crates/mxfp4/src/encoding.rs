//! The ways in which 4-bit codes get their scales.

use std::fmt;
use std::num::NonZero;
use std::str::FromStr;

use gpu_core::{Error, Result, require};

use crate::format::BLOCK;
use crate::{Layout, ScaleRule, nvfp4};

/// How a matrix's E2M1 codes are scaled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Encoding {
    /// A power of two, as an E8M0 byte, for each 32 elements of a row.
    #[default]
    Mxfp4,
    /// An E4M3 byte for each 16 elements of a row, times an f32 *tensor scale*. That is held for each row, so that the
    /// parts of a fused projection and the experts of a stack can each have their own.
    Nvfp4,
}

/// All that planners know of an encoding. Its numbers are in a header for each kernel language.
pub(crate) struct Traits {
    pub(crate) name: &'static str,
    /// The elements that share a scale byte.
    pub(crate) span: usize,
    pub(crate) has_tensor_scales: bool,
    /// The layouts that can hold it.
    pub(crate) layouts: &'static [Layout],
    /// Whether the kernels that multiply can read all of those, and not only the prepacked one.
    pub(crate) is_read_in_any_layout: bool,
    /// The scale bytes of 1/2, 1 and 2.
    pub(crate) near_one: [u8; 3],
    /// The instructions that widen a step, over MXFP4's. They are counted, not fitted.
    pub(crate) widening: f64,
    /// The same where each lane takes a part of every block, and so needs every scale.
    pub(crate) direct_widening: f64,
}

const MXFP4: Traits = Traits {
    name: "MXFP4",
    span: 32,
    has_tensor_scales: false,
    layouts: Layout::ALL,
    is_read_in_any_layout: true,
    near_one: [126, 127, 128],
    widening: 1.0,
    direct_widening: 1.0,
};

const NVFP4: Traits = Traits {
    name: "NVFP4",
    span: 16,
    has_tensor_scales: true,
    layouts: &[Layout::Plain, Layout::NvidiaTiled, Layout::Prepacked],
    is_read_in_any_layout: false,
    near_one: [0x30, 0x38, 0x40],
    widening: 1.06,
    direct_widening: 1.2,
};

impl Encoding {
    /// Every encoding.
    pub const ALL: &[Self] = &[Self::Mxfp4, Self::Nvfp4];

    pub(crate) fn traits(self) -> &'static Traits {
        match self {
            Self::Mxfp4 => &MXFP4,
            Self::Nvfp4 => &NVFP4,
        }
    }

    /// The elements of a row that share a scale byte. K must be a multiple of it.
    pub fn span(self) -> usize {
        self.traits().span
    }

    /// Whether each row also has a tensor scale.
    pub fn has_tensor_scales(self) -> bool {
        self.traits().has_tensor_scales
    }

    /// The size of a span's codes.
    pub(crate) fn span_bytes(self) -> usize {
        self.span() / 2
    }

    /// The spans, and so the scale bytes, of a block.
    pub(crate) fn block_spans(self) -> usize {
        BLOCK / self.span()
    }

    /// What it adds to the settings in the tuner's keys.
    pub(crate) fn setting(self) -> String {
        if self == Self::default() { String::new() } else { format!(", {self}") }
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.traits().name)
    }
}

impl FromStr for Encoding {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.iter().copied().find(|known| known.traits().name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            Error::InvalidArgument(format!("`{name}` is no 4-bit format; they are mxfp4 and nvfp4"))
        })
    }
}

/// An encoding, and how its scales are chosen. An [`Encoding`] converts to its usual one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Quantizer {
    /// By that rule.
    Mxfp4(ScaleRule),
    /// As NVIDIA's ModelOpt does, under that tensor scale.
    Nvfp4(TensorScale),
}

impl Quantizer {
    /// What it makes.
    pub fn encoding(self) -> Encoding {
        match self {
            Self::Mxfp4(_) => Encoding::Mxfp4,
            Self::Nvfp4(_) => Encoding::Nvfp4,
        }
    }

    /// The tensor scale, if there is one and it was given.
    pub(crate) fn tensor_scale(self) -> Option<f32> {
        if let Self::Nvfp4(scale) = self { scale.value() } else { None }
    }

    /// The same with nothing left to measure, so that the parts of `values` can go through it one by one.
    pub(crate) fn measured_on<T: crate::Element>(self, values: &[T]) -> Self {
        match self {
            Self::Nvfp4(TensorScale::MEASURED) => Self::Nvfp4(TensorScale::of(values)),
            other => other,
        }
    }
}

impl From<Encoding> for Quantizer {
    fn from(encoding: Encoding) -> Self {
        match encoding {
            Encoding::Mxfp4 => Self::Mxfp4(ScaleRule::default()),
            Encoding::Nvfp4 => Self::Nvfp4(TensorScale::MEASURED),
        }
    }
}

impl From<ScaleRule> for Quantizer {
    fn from(rule: ScaleRule) -> Self {
        Self::Mxfp4(rule)
    }
}

/// The f32 scale under which values are quantised to NVFP4: a given one, or else one that is measured on them.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TensorScale(Option<NonZero<u32>>);

impl TensorScale {
    /// It follows from the values' largest magnitude.
    pub const MEASURED: Self = Self(None);

    /// Checks that `scale` is from 2^-117 to the one that `f32::MAX` would get.
    pub fn given(scale: f32) -> Result<Self> {
        let range = nvfp4::tensor_scale_for(0.0)..=nvfp4::tensor_scale_for(f32::MAX);
        require!(range.contains(&scale), "a tensor scale must be within {range:?}, but it is {scale:?}");
        Ok(Self(NonZero::new(scale.to_bits())))
    }

    /// What would be measured on `values`, as a given scale. The largest of several parts' is that of the whole.
    pub fn of<T: crate::Element>(values: &[T]) -> Self {
        Self(NonZero::new(nvfp4::tensor_scale_for(nvfp4::peak(values)).to_bits()))
    }

    /// The number, if it was given.
    pub fn value(self) -> Option<f32> {
        self.0.map(|bits| f32::from_bits(bits.get()))
    }

    /// As kernels take it: the number's bits, or 0.
    pub(crate) fn bits(self) -> u32 {
        self.0.map_or(0, NonZero::get)
    }
}

impl fmt::Debug for TensorScale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value() {
            Some(scale) => scale.fmt(f),
            None => f.write_str("measured"),
        }
    }
}
