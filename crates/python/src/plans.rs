//! Prepares each operation for a framework's GPU tensors.
//!
//! `device` is a backend and the framework's number for a device of it. `how` is whether the result is to be
//! reproducible, and whether the caller is capturing a graph.

use kernwright::mxfp4::experts::{Epilogue, Grouped, GroupedProblem, Layer, LayerProblem, Routed};
use kernwright::mxfp4::{self, BLOCK, MatrixView};
use kernwright::qr::{self, Strides};
use kernwright::tuning::{Mode, Tuner};
use kernwright::{Device, Error};
use pyo3::prelude::*;

use crate::error::detached;
use crate::host::open_once;
use crate::lend::{Plan, Takes};
use crate::settings::{self, ExpertsName, FormatName, RoutineName};

type DeviceName = (String, usize);

/// Evaluates `$plan` without the GIL, with `$gpu` as the backend of `$device` and its number.
macro_rules! prepare {
    ($py:expr, $device:expr, |$gpu:ident| $plan:expr) => {
        detached($py, || match &open_once($device.0.parse()?, $device.1)? {
            Device::Cuda(backend) => {
                let $gpu = (backend, $device.1);
                Ok($plan)
            }
            #[cfg(feature = "hip")]
            Device::Hip(backend) => {
                let $gpu = (backend, $device.1);
                Ok($plan)
            }
            other => Err(Error::InvalidArgument(format!("{other} cannot share a framework's memory"))),
        })
    };
}

/// Measuring waits for the device, which would break a capture.
fn tuner(capturing: bool) -> kernwright::Result<Tuner> {
    let tuner = Tuner::shared()?;
    Ok(if capturing && tuner.mode() == Mode::Tune { tuner.with_mode(Mode::Frozen) } else { tuner })
}

/// QR of strided A into column-major H. It takes A, H, tau and scratch.
#[pyfunction]
pub(crate) fn plan_geqrf(
    py: Python<'_>,
    device: DeviceName,
    shape: [usize; 3],
    strides: [usize; 3],
    accuracy: &str,
    how: (bool, bool),
) -> PyResult<Plan> {
    let [matrix, row, column] = strides;
    let problem = qr::Problem::new(shape).with_input(Strides { matrix, row, column });
    prepare!(py, device, |gpu| {
        let options = settings::qr_options(accuracy, how.0)?.with_tuner(tuner(how.1)?);
        let qr = qr::Geqrf::prepare(gpu.0, problem, &options)?;
        Plan::new(gpu, Takes::Strides, qr.scratch_bytes(), move |stream, [a, h, tau, scratch]| {
            qr.run(stream, a, h, tau, scratch)
        })
    })
}

/// Any routine, with column-major results. It takes three inputs, three outputs and scratch, of which it may need fewer.
#[pyfunction]
pub(crate) fn plan_routine(
    py: Python<'_>,
    device: DeviceName,
    name: RoutineName,
    accuracy: &str,
    how: (bool, bool),
) -> PyResult<Plan> {
    prepare!(py, device, |gpu| {
        let (routine, options) =
            (settings::routine(&name)?.column_major(), settings::qr_options(accuracy, how.0)?);
        let (inputs, outputs) = (routine.inputs().len(), routine.outputs().len());
        let prepared = qr::Prepared::new(gpu.0, routine, &options.with_tuner(tuner(how.1)?))?;
        Plan::new(gpu, Takes::Strides, prepared.scratch_bytes(), move |stream, views: [_; 7]| {
            prepared.run(stream, &views[..inputs], &views[3..][..outputs], views[6])
        })
    })
}

/// Quantisation of so many blocks. It takes the values, codes and scales.
#[pyfunction]
pub(crate) fn plan_quantize(
    py: Python<'_>,
    device: DeviceName,
    blocks: usize,
    dtype: &str,
    rule: &str,
) -> PyResult<Plan> {
    prepare!(py, device, |gpu| {
        let quantize =
            mxfp4::Quantize::prepare(gpu.0, blocks, BLOCK, settings::element(dtype)?, rule.parse()?)?;
        Plan::new(gpu, Takes::Packed, 0, move |stream, [values, codes, scales]| {
            quantize.run(stream, blocks, values, MatrixView::new(codes, scales))
        })
    })
}

/// Decoding of so many blocks. It takes the codes, scales and values.
#[pyfunction]
pub(crate) fn plan_dequantize(
    py: Python<'_>,
    device: DeviceName,
    blocks: usize,
    dtype: &str,
) -> PyResult<Plan> {
    prepare!(py, device, |gpu| {
        let dequantize = mxfp4::Dequantize::prepare(gpu.0, blocks, BLOCK, settings::element(dtype)?)?;
        Plan::new(gpu, Takes::Packed, 0, move |stream, [codes, scales, values]| {
            dequantize.run(stream, blocks, MatrixView::new(codes, scales), values)
        })
    })
}

