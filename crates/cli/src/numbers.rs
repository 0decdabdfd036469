//! The types that the commands for dense matrices work in, and reading tensors as those.

use anyhow::Result;
use bytemuck::allocation::try_zeroed_vec;
use kernwright::dense::{Complex, Field, Real};
use kernwright::gpu_core::{ElementType, Error};
use kernwright_tensor_io::{DataType, Tensor};

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Precision {
    /// The type to work in, or that of each part if an input is complex. The default is f64 for f64, complex128 and
    /// integer inputs, and otherwise f32
    #[arg(long, value_enum)]
    dtype: Option<Dtype>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Dtype {
    F32,
    F64,
}

impl Precision {
    pub(crate) fn of(self, inputs: &[&Tensor<'_>]) -> ElementType {
        let is_wide = |input: &&Tensor<'_>| {
            let part = input.parts().data_type();
            part == DataType::F64 || !part.is_float()
        };
        let is_wide = self.dtype.map_or(inputs.iter().any(is_wide), |dtype| dtype == Dtype::F64);
        match (is_wide, inputs.iter().any(|input| input.data_type().is_complex())) {
            (false, false) => ElementType::F32,
            (true, false) => ElementType::F64,
            (false, true) => ElementType::ComplexF32,
            (true, true) => ElementType::ComplexF64,
        }
    }
}

/// Evaluates `$work` with `$T` as the [`Number`] that [`Precision::of`] has named.
macro_rules! in_type {
    ($element:expr, |$T:ident| $work:expr) => {
        in_type!(@each $element, $T, $work, F64: f64, ComplexF32: kernwright::dense::Complex<f32>, ComplexF64: kernwright::dense::Complex<f64>)
    };
    (@each $element:expr, $T:ident, $work:expr, $($name:ident: $type:ty),+) => {
        match $element {
            $(kernwright::gpu_core::ElementType::$name => {
                type $T = $type;
                $work
            })+
            _ => {
                type $T = f32;
                $work
            }
        }
    };
}
pub(crate) use in_type;

/// A type to work in, as files have it.
pub(crate) trait Number: Field {
    const STORED: DataType;

    /// The values of `tensor`, and whether any was rounded.
    fn read(tensor: &Tensor<'_>) -> Result<(Vec<Self>, bool)>;
}

impl Number for f32 {
    const STORED: DataType = DataType::F32;

    fn read(tensor: &Tensor<'_>) -> Result<(Vec<Self>, bool)> {
        Ok(tensor.to_f32()?)
    }
}

impl Number for f64 {
    const STORED: DataType = DataType::F64;

    fn read(tensor: &Tensor<'_>) -> Result<(Vec<Self>, bool)> {
        Ok(tensor.to_f64()?)
    }
}

impl<T: Number + Real> Number for Complex<T>
where
    Self: Field,
{
    const STORED: DataType =
        if size_of::<T>() == size_of::<f64>() { DataType::COMPLEX128 } else { DataType::COMPLEX64 };

    fn read(tensor: &Tensor<'_>) -> Result<(Vec<Self>, bool)> {
        let ((parts, rounded), count) = (T::read(&tensor.parts())?, tensor.shape().iter().product());
        let mut values: Vec<Self> = try_zeroed_vec(count)
            .map_err(|()| Error::OutOfMemory { bytes: (count * size_of::<Self>()) as u64 })?;
        if tensor.data_type().is_complex() {
            bytemuck::cast_slice_mut(&mut values).copy_from_slice(&parts);
        } else {
            values.iter_mut().zip(parts).for_each(|(value, real)| value.re = real);
        }
        Ok((values, rounded))
    }
}

/// The values of `tensor`, with a warning if any is rounded or not finite.
pub(crate) fn values<T: Number>(tensor: &Tensor<'_>) -> Result<Vec<T>> {
    let (values, rounded) = T::read(tensor)?;
    if rounded {
        log::warn!("{:?} was rounded from {} to {}", tensor.name(), tensor.data_type(), T::ELEMENT);
    }
    if let Some(at) = values.iter().position(|x| !x.widened().is_finite()) {
        log::warn!("entry {at} of {:?} is NaN or Inf, which spoils the result of its matrix", tensor.name());
    }
    Ok(values)
}
