//! Where results may go, and how floating-point values are written there.

use std::path::Path;

use anyhow::{Result, bail};
use bytemuck::cast_slice;
use kernwright::gpu_core::ElementType;
use kernwright::mxfp4::Element;
use kernwright_tensor_io::{DataType, Destination, FileFormat, Tensor};

use crate::session::Usage;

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

/// A destination for several tensors, which `what` names, in safetensors or npz.
pub(crate) fn destination_of_several(path: &Path, what: &str) -> Result<Destination> {
    destination_among(&["safetensors", "npz"], path, what)
}

/// The same, where only safetensors will do.
pub(crate) fn safetensors_destination(path: &Path, what: &str) -> Result<Destination> {
    destination_among(&["safetensors"], path, what)
}

fn destination_among(endings: &[&str], path: &Path, what: &str) -> Result<Destination> {
    let own = path.extension().unwrap_or_default();
    if !endings.iter().any(|ending| own.eq_ignore_ascii_case(ending)) {
        let hint = if own.eq_ignore_ascii_case("npy") { "npy holds one array, so " } else { "" };
        bail!(Usage(format!("{hint}for {what} the output's name must end in .{}", endings.join(" or ."))));
    }
    Ok(Destination::new(path)?)
}
