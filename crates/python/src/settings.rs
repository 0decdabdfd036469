//! Settings as Python spells them.

use kernwright::gpu_core::ElementType;
use kernwright::mxfp4::experts::SwiGlu;
use kernwright::mxfp4::{self, Activations, Encoding, Format, Layout, Quantizer, TensorScale};
use kernwright::{Error, Result};
use pyo3::prelude::*;

use crate::error::exception;

/// `_operation.MatrixFormat`: a matrix's rows and columns, and the names of its layout and its encoding.
pub(crate) type FormatName = (usize, usize, String, String);
/// `_operation.Rounding`: the name of the activations or the encoding, that of the rule, and any tensor scale.
pub(crate) type ActivationsName = (String, String, Option<f32>);

pub(crate) fn named<T: Copy>(kind: &str, name: &str, known: &[(&str, T)]) -> Result<T> {
    known.iter().find(|known| known.0 == name).map(|known| known.1).ok_or_else(|| {
        let names: Vec<_> = known.iter().map(|known| known.0).collect();
        Error::InvalidArgument(format!("{kind} must be one of {}, not `{name}`", names.join(", ")))
    })
}

pub(crate) fn element(name: &str) -> Result<ElementType> {
    let types = [
        ("bfloat16", ElementType::Bf16),
        ("float16", ElementType::F16),
        ("float32", ElementType::F32),
        ("float64", ElementType::F64),
        ("complex64", ElementType::ComplexF32),
        ("complex128", ElementType::ComplexF64),
        ("int32", ElementType::I32),
        ("int64", ElementType::I64),
    ];
    named("dtype", name, &types)
}

pub(crate) fn layout(name: &str) -> Result<Layout> {
    let layouts = [
        ("plain", Layout::Plain),
        ("aiter", Layout::AiterShuffled),
        ("nvidia", Layout::NvidiaTiled),
        ("prepacked", Layout::Prepacked),
    ];
    named("layout", name, &layouts)
}

pub(crate) fn format((rows, columns, name, encoding): &FormatName) -> Result<Format> {
    Format::of(encoding.parse()?, *rows, *columns, layout(name)?)
}

pub(crate) fn activations((name, rule, input_scale): &ActivationsName) -> Result<Activations> {
    named(
        "activations",
        name,
        &[
            ("mxfp4", Activations::Mxfp4(rule.parse()?)),
            ("bf16", Activations::Bf16),
            ("f16", Activations::F16),
            ("fp8", Activations::Fp8),
            ("nvfp4", Activations::Nvfp4(tensor_scale(*input_scale)?)),
        ],
    )
}

fn tensor_scale(given: Option<f32>) -> Result<TensorScale> {
    given.map_or(Ok(TensorScale::MEASURED), TensorScale::given)
}

/// An encoding's name, with the rule or the tensor scale that it takes.
pub(crate) fn quantizer((name, rule, given): &ActivationsName) -> Result<Quantizer> {
    Ok(match name.parse()? {
        Encoding::Nvfp4 => Quantizer::Nvfp4(tensor_scale(*given)?),
        _ => Quantizer::Mxfp4(rule.parse()?),
    })
}

/// Prepacked experts of shape `[E, N, K]`.
pub(crate) fn stack([experts, rows, columns]: [usize; 3], encoding: &str) -> Result<Format> {
    Format::of(encoding.parse()?, rows, columns, Layout::Prepacked)?.with_experts(experts)
}

/// `_operation.ExpertSettings`: the activations, SwiGLU's alpha and limit, and the result's type.
pub(crate) type ExpertsName = (ActivationsName, Option<(f32, f32)>, String);

pub(crate) fn experts(
    (name, swiglu, output): &ExpertsName,
) -> Result<(Activations, Option<SwiGlu>, ElementType)> {
    Ok((activations(name)?, swiglu.map(|(alpha, limit)| SwiGlu { alpha, limit }), element(output)?))
}

pub(crate) fn matmul_options(reproducible: bool) -> mxfp4::Options {
    mxfp4::Options::default().with_reproducible(reproducible)
}

/// The bytes of a matrix's codes, and of its scales.
#[pyfunction]
pub(crate) fn sizes(matrix: FormatName) -> PyResult<(usize, usize)> {
    let format = format(&matrix).map_err(exception)?;
    Ok((format.codes_bytes(), format.scales_bytes()))
}
