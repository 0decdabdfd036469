//! Settings as Python spells them.

use kernwright::gpu_core::ElementType;
use kernwright::mxfp4::{self, Activations, Format, Layout};
use kernwright::{Error, Result, qr};
use pyo3::prelude::*;

use crate::error::exception;

/// A matrix's rows, its columns and the name of its layout.
pub(crate) type FormatName = (usize, usize, String);

fn named<T: Copy>(kind: &str, name: &str, known: &[(&str, T)]) -> Result<T> {
    known.iter().find(|known| known.0 == name).map(|known| known.1).ok_or_else(|| {
        let names: Vec<_> = known.iter().map(|known| known.0).collect();
        Error::InvalidArgument(format!("{kind} must be one of {}, not `{name}`", names.join(", ")))
    })
}

pub(crate) fn element(name: &str) -> Result<ElementType> {
    let types =
        [("bfloat16", ElementType::Bf16), ("float16", ElementType::F16), ("float32", ElementType::F32)];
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
        ],
    )
}

pub(crate) fn qr_options(accuracy: &str, reproducible: bool) -> Result<qr::Options> {
    Ok(qr::Options::default().with_accuracy(accuracy.parse()?).with_reproducible(reproducible))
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
