//! An operation on batches of dense matrices, for NumPy arrays and for a framework's GPU tensors alike.

use bytemuck::cast_slice;
use kernwright::gpu_core::ElementType;
use kernwright::mxfp4::{bf16, f16};
use kernwright::qr::{Matrices, Options, Prepared, Routine, Scalar, Strides};
use kernwright::{Device, Result};
use numpy::IntoPyArray;
use pyo3::prelude::*;

use crate::host::{Input, job};
use crate::lend::{Gpu, Plan, Takes, prepare};
use crate::settings;

/// An operand, as `_dense.Batch` describes it.
#[derive(FromPyObject)]
pub(crate) struct Batch {
    dtype: String,
    shape: [usize; 3],
    strides: [usize; 3],
}

impl Batch {
    pub(crate) fn matrices(&self) -> Matrices {
        let [matrix, row, column] = self.strides;
        Matrices { shape: self.shape.into(), strides: Strides { matrix, row, column } }
    }

    pub(crate) fn element(&self) -> Result<ElementType> {
        settings::element(&self.dtype)
    }
}

/// An operation with its options.
#[pyclass(frozen)]
pub(crate) struct Dense {
    routine: Routine,
    options: Options,
}

impl Dense {
    pub(crate) fn new(routine: Routine, options: Options) -> Self {
        Self { routine, options }
    }

    fn perform_as<'py, T: Scalar<Real: numpy::Element>>(
        &self,
        py: Python<'py>,
        inputs: &[&[u8]],
        device: Option<&str>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let Self { routine, options } = self;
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
}

#[pymethods]
impl Dense {
    /// Works on the bytes of its inputs' values. The results are flat and row-major.
    fn perform<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<Input<'py, u8>>,
        device: Option<&str>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let inputs = inputs.iter().map(|input| input.as_slice()).collect::<Result<Vec<_>, _>>()?;
        match self.routine.inputs()[0].element {
            ElementType::Bf16 => self.perform_as::<bf16>(py, &inputs, device),
            ElementType::F16 => self.perform_as::<f16>(py, &inputs, device),
            ElementType::F64 => self.perform_as::<f64>(py, &inputs, device),
            _ => self.perform_as::<f32>(py, &inputs, device),
        }
    }

    /// Its plan, which takes the inputs, then the column-major outputs, then scratch.
    fn plan(&self, py: Python<'_>, gpu: Gpu) -> PyResult<Plan> {
        prepare!(py, gpu, |backend| {
            let routine = self.routine.clone().column_major();
            let (inputs, outputs) = (routine.inputs().len(), routine.outputs().len());
            let prepared = Prepared::new(backend, routine, &self.options.clone().with_tuner(gpu.tuner()?))?;
            let scratch_bytes = prepared.scratch_bytes();
            Plan::of_any_length(
                (backend, &gpu),
                Takes::Strides,
                inputs + outputs,
                scratch_bytes,
                move |stream, tensors, scratch| {
                    let (inputs, outputs) = tensors.split_at(inputs);
                    prepared.run(stream, inputs, outputs, scratch)
                },
            )
        })
    }
}
