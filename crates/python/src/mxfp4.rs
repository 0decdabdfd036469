//! The 4-bit codecs and multiplication: calls on NumPy arrays, and plans for a framework's GPU tensors.

use bytemuck::{Pod, cast_slice, cast_vec};
use kernwright::gpu_core::ElementType;
use kernwright::mxfp4::{self, Activations, Element, Format, Matrix, MatrixView, Quantizer, bf16, f16};
use kernwright::{Backend, Device, Result, View};
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;

use crate::error::exception;
use crate::host::{Input, job};
use crate::lend::{Gpu, Plan, Takes, prepare};
use crate::settings::{self, ActivationsName, FormatName};

type Output<'py, T> = Bound<'py, PyArray1<T>>;
/// A matrix's codes, its scales and any tensor scales.
pub(crate) type Parts<'py> = (Input<'py, u8>, Input<'py, u8>, Option<Input<'py, f32>>);
pub(crate) type NewParts<'py> = (Output<'py, u8>, Output<'py, u8>, Output<'py, f32>);

#[pyfunction]
pub(crate) fn quantize<'py>(
    values: Input<'py, u8>,
    shape: [usize; 2],
    dtype: &str,
    quantizer: ActivationsName,
    device: Option<&str>,
) -> PyResult<NewParts<'py>> {
    fn typed<T: Element>(
        device: &Device,
        bytes: &[u8],
        shape: [usize; 2],
        quantizer: Quantizer,
    ) -> Result<Matrix<'static>> {
        device.quantize_to::<T>(if bytes.is_empty() { &[] } else { cast_slice(bytes) }, shape, quantizer)
    }
    let (py, bytes, element) =
        (values.py(), values.as_slice()?, settings::element(dtype).map_err(exception)?);
    let typed = match element {
        ElementType::Bf16 => typed::<bf16>,
        ElementType::F16 => typed::<f16>,
        _ => typed::<f32>,
    };
    let automatic = || Device::for_job((bytes.len() / element.bytes()) as f64);
    Ok(parts(
        py,
        job(py, device, automatic, |device| typed(device, bytes, shape, settings::quantizer(&quantizer)?))?,
    ))
}

/// Gives the values' bits, as unsigned integers.
#[pyfunction]
pub(crate) fn dequantize<'py>(
    parts: Parts<'py>,
    matrix: FormatName,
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
    typed(parts.0.py(), &borrow(settings::format(&matrix), &parts)?, device)
}

#[pyfunction]
pub(crate) fn convert<'py>(given: Parts<'py>, matrix: FormatName, layout: &str) -> PyResult<NewParts<'py>> {
    let (py, from) = (given.0.py(), borrow(settings::format(&matrix), &given)?);
    Ok(parts(
        py,
        job(py, Some("cpu"), Device::best, |_| mxfp4::host::convert(&from, settings::layout(layout)?))?,
    ))
}

/// A and the result are the bits of their values.
#[pyfunction]
pub(crate) fn matmul<'py>(
    a: Input<'py, u16>,
    rows: usize,
    parts: Parts<'py>,
    weights: FormatName,
    activations: ActivationsName,
    reproducible: bool,
    device: Option<&str>,
) -> PyResult<Output<'py, u16>> {
    let (py, a, weights) = (a.py(), a.as_slice()?, borrow(settings::format(&weights), &parts)?);
    let activations = settings::activations(&activations).map_err(exception)?;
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
    (codes, scales, tensor_scales): &'a Parts<'_>,
) -> PyResult<Matrix<'a>> {
    let matrix =
        Matrix::new(format.map_err(exception)?, codes.as_slice()?, scales.as_slice()?).map_err(exception)?;
    match tensor_scales {
        Some(given) => matrix.with_tensor_scales(given.as_slice()?).map_err(exception),
        None => Ok(matrix),
    }
}

