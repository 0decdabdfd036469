//! The MXFP4 codec and multiplication: calls on NumPy arrays, and plans for a framework's GPU tensors.

use bytemuck::{Pod, cast_slice, cast_vec};
use kernwright::gpu_core::ElementType;
use kernwright::mxfp4::{self, Activations, BLOCK, Element, Format, Layout, Matrix, MatrixView, bf16, f16};
use kernwright::{Device, Result};
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;

use crate::error::exception;
use crate::host::{Input, job};
use crate::lend::{Gpu, Plan, Takes, prepare};
use crate::settings::{self, FormatName};

type Output<'py, T> = Bound<'py, PyArray1<T>>;

#[pyfunction]
pub(crate) fn quantize<'py>(
    values: Input<'py, u8>,
    dtype: &str,
    rule: &str,
    device: Option<&str>,
) -> PyResult<(Output<'py, u8>, Output<'py, u8>)> {
    fn typed<T: Element>(device: &Device, bytes: &[u8], rule: &str) -> Result<Matrix<'static>> {
        let values: &[T] = if bytes.is_empty() { &[] } else { cast_slice(bytes) };
        device.quantize(values, [values.len() / BLOCK, BLOCK], rule.parse()?)
    }
    let (py, bytes, element) =
        (values.py(), values.as_slice()?, settings::element(dtype).map_err(exception)?);
    let typed = match element {
        ElementType::Bf16 => typed::<bf16>,
        ElementType::F16 => typed::<f16>,
        _ => typed::<f32>,
    };
    let automatic = || Device::for_job((bytes.len() / element.bytes()) as f64);
    Ok(parts(py, job(py, device, automatic, |device| typed(device, bytes, rule))?))
}

/// Gives the values' bits, as unsigned integers.
#[pyfunction]
pub(crate) fn dequantize<'py>(
    codes: Input<'py, u8>,
    scales: Input<'py, u8>,
    dtype: &str,
    device: Option<&str>,
) -> PyResult<Bound<'py, PyAny>> {
    fn typed<'py, T: Element, Bits: Pod + numpy::Element>(
        py: Python<'py>,
        matrix: &Matrix<'_>,
        device: Option<&str>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let automatic = || Device::for_job(2.0 * matrix.codes().len() as f64);
        let values = job(py, device, automatic, |device| device.dequantize::<T>(matrix))?;
        Ok(cast_vec::<T, Bits>(values).into_pyarray(py).into_any())
    }
    let typed = match settings::element(dtype).map_err(exception)? {
        ElementType::Bf16 => typed::<bf16, u16>,
        ElementType::F16 => typed::<f16, u16>,
        _ => typed::<f32, u32>,
    };
    let format = Format::new(scales.as_slice()?.len(), BLOCK, Layout::Plain);
    typed(codes.py(), &borrow(format, &codes, &scales)?, device)
}

#[pyfunction]
pub(crate) fn convert<'py>(
    codes: Input<'py, u8>,
    scales: Input<'py, u8>,
    matrix: FormatName,
    layout: &str,
) -> PyResult<(Output<'py, u8>, Output<'py, u8>)> {
    let (py, from) = (codes.py(), borrow(settings::format(&matrix), &codes, &scales)?);
    Ok(parts(
        py,
        job(py, Some("cpu"), Device::best, |_| mxfp4::host::convert(&from, settings::layout(layout)?))?,
    ))
}

/// A and the result are the bits of their values. `how` is the activations, the rule, and whether the
/// result is to be reproducible.
#[pyfunction]
pub(crate) fn matmul<'py>(
    a: Input<'py, u16>,
    rows: usize,
    codes: Input<'py, u8>,
    scales: Input<'py, u8>,
    weights: FormatName,
    how: (String, String, bool),
    device: Option<&str>,
) -> PyResult<Output<'py, u16>> {
    let (py, a, weights) = (a.py(), a.as_slice()?, borrow(settings::format(&weights), &codes, &scales)?);
    let (activations, reproducible) = (settings::activations(&how.0, &how.1).map_err(exception)?, how.2);
    let automatic = || if reproducible { Device::best() } else { Device::for_matmul(rows, &weights) };
    let options = settings::matmul_options(reproducible);
    let c = job(py, device, automatic, |device| match activations {
        Activations::F16 => {
            device.matmul::<f16>(cast_slice(a), rows, &weights, activations, &options).map(cast_vec)
        }
        _ => device.matmul::<bf16>(cast_slice(a), rows, &weights, activations, &options).map(cast_vec),
    })?;
    Ok(c.into_pyarray(py))
}

