//! Writes a result of floating-point values.

use anyhow::Result;
use bytemuck::cast_slice;
use kernwright::gpu_core::ElementType;
use kernwright::mxfp4::Element;
use kernwright_tensor_io::{DataType, Destination, FileFormat, Tensor};

/// A type that a result can have.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Dtype {
    F32,
    Bf16,
    F16,
}

/// Writes `values` as the tensor `name`. npy has no bf16, so there the same values are written as f32.
pub(crate) fn write<T: Element>(
    destination: &Destination,
    name: &str,
    shape: &[usize],
    values: &[T],
) -> Result<()> {
    let infinite = values.iter().filter(|&&value| f32::is_infinite(value.into())).count();
    if infinite > 0 {
        log::warn!("{infinite} values of {name:?} are infinite, or too large for {}", T::TYPE);
    }
    let tensor = match T::TYPE {
        ElementType::Bf16 if destination.format() != FileFormat::Safetensors => {
            let wide: Vec<_> = values.iter().flat_map(|&x| x.into().to_le_bytes()).collect();
            Tensor::new(name, DataType::F32, shape, wide)
        }
        ElementType::Bf16 => Tensor::new(name, DataType::BF16, shape, cast_slice(values)),
        ElementType::F16 => Tensor::new(name, DataType::F16, shape, cast_slice(values)),
        _ => Tensor::new(name, DataType::F32, shape, cast_slice(values)),
    };
    Ok(destination.write(&[tensor?])?)
}
