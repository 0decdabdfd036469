//! The operations on NumPy arrays, which arrive flat and contiguous.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytemuck::{Pod, cast_slice, cast_vec};
use kernwright::gpu_core::ElementType;
use kernwright::mxfp4::{self, Activations, BLOCK, Element, Format, Layout, Matrix, bf16, f16};
use kernwright::qr::{Options, Routine, Scalar};
use kernwright::{BackendChoice, Device, Error, Result};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::{detached, exception};
use crate::settings::{self, FormatName, RoutineName};

pub(crate) type Input<'py, T> = PyReadonlyArray1<'py, T>;
type Output<'py, T> = Bound<'py, PyArray1<T>>;

/// Whether this process is a fork of the one that first ran a job. Drivers do not survive that.
fn is_forked() -> bool {
    static FIRST: OnceLock<u32> = OnceLock::new();
    *FIRST.get_or_init(std::process::id) != std::process::id()
}

/// This process's threads. Rayon's global ones would be missing after a fork, and a job would hang.
fn threads() -> Result<Arc<ThreadPool>> {
    static POOLS: Mutex<Vec<(u32, Arc<ThreadPool>)>> = Mutex::new(Vec::new());
    let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, pool)) = pools.last().filter(|(process, _)| *process == std::process::id()) {
        return Ok(pool.clone());
    }
    let pool = ThreadPoolBuilder::new()
        .build()
        .map_err(|error| Error::NoDevice { backend: "cpu", reason: error.to_string() })?;
    let pool = Arc::new(pool);
    pools.push((std::process::id(), pool.clone()));
    Ok(pool)
}

/// The device called `name`, such as `wgpu` or `cuda:1`, or else the one that `automatic` chooses.
fn open(name: Option<&str>, automatic: impl FnOnce() -> Device) -> Result<Device> {
    let forked = is_forked();
    let Some(name) = name else { return Ok(if forked { Device::Host } else { automatic() }) };
    let (backend, index) = name.split_once(':').unwrap_or((name, "0"));
    let backend: BackendChoice = backend.parse()?;
    let index = index
        .parse()
        .map_err(|_| Error::InvalidArgument(format!("`{name}` is no device; write it like cuda:1")))?;
    match backend {
        BackendChoice::Cpu => Device::open(backend, index),
        _ if forked => Err(Error::Unsupported(format!(
            "{name} cannot be used in a forked process; use multiprocessing's `spawn` method"
        ))),
        _ => open_once(backend, index),
    }
}

/// Each device is opened once and never closed: graphs that a caller captured refer to its kernels.
pub(crate) fn open_once(backend: BackendChoice, index: usize) -> Result<Device> {
    static OPEN: OnceLock<Mutex<HashMap<(BackendChoice, usize), Device>>> = OnceLock::new();
    let mut open = OPEN.get_or_init(Mutex::default).lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(device) = open.get(&(backend, index)) {
        return Ok(device.clone());
    }
    Ok(open.entry((backend, index)).or_insert(Device::open(backend, index)?).clone())
}

/// Runs `work` without the GIL, on the device that [`open`] gives.
pub(crate) fn job<T: Send>(
    py: Python<'_>,
    name: Option<&str>,
    automatic: impl FnOnce() -> Device + Send,
    work: impl FnOnce(&Device) -> Result<T> + Send,
) -> PyResult<T> {
    detached(py, || {
        let device = open(name, automatic)?;
        threads()?.install(|| work(&device))
    })
}

/// The description of a device, by default the best.
#[pyfunction]
pub(crate) fn device(py: Python<'_>, name: Option<&str>) -> PyResult<String> {
    detached(py, || Ok(open(name, Device::best)?.to_string()))
}

/// The inputs are the bytes of their values.
#[pyfunction]
pub(crate) fn routine<'py>(
    py: Python<'py>,
    name: RoutineName,
    inputs: Vec<Input<'py, u8>>,
    how: (String, bool),
    device: Option<&str>,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    fn typed<'py, T: Scalar<Real: numpy::Element>>(
        py: Python<'py>,
        routine: &Routine,
        inputs: &[&[u8]],
        options: &Options,
        device: Option<&str>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let inputs: Vec<&[T]> =
            inputs.iter().map(|bytes| if bytes.is_empty() { &[] } else { cast_slice(bytes) }).collect();
        // The choice by size would move a matrix to another device as its batch grows.
        let automatic = || {
            if options.reproducible { Device::best().or_host(routine) } else { Device::for_routine(routine) }
        };
        let outputs = job(py, device, automatic, |device| device.perform(routine, &inputs, options))?;
        let status: Vec<_> = outputs.status.iter().map(|&status| status as i32).collect();
        let arrays = outputs.arrays.into_iter().map(|array| array.into_pyarray(py).into_any());
        Ok(arrays.chain([status.into_pyarray(py).into_any()]).take(routine.outputs().len()).collect())
    }
    let (routine, options) = (
        settings::routine(&name).map_err(exception)?,
        settings::qr_options(&how.0, how.1).map_err(exception)?,
    );
    let typed = match routine.inputs()[0].element {
        ElementType::Bf16 => typed::<bf16>,
        ElementType::F16 => typed::<f16>,
        ElementType::F64 => typed::<f64>,
        _ => typed::<f32>,
    };
    typed(
        py,
        &routine,
        &inputs.iter().map(|input| input.as_slice()).collect::<Result<Vec<_>, _>>()?,
        &options,
        device,
    )
}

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
