//! Settings as Python spells them.

use kernwright::gpu_core::ElementType;
use kernwright::mxfp4::experts::SwiGlu;
use kernwright::mxfp4::{self, Activations, Format, Layout};
use kernwright::{Error, Result};
use pyo3::prelude::*;

use crate::error::exception;

/// A matrix's rows, its columns and the name of its layout.
pub(crate) type FormatName = (usize, usize, String);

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

pub(crate) fn format((rows, columns, name): &FormatName) -> Result<Format> {
    Format::new(*rows, *columns, layout(name)?)
}

pub(crate) fn activations(name: &str, rule: &str) -> Result<Activations> {
    named(
        "activations",
        name,
        &[
            ("mxfp4", Activations::Mxfp4(rule.parse()?)),
            ("bf16", Activations::Bf16),
            ("f16", Activations::F16),
            ("fp8", Activations::Fp8),
        ],
    )
}

/// Prepacked experts of shape `[E, N, K]`.
pub(crate) fn stack([experts, rows, columns]: [usize; 3]) -> Result<Format> {
    Format::new(rows, columns, Layout::Prepacked)?.with_experts(experts)
}

/// For a mixture of experts: the activations, the rule, SwiGLU's alpha and limit, and the result's type.
pub(crate) type ExpertsName = (String, String, Option<(f32, f32)>, String);

pub(crate) fn experts(
    (name, rule, swiglu, output): &ExpertsName,
) -> Result<(Activations, Option<SwiGlu>, ElementType)> {
    Ok((activations(name, rule)?, swiglu.map(|(alpha, limit)| SwiGlu { alpha, limit }), element(output)?))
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
