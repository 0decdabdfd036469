//! 4-bit matrices on host data.

use gpu_core::Result;
use kernwright_mxfp4::{self as mxfp4, Activations, Element, Matrix, Quantizer, ScaleRule, bf16};

use crate::Device;
use crate::device::dispatch;

/// Quantises row-major values of shape `[rows, columns]` to MXFP4 by the default rule.
pub fn quantize<T: Element>(values: &[T], [rows, columns]: [usize; 2]) -> Result<Matrix<'static>> {
    Device::for_job(values.len() as f64).quantize(values, [rows, columns], ScaleRule::default())
}

/// The same to any [encoding](mxfp4::Encoding), or by any rule.
pub fn quantize_to<T: Element>(
    values: &[T],
    shape: [usize; 2],
    quantizer: impl Into<Quantizer>,
) -> Result<Matrix<'static>> {
    Device::for_job(values.len() as f64).quantize_to(values, shape, quantizer)
}

/// Decodes a matrix to row-major values.
pub fn dequantize<T: Element>(matrix: &Matrix<'_>) -> Result<Vec<T>> {
    Device::for_job(2.0 * matrix.codes().len() as f64).dequantize(matrix)
}

/// Quantises the `rows` row-major rows `a`, and multiplies them by the transpose of `weights`.
pub fn matmul(a: &[bf16], rows: usize, weights: &Matrix<'_>) -> Result<Vec<bf16>> {
    Device::for_matmul(rows, weights).matmul(a, rows, weights, Activations::default(), &Default::default())
}

// With no backend built in, the options have nothing to steer.
#[cfg_attr(not(any(feature = "cuda", feature = "hip", feature = "wgpu")), allow(unused_variables))]
impl Device {
    /// The device that [`matmul`] chooses.
    pub fn for_matmul(rows: usize, weights: &Matrix<'_>) -> Self {
        Self::for_job(4.0 * rows as f64 * weights.codes().len() as f64)
    }

    /// [`quantize`] on this device.
    pub fn quantize<T: Element>(
        &self,
        values: &[T],
        [rows, columns]: [usize; 2],
        rule: ScaleRule,
    ) -> Result<Matrix<'static>> {
        self.quantize_to(values, [rows, columns], rule)
    }

    /// [`quantize_to`] on this device.
    pub fn quantize_to<T: Element>(
        &self,
        values: &[T],
        [rows, columns]: [usize; 2],
        quantizer: impl Into<Quantizer>,
    ) -> Result<Matrix<'static>> {
        dispatch!(
            self,
            |gpu| mxfp4::quantize_to(gpu, values, rows, columns, quantizer),
            mxfp4::host::quantize_to(values, rows, columns, quantizer)
        )
    }

    /// [`dequantize`] on this device.
    pub fn dequantize<T: Element>(&self, matrix: &Matrix<'_>) -> Result<Vec<T>> {
        dispatch!(self, |gpu| mxfp4::dequantize(gpu, matrix), mxfp4::host::try_dequantize(matrix))
    }

    /// [`matmul`] on this device. `T` is the [`element`](Activations::element) of `activations`.
    pub fn matmul<T: Element>(
        &self,
        a: &[T],
        rows: usize,
        weights: &Matrix<'_>,
        activations: Activations,
        options: &mxfp4::Options,
    ) -> Result<Vec<T>> {
        dispatch!(
            self,
            |gpu| mxfp4::matmul(gpu, a, rows, weights, activations, options),
            mxfp4::host::matmul(a, rows, weights, activations)
        )
    }
}
