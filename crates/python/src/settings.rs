//! Settings as Python spells them.

use kernwright::gpu_core::ElementType;
use kernwright::mxfp4::experts::SwiGlu;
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
    let types = [
        ("bfloat16", ElementType::Bf16),
        ("float16", ElementType::F16),
        ("float32", ElementType::F32),
        ("float64", ElementType::F64),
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

pub(crate) fn qr_options(accuracy: &str, reproducible: bool) -> Result<qr::Options> {
    Ok(qr::Options::default().with_accuracy(accuracy.parse()?).with_reproducible(reproducible))
}

/// A routine as `_routines.py` describes it: its name, the type, shapes and strides of its inputs, and its settings.
pub(crate) type RoutineName = (String, String, Vec<([usize; 3], [usize; 3])>, Vec<f64>);

pub(crate) fn routine((name, dtype, inputs, settings): &RoutineName) -> Result<qr::Routine> {
    use qr::{Mode, Product, Routine};
    let matrices = |&(shape, [matrix, row, column]): &([usize; 3], [usize; 3])| qr::Matrices {
        shape: shape.into(),
        strides: qr::Strides { matrix, row, column },
    };
    let routine = match (&**name, &inputs.iter().map(matrices).collect::<Vec<_>>()[..], &settings[..]) {
        ("geqrf", &[a], []) => Routine::geqrf(a),
        ("qr", &[a], &[mode @ 0.0..=2.0, nonnegative]) => {
            let mode = [Mode::Reduced, Mode::Complete, Mode::R][mode as usize];
            Routine::qr(a, if nonnegative != 0.0 { mode.nonnegative() } else { mode.into() })
        }
        ("orgqr", &[h, tau], []) => Routine::orgqr(h, tau.shape.columns, h.shape.reflectors()),
        ("ormqr", &[h, tau, c], &[left, transpose]) => {
            let products =
                if left != 0.0 { [Product::QC, Product::QtC] } else { [Product::CQ, Product::CQt] };
            Routine::ormqr(h, tau.shape.columns, c, products[usize::from(transpose != 0.0)])
        }
        ("lstsq", &[a, b], &[ridge, ref rcond @ ..]) => Routine::lstsq(
            a,
            b,
            rcond.iter().fold(qr::Fit::default().with_ridge(ridge), |fit, &rcond| fit.with_rcond(rcond)),
        ),
        _ => return Err(Error::InvalidArgument(format!("there is no routine `{name}` with such operands"))),
    };
    Ok(routine.with_element(element(dtype)?))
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