/// A change of layout. It takes the codes and scales, and then the new ones.
#[pyfunction]
pub(crate) fn plan_convert(
    py: Python<'_>,
    device: DeviceName,
    matrix: FormatName,
    layout: &str,
) -> PyResult<Plan> {
    prepare!(py, device, |gpu| {
        let convert = mxfp4::Convert::prepare(gpu.0, settings::format(&matrix)?, settings::layout(layout)?)?;
        Plan::new(gpu, Takes::Packed, 0, move |stream, [codes, scales, new_codes, new_scales]| {
            convert.run(stream, MatrixView::new(codes, scales), MatrixView::new(new_codes, new_scales))
        })
    })
}

/// Multiplication of so many rows. It takes A, the codes and scales, C and scratch.
#[pyfunction]
pub(crate) fn plan_matmul(
    py: Python<'_>,
    device: DeviceName,
    rows: usize,
    weights: FormatName,
    activations: &str,
    rule: &str,
    how: (bool, bool),
) -> PyResult<Plan> {
    prepare!(py, device, |gpu| {
        let problem = mxfp4::Problem::new(rows..=rows, settings::format(&weights)?)
            .with_activations(settings::activations(activations, rule)?);
        let options = settings::matmul_options(how.0).with_tuner(tuner(how.1)?);
        let matmul = mxfp4::Matmul::prepare(gpu.0, problem, &options)?;
        Plan::new(
            gpu,
            Takes::Packed,
            matmul.scratch_bytes(),
            move |stream, [a, codes, scales, c, scratch]| {
                matmul.run(stream, rows, a, MatrixView::new(codes, scales), c, scratch)
            },
        )
    })
}

/// The shape of prepacked experts, and the type of their bias.
type StackName = ([usize; 3], Option<String>);

/// A grouped multiplication of so many rows. It takes A, the counts, the codes, scales and bias, C and scratch.
#[pyfunction]
pub(crate) fn plan_grouped(
    py: Python<'_>,
    device: DeviceName,
    rows: usize,
    counts: Option<&str>,
    stack: StackName,
    how: ExpertsName,
) -> PyResult<Plan> {
    let (shape, bias) = stack;
    prepare!(py, device, |gpu| {
        let ((activations, swiglu, output), is_counted) = (settings::experts(&how)?, counts.is_some());
        let bias = bias.as_deref().map(settings::element).transpose()?;
        let mut problem = GroupedProblem::new(rows, settings::stack(shape)?)
            .with_activations(activations)
            .with_epilogue(Epilogue::new(output).with_bias(bias).with_swiglu(swiglu));
        problem.counts = counts.map_or(Ok(problem.counts), settings::element)?;
        let grouped = Grouped::prepare(gpu.0, problem)?;
        Plan::new(
            gpu,
            Takes::Packed,
            grouped.scratch_bytes(),
            move |stream, [a, counts, codes, scales, added, c, scratch]| {
                let weights = (MatrixView::new(codes, scales), bias.map(|_| added));
                grouped.run(stream, rows, (a, is_counted.then_some(counts)), weights, c, scratch)
            },
        )
    })
}

/// A layer of experts. It takes x, the ids and gates, the codes, scales and bias of up and of down, y and scratch.
#[pyfunction]
pub(crate) fn plan_layer(
    py: Python<'_>,
    device: DeviceName,
    routing: (usize, usize, String, String),
    stacks: [StackName; 2],
    how: ExpertsName,
) -> PyResult<Plan> {
    let ((tokens, top_k, ids, gates), [up, down]) = (routing, stacks);
    prepare!(py, device, |gpu| {
        let mut problem = LayerProblem::new(tokens, top_k, settings::stack(up.0)?, settings::stack(down.0)?);
        let (activations, swiglu, output) = settings::experts(&how)?;
        let bias = |stack: &StackName| stack.1.as_deref().map(settings::element).transpose();
        (problem.activations, problem.swiglu, problem.output) =
            (activations, swiglu.unwrap_or_default(), output);
        (problem.ids, problem.gates) = (settings::element(&ids)?, settings::element(&gates)?);
        problem.biases = [bias(&up)?, bias(&down)?];
        let layer = Layer::prepare(gpu.0, problem)?;
        Plan::new(gpu, Takes::Packed, layer.scratch_bytes(), move |stream, views: [_; 11]| {
            let [x, ids, gates, stacks @ .., y, scratch] = views;
            let weights = [0, 1].map(|which| {
                let parts = &stacks[3 * which..];
                (MatrixView::new(parts[0], parts[1]), problem.biases[which].map(|_| parts[2]))
            });
            layer.run(stream, tokens, Routed { x, ids, gates }, weights, y, scratch)
        })
    })
}