pub(crate) fn borrow<'a>(
    format: Result<Format>,
    codes: &'a Input<'_, u8>,
    scales: &'a Input<'_, u8>,
) -> PyResult<Matrix<'a>> {
    Matrix::new(format.map_err(exception)?, codes.as_slice()?, scales.as_slice()?).map_err(exception)
}

fn parts<'py>(py: Python<'py>, matrix: Matrix<'_>) -> (Output<'py, u8>, Output<'py, u8>) {
    let (codes, scales) = matrix.into_parts();
    (codes.into_pyarray(py), scales.into_pyarray(py))
}

/// Quantisation of so many blocks. It takes the values, codes and scales.
#[pyfunction]
pub(crate) fn plan_quantize(
    py: Python<'_>,
    gpu: Gpu,
    blocks: usize,
    dtype: &str,
    rule: &str,
) -> PyResult<Plan> {
    prepare!(py, gpu, |backend| {
        let quantize =
            mxfp4::Quantize::prepare(backend, blocks, BLOCK, settings::element(dtype)?, rule.parse()?)?;
        Plan::new((backend, &gpu), Takes::Packed, 0, move |stream, [values, codes, scales], _| {
            quantize.run(stream, blocks, values, MatrixView::new(codes, scales))
        })
    })
}

/// Decoding of so many blocks. It takes the codes, scales and values.
#[pyfunction]
pub(crate) fn plan_dequantize(py: Python<'_>, gpu: Gpu, blocks: usize, dtype: &str) -> PyResult<Plan> {
    prepare!(py, gpu, |backend| {
        let dequantize = mxfp4::Dequantize::prepare(backend, blocks, BLOCK, settings::element(dtype)?)?;
        Plan::new((backend, &gpu), Takes::Packed, 0, move |stream, [codes, scales, values], _| {
            dequantize.run(stream, blocks, MatrixView::new(codes, scales), values)
        })
    })
}

/// A change of layout. It takes the codes and scales, and then the new ones.
#[pyfunction]
pub(crate) fn plan_convert(py: Python<'_>, gpu: Gpu, matrix: FormatName, layout: &str) -> PyResult<Plan> {
    prepare!(py, gpu, |backend| {
        let convert =
            mxfp4::Convert::prepare(backend, settings::format(&matrix)?, settings::layout(layout)?)?;
        Plan::new(
            (backend, &gpu),
            Takes::Packed,
            0,
            move |stream, [codes, scales, new_codes, new_scales], _| {
                convert.run(stream, MatrixView::new(codes, scales), MatrixView::new(new_codes, new_scales))
            },
        )
    })
}

/// Multiplication of so many rows, with `how` as for [`matmul`]. It takes A, the codes and scales, the bias if it has
/// one, C and scratch.
#[pyfunction]
pub(crate) fn plan_matmul(
    py: Python<'_>,
    gpu: Gpu,
    rows: usize,
    weights: FormatName,
    how: (String, String, bool),
    has_bias: bool,
) -> PyResult<Plan> {
    let (activations, rule, reproducible) = how;
    prepare!(py, gpu, |backend| {
        let problem = mxfp4::Problem::new(rows..=rows, settings::format(&weights)?)
            .with_activations(settings::activations(&activations, &rule)?)
            .with_bias(has_bias);
        let options = settings::matmul_options(reproducible).with_tuner(gpu.tuner()?);
        let matmul = mxfp4::Matmul::prepare(backend, problem, &options)?;
        let (place, room) = ((backend, &gpu), matmul.scratch_bytes());
        if has_bias {
            Plan::new(place, Takes::Packed, room, move |stream, [a, codes, scales, bias, c], scratch| {
                matmul.run_with_bias(
                    stream,
                    rows,
                    a,
                    (MatrixView::new(codes, scales), Some(bias)),
                    c,
                    scratch,
                )
            })
        } else {
            Plan::new(place, Takes::Packed, room, move |stream, [a, codes, scales, c], scratch| {
                matmul.run(stream, rows, a, MatrixView::new(codes, scales), c, scratch)
            })
        }
    })
}
