//! The types that can be factored.

use gpu_core::ElementType;
use half::{bf16, f16};
use num_complex::Complex;

/// A type of input: a [`Scalar`], or a [`Complex`] of `f32` or `f64`.
pub trait Element: bytemuck::Pod + Send + Sync + sealed::Sealed {
    /// The type that it is factored in, and that results have.
    type Worked: Field;
    /// Its name at run time.
    const ELEMENT: ElementType;
    /// 1.
    const ONE: Self;

    /// Its value, exactly.
    fn widened(self) -> Complex<f64>;
}

/// A type that work is done in: `f32`, `f64`, or a [`Complex`] of either.
pub trait Field: Element<Worked = Self> {
    /// The nearest value. A real type takes the real part.
    fn rounded(value: Complex<f64>) -> Self;
}

/// A real type of input: `f32`, `f64`, [`f16`](struct@f16) or [`bf16`].
pub trait Scalar: Element<Worked = <Self as Scalar>::Real> + Into<f64> {
    /// The type that it is factored in, and that results have.
    type Real: Real;
    /// Its name at run time.
    const TYPE: ElementType;
}

/// `f32` or `f64`.
pub trait Real: Scalar<Real = Self> + Field {
    /// The nearest value, ties to even.
    fn nearest(value: f64) -> Self {
        Self::rounded(value.into())
    }
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! scalars {
    ($($type:ty: $name:ident, $real:ty, $one:expr;)+) => {$(
        impl sealed::Sealed for $type {}

        impl Element for $type {
            type Worked = $real;
            const ELEMENT: ElementType = ElementType::$name;
            const ONE: Self = $one;

            #[inline]
            fn widened(self) -> Complex<f64> {
                Complex::new(self.into(), 0.0)
            }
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

macro_rules! fields {
    ($($real:ty: $complex_name:ident;)+) => {$(
        impl Real for $real {}

        impl Field for $real {
            #[inline]
            fn rounded(value: Complex<f64>) -> Self {
                value.re as $real
            }
        }

        impl sealed::Sealed for Complex<$real> {}

        impl Element for Complex<$real> {
            type Worked = Self;
            const ELEMENT: ElementType = ElementType::$complex_name;
            const ONE: Self = Self::new(1.0, 0.0);

            #[inline]
            fn widened(self) -> Complex<f64> {
                Complex::new(self.re.into(), self.im.into())
            }
        }

        impl Field for Complex<$real> {
            #[inline]
            fn rounded(value: Complex<f64>) -> Self {
                Self::new(value.re as $real, value.im as $real)
            }
        }
    )+};
}

fields! {
    f32: ComplexF32;
    f64: ComplexF64;
}
