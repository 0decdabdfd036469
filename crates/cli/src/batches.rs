//! What the commands for dense matrices share: taking a batch through a device in chunks.

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use kernwright::Device;
use kernwright::dense::{Array, Field, Operation, Outputs, Shape};
use kernwright::gpu_core::{ElementType, pieces};
use kernwright_tensor_io::{DataType, Tensor};

use crate::numbers::{Number, values};

/// A chunk has about this many arithmetic operations.
const CHUNK_OPERATIONS: f64 = 1e11;
/// Its first input has no more entries than this, unless one matrix has.
const MOST_CHUNK_ENTRIES: usize = 1 << 26;

pub(crate) fn shape_of(tensor: &Tensor<'_>) -> Result<Shape> {
    let [ref leading @ .., rows, columns] = *tensor.shape() else {
        bail!(
            "a matrix or a batch of them is needed, but {:?} has shape {:?}",
            tensor.name(),
            tensor.shape()
        );
    };
    Ok(Shape::new(leading.iter().product(), rows, columns))
}

/// The first input of an operation.
pub(crate) struct Batch<T> {
    pub(crate) name: String,
    pub(crate) leading: Vec<usize>,
    pub(crate) shape: Shape,
    pub(crate) data: Vec<T>,
}

impl<T: Number> Batch<T> {
    pub(crate) fn of(tensor: &Tensor<'_>) -> Result<Self> {
        let (shape, name) = (shape_of(tensor)?, tensor.name().into());
        Ok(Self {
            name,
            leading: tensor.shape()[..tensor.shape().len() - 2].into(),
            shape,
            data: values(tensor)?,
        })
    }

    /// A result with these last axes for each matrix.
    pub(crate) fn result(&self, name: &str, last: &[usize], values: &[T]) -> Result<Tensor<'static>> {
        Ok(Tensor::new(
            name,
            T::STORED,
            &[&self.leading, last].concat(),
            bytemuck::pod_collect_to_vec(values),
        )?)
    }

    /// The same, of values that are real even if their type is complex.
    pub(crate) fn real_parts(&self, name: &str, last: &[usize], values: &[T]) -> Result<Tensor<'static>> {
        let real = if T::ELEMENT.real() == ElementType::F64 { DataType::F64 } else { DataType::F32 };
        let bytes = values.iter().flat_map(|value| &bytemuck::bytes_of(value)[..T::ELEMENT.real().bytes()]);
        Ok(Tensor::new(name, real, &[&self.leading, last].concat(), bytes.copied().collect::<Vec<_>>())?)
    }

    /// The same, of integers.
    pub(crate) fn integers(&self, name: &str, last: &[usize], values: &[i32]) -> Result<Tensor<'static>> {
        let shape = [&self.leading, last].concat();
        Ok(Tensor::new(name, DataType::I32, &shape, bytemuck::pod_collect_to_vec(values))?)
    }

    /// The outputs of `operation` that are not integers, under their own names.
    pub(crate) fn results(
        &self,
        prefix: &str,
        operation: &impl Operation,
        arrays: &[Vec<T>],
    ) -> Result<Vec<Tensor<'static>>> {
        let named = operation.outputs().into_iter().zip(arrays).map(|(array, values)| {
            let last = [array.shape.rows, array.shape.columns];
            self.result(&format!("{prefix}{}", array.name), &last[usize::from(array.name == "tau")..], values)
        });
        named.collect()
    }
}

/// Runs `operation` on `inputs`, with a progress bar if it takes several chunks.
pub(crate) fn perform<T: Field, O: Operation>(
    device: &Device,
    operation: &O,
    inputs: &[&[T]],
    options: &O::Options,
) -> Result<Outputs<T>> {
    operation.check()?;
    let (one, batch) = (operation.clone().with_batch(1), operation.batch());
    let most = MOST_CHUNK_ENTRIES / one.inputs()[0].strides.matrix.max(1);
    let chunk = ((CHUNK_OPERATIONS / one.operations()) as usize).min(most).max(1);
    let bar = if batch > chunk { ProgressBar::new(batch as u64) } else { ProgressBar::hidden() };
    bar.set_style(ProgressStyle::with_template("{bar:24} {pos}/{len} matrices, {eta} left")?);
    // An empty batch gives each output, with nothing in it yet.
    let mut all =
        device.execute(&operation.clone().with_batch(0), &vec![&[] as &[T]; inputs.len()], options)?;
    for piece in pieces(0..batch, chunk) {
        let own = operation.clone().with_batch(piece.len());
        let inputs: Vec<_> = (inputs.iter().zip(own.inputs()))
            .map(|(input, Array { shape, strides, .. })| {
                &input[(piece.start * strides.matrix).min(input.len())..][..strides.span(shape)]
            })
            .collect();
        let outputs = device.execute(&own, &inputs, options)?;
        all.integers.iter_mut().zip(outputs.integers).for_each(|(all, more)| all.extend(more));
        all.arrays.iter_mut().zip(outputs.arrays).for_each(|(all, more)| all.extend(more));
        all.status.extend(outputs.status);
        bar.inc(piece.len() as u64);
    }
    bar.finish_and_clear();
    Ok(all)
}
