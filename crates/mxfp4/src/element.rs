//! The types that are quantised, and the rules that choose a block's scale.

use std::fmt;
use std::str::FromStr;

use gpu_core::{ElementType, Error};
use half::{bf16, f16};

/// A type that can be quantised and dequantised: `f32`, [`f16`](struct@f16) or [`bf16`].
pub trait Element: bytemuck::Pod + Into<f32> + Send + Sync + sealed::Sealed {
    /// Its name at run time.
    const TYPE: ElementType;

    /// The nearest value, ties to even.
    fn nearest(value: f32) -> Self;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty: $name:ident, $nearest:expr;)+) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const TYPE: ElementType = ElementType::$name;

            fn nearest(value: f32) -> Self {
                $nearest(value)
            }
        }
    )+};
}

elements! {
    f32: F32, std::convert::identity;
    f16: F16, f16::from_f32;
    bf16: Bf16, bf16::from_f32;
}

/// How a block's scale follows from its largest magnitude, f 2^e with 1 <= f < 2.
///
/// The scale is 2^(e - 2), or twice that where a rule says so, kept between bytes 0 and 252. Elements
/// then round to the nearest code, ties to even, and saturate at 6. A block that holds NaN or Inf gets
/// scale byte 255 and zero codes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScaleRule {
    /// Doubles when f >= 1.75, as AMD's aiter and Quark do. It has the least error on normal data.
    #[default]
    Even,
    /// Never doubles, as the OCP specification and torchao's default have it.
    Floor,
    /// Doubles when f > 1.5, so that nothing saturates.
    Rceil,
    /// Doubles when f > 1.
    Ceil,
}

impl ScaleRule {
    /// Every rule.
    pub const ALL: &[Self] = &[Self::Even, Self::Floor, Self::Rceil, Self::Ceil];

    /// Added to the bits of an f32, this carries into the exponent just where the rule doubles.
    pub(crate) fn carry(self) -> u32 {
        match self {
            Self::Even => 0x20_0000,
            Self::Floor => 0,
            Self::Rceil => 0x3f_ffff,
            Self::Ceil => 0x7f_ffff,
        }
    }
}

impl fmt::Display for ScaleRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Even => "even",
            Self::Floor => "floor",
            Self::Rceil => "rceil",
            Self::Ceil => "ceil",
        })
    }
}

impl FromStr for ScaleRule {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().find(|rule| rule.to_string() == name).ok_or_else(|| {
            Error::InvalidArgument(format!("`{name}` is no scale rule; they are even, floor, rceil and ceil"))
        })
    }
}