pub(crate) fn parts<'py>(py: Python<'py>, matrix: Matrix<'_>) -> NewParts<'py> {
    let tensor_scales = PyArray1::from_slice(py, matrix.tensor_scales());
    let (codes, scales) = matrix.into_parts();
    (codes.into_pyarray(py), scales.into_pyarray(py), tensor_scales)
}

/// The tensors that hold a matrix of `format`.
fn part_count(format: Format) -> usize {
    2 + usize::from(format.encoding().has_tensor_scales())
}

/// The matrix that such `tensors` hold.
fn view<'a, B: Backend>(tensors: &[View<'a, B>]) -> MatrixView<'a, B> {
    MatrixView::new(tensors[0], tensors[1]).with_tensor_scales(tensors.get(2).copied())
}

/// It takes the values, and then the matrix's parts.
#[pyfunction]
pub(crate) fn plan_quantize(
    py: Python<'_>,
    gpu: Gpu,
    shape: [usize; 2],
    dtype: &str,
    quantizer: ActivationsName,
) -> PyResult<Plan> {
    let [rows, columns] = shape;
    prepare!(py, gpu, |backend| {
        let (element, quantizer) = (settings::element(dtype)?, settings::quantizer(&quantizer)?);
        let quantize = mxfp4::Quantize::prepare_to(backend, rows, columns, element, quantizer)?;
        let tensors = 1 + part_count(quantize.format());
        Plan::of_any_length((backend, &gpu), Takes::Packed, tensors, 0, move |stream, tensors, _| {
            quantize.run(stream, rows, tensors[0], view(&tensors[1..]))
        })
    })
}

/// It takes the matrix's parts, and then the values.
#[pyfunction]
pub(crate) fn plan_dequantize(py: Python<'_>, gpu: Gpu, matrix: FormatName, dtype: &str) -> PyResult<Plan> {
    prepare!(py, gpu, |backend| {
        let (format, element) = (settings::format(&matrix)?, settings::element(dtype)?);
        let (rows, parts) = (format.rows(), part_count(format));
        let dequantize =
            mxfp4::Dequantize::prepare_from(backend, format.encoding(), rows, format.columns(), element)?;
        Plan::of_any_length((backend, &gpu), Takes::Packed, parts + 1, 0, move |stream, tensors, _| {
            dequantize.run(stream, rows, view(&tensors[..parts]), tensors[parts])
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

/// Multiplication of so many rows. It takes A, the codes and scales, a bias, any tensor scales, C and scratch. The bias is
/// left out if there is neither.
#[pyfunction]
pub(crate) fn plan_matmul(
    py: Python<'_>,
    gpu: Gpu,
    rows: usize,
    weights: FormatName,
    activations: ActivationsName,
    reproducible: bool,
    has_bias: bool,
) -> PyResult<Plan> {
    prepare!(py, gpu, |backend| {
        let format = settings::format(&weights)?;
        let problem = mxfp4::Problem::new(rows..=rows, format)
            .with_activations(settings::activations(&activations)?)
            .with_bias(has_bias);
        let options = settings::matmul_options(reproducible).with_tuner(gpu.tuner()?);
        let matmul = mxfp4::Matmul::prepare(backend, problem, &options)?;
        let is_scaled = format.encoding().has_tensor_scales();
        let (inputs, room) =
            (3 + usize::from(has_bias || is_scaled) + usize::from(is_scaled), matmul.scratch_bytes());
        Plan::of_any_length(
            (backend, &gpu),
            Takes::Packed,
            inputs + 1,
            room,
            move |stream, tensors, scratch| {
                let weights =
                    MatrixView::new(tensors[1], tensors[2]).with_tensor_scales(is_scaled.then(|| tensors[4]));
                matmul.run_with_bias(
                    stream,
                    rows,
                    tensors[0],
                    (weights, has_bias.then(|| tensors[3])),
                    tensors[inputs],
                    scratch,
                )
            },
        )
    })
}
