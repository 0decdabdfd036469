//! The types that can be factored.

use gpu_core::ElementType;
use half::{bf16, f16};

/// A type of entry, which need not be a real number.
pub trait Element: bytemuck::Pod + Send + Sync + sealed::Sealed {
    /// 1.
    const ONE: Self;
}

/// A real type of input: `f32`, `f64`, [`f16`](struct@f16) or [`bf16`].
pub trait Scalar: Element + Into<f64> {
    /// The type that it is factored in, and that results have.
    type Real: Real;
    /// Its name at run time.
    const TYPE: ElementType;
}

/// `f32` or `f64`.
pub trait Real: Scalar<Real = Self> {
    /// The nearest value, ties to even.
    fn nearest(value: f64) -> Self;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! scalars {
    ($($type:ty: $name:ident, $real:ty, $one:expr;)+) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const ONE: Self = $one;
        }

        impl Scalar for $type {
            type Real = $real;
            const TYPE: ElementType = ElementType::$name;
        }
    )+};
}

scalars! {
    f32: F32, f32, 1.0;
    f64: F64, f64, 1.0;
    f16: F16, f32, f16::ONE;
    bf16: Bf16, f32, bf16::ONE;
}

impl Real for f32 {
    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    fn nearest(value: f64) -> Self {
        value
    }
}
