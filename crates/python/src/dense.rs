//! Any operation on batches of dense matrices, for NumPy arrays and for a framework's GPU tensors alike.

use bytemuck::cast_slice;
use kernwright::dense::{Array, Complex, Element, Matrices, Operation, Prepared, Strides, bf16, f16};
use kernwright::gpu_core::ElementType;
use kernwright::{Device, Result};
use numpy::IntoPyArray;
use pyo3::prelude::*;

use crate::error::exception;
use crate::host::{Input, job};
use crate::lend::{Gpu, Plan, Takes, prepare};
use crate::settings;

/// An operand, as `_operation.Batch` describes it.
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
}

/// What this module needs of an operation beyond [`Operation`].
pub(crate) trait Offered: Operation<Options: Clone + Send + Sync> + 'static {
    /// The same work with column-major results, as torch's are.
    fn column_major(self) -> Self;

    /// `options`, for a plan on `gpu`.
    fn options_on(options: Self::Options, _gpu: &Gpu) -> Result<Self::Options> {
        Ok(options)
    }

    /// Whether a matrix must give the same bits in any batch.
    fn is_reproducible(_options: &Self::Options) -> bool {
        false
    }
}

type Arrays<'py> = Vec<Bound<'py, PyAny>>;

/// A [`Call`] of any operation.
trait AnyCall: Send + Sync {
    fn inputs(&self) -> Vec<Array>;
    fn perform<'py>(&self, py: Python<'py>, inputs: &[&[u8]], device: Option<&str>) -> PyResult<Arrays<'py>>;
    fn plan(&self, py: Python<'_>, gpu: &Gpu, operands: usize) -> PyResult<Plan>;
}

struct Call<O: Offered> {
    operation: O,
    options: O::Options,
}

impl<O: Offered> Call<O> {
    fn perform_as<'py, T: Element<Worked: numpy::Element>>(
        &self,
        py: Python<'py>,
        inputs: &[&[u8]],
        device: Option<&str>,
    ) -> PyResult<Arrays<'py>> {
        let Self { operation, options } = self;
        let inputs: Vec<&[T]> =
            inputs.iter().map(|bytes| if bytes.is_empty() { &[] } else { cast_slice(bytes) }).collect();
        // The choice by size would move a matrix to another device as its batch grows.
        let automatic = || match O::is_reproducible(options) {
            true => Device::best().or_host_for(operation),
            false => Device::for_operation(operation),
        };
        let outputs = job(py, device, automatic, |device| device.execute(operation, &inputs, options))?;
        let (mut reals, mut integers) = (outputs.arrays.into_iter(), outputs.integers.into_iter());
        let arrays = operation.outputs().into_iter().filter_map(|array| match array.element {
            ElementType::I32 if array.name == Array::STATUS => {
                let codes: Vec<_> = outputs.status.iter().map(|&status| status as i32).collect();
                Some(codes.into_pyarray(py).into_any())
            }
            ElementType::I32 => Some(integers.next()?.into_pyarray(py).into_any()),
            _ => Some(reals.next()?.into_pyarray(py).into_any()),
        });
        Ok(arrays.collect())
    }
}

impl<O: Offered> AnyCall for Call<O> {
    fn inputs(&self) -> Vec<Array> {
        self.operation.inputs()
    }

    fn perform<'py>(&self, py: Python<'py>, inputs: &[&[u8]], device: Option<&str>) -> PyResult<Arrays<'py>> {
        match self.inputs()[0].element {
            ElementType::Bf16 => self.perform_as::<bf16>(py, inputs, device),
            ElementType::F16 => self.perform_as::<f16>(py, inputs, device),
            ElementType::F64 => self.perform_as::<f64>(py, inputs, device),
            ElementType::ComplexF32 => self.perform_as::<Complex<f32>>(py, inputs, device),
            ElementType::ComplexF64 => self.perform_as::<Complex<f64>>(py, inputs, device),
            _ => self.perform_as::<f32>(py, inputs, device),
        }
    }

    fn plan(&self, py: Python<'_>, gpu: &Gpu, operands: usize) -> PyResult<Plan> {
        prepare!(py, gpu, |backend| {
            let operation = self.operation.clone().column_major();
            let (inputs, outputs) = (operation.inputs().len(), operation.outputs().len());
            let prepared = Prepared::new(backend, operation, &O::options_on(self.options.clone(), gpu)?)?;
            let scratch_bytes = prepared.scratch_bytes();
            Plan::of_any_length(
                (backend, gpu),
                Takes::Strides,
                operands + outputs,
                scratch_bytes,
                move |stream, tensors, scratch| {
                    prepared.run(stream, &tensors[..inputs], &tensors[operands..], scratch)
                },
            )
        })
    }
}

/// An operation with its options.
#[pyclass(frozen)]
pub(crate) struct Dense(Box<dyn AnyCall>);

impl Dense {
    /// `operation` on inputs of the type of its `first`.
    pub(crate) fn new<O: Offered>(
        operation: O,
        first: &Batch,
        options: Result<O::Options>,
    ) -> PyResult<Self> {
        let operation = operation.with_element(settings::element(&first.dtype).map_err(exception)?);
        Ok(Self(Box::new(Call { operation, options: options.map_err(exception)? })))
    }
}

#[pymethods]
impl Dense {
    /// For each input, whether one matrix serves the whole batch.
    fn shared(&self) -> Vec<bool> {
        self.0.inputs().iter().map(|input| input.strides.matrix == 0 && !input.shape.is_empty()).collect()
    }

    /// Works on the bytes of its inputs' values. The results are flat and row-major.
    fn perform<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<Input<'py, u8>>,
        device: Option<&str>,
    ) -> PyResult<Arrays<'py>> {
        let inputs = inputs.iter().map(|input| input.as_slice()).collect::<Result<Vec<_>, _>>()?;
        self.0.perform(py, &inputs, device)
    }

    /// Its plan, which takes so many `operands`, then the column-major outputs, then scratch. The operands are its
    /// inputs, and then `None` for any optional ones that it lacks.
    fn plan(&self, py: Python<'_>, gpu: Gpu, operands: usize) -> PyResult<Plan> {
        self.0.plan(py, &gpu, operands)
    }
}
