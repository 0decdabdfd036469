//! Takes host data to a device and back. Rows go through in pieces, so that they need not all fit.

use gpu_core::{Backend, Buffer, Result};

use crate::host::{self, check_values};
use crate::memory::zeros;
use crate::{
    Activations, Dequantize, DeviceMatrix, Element, Format, Layout, Matmul, Matrix, Options, Problem,
    Quantize, Quantizer, ScaleRule,
};

const PIECE_BYTES: u64 = 1 << 30;

/// The rows of `row_bytes` each that make a piece.
fn piece_rows<B: Backend>(backend: &B, rows: usize, row_bytes: usize) -> usize {
    let bytes = PIECE_BYTES.min(backend.capabilities().limits.buffer_bytes / 2);
    (bytes as usize / row_bytes.max(1)).min(rows).max(1)
}

/// Quantises `rows` x `columns` row-major `values` to MXFP4 on a device.
pub fn quantize<B: Backend, T: Element>(
    backend: &B,
    values: &[T],
    rows: usize,
    columns: usize,
    rule: ScaleRule,
) -> Result<Matrix<'static>> {
    quantize_to(backend, values, rows, columns, rule)
}

/// The same in any encoding. One tensor scale serves all the rows.
pub fn quantize_to<B: Backend, T: Element>(
    backend: &B,
    values: &[T],
    rows: usize,
    columns: usize,
    quantizer: impl Into<Quantizer>,
) -> Result<Matrix<'static>> {
    let quantizer = quantizer.into().measured_on(values);
    let format = Format::of(quantizer.encoding(), rows, columns, Layout::Plain)?;
    check_values(values, rows, columns)?;
    let (mut codes, mut scales) = (zeros(format.codes_bytes())?, zeros(format.scales_bytes())?);
    if !values.is_empty() {
        let piece = piece_rows(backend, rows, columns * size_of::<T>());
        let quantize = Quantize::prepare_to(backend, piece, columns, T::TYPE, quantizer)?;
        let input = Buffer::new(backend, (piece * columns * size_of::<T>()) as u64)?;
        let output = DeviceMatrix::new(backend, quantize.format())?;
        let outputs = codes
            .chunks_mut(output.format().codes_bytes())
            .zip(scales.chunks_mut(output.format().scales_bytes()));
        for (values, (codes, scales)) in values.chunks(piece * columns).zip(outputs) {
            input.view().write(values)?;
            quantize.run(&mut backend.stream(), values.len() / columns, input.view(), output.view())?;
            output.view().codes.read(codes)?;
            output.view().scales.read(scales)?;
        }
    }
    Matrix::new(format, codes, scales)?.with_tensor_scales(quantizer.tensor_scale().as_slice())
}

/// Decodes `matrix` to row-major values on a device.
pub fn dequantize<B: Backend, T: Element>(backend: &B, matrix: &Matrix<'_>) -> Result<Vec<T>> {
    let format = matrix.format();
    if format.layout() != Layout::Plain {
        return dequantize(backend, &host::convert(matrix, Layout::Plain)?);
    }
    let (rows, columns) = (format.experts() * format.rows(), format.columns());
    let mut values = zeros(rows * columns)?;
    if !values.is_empty() {
        let piece = piece_rows(backend, rows, columns * size_of::<T>());
        let dequantize = Dequantize::prepare_from(backend, format.encoding(), piece, columns, T::TYPE)?;
        let input = DeviceMatrix::new(backend, format.with_rows(piece))?;
        let output = Buffer::new(backend, (piece * columns * size_of::<T>()) as u64)?;
        for (first, values) in (0..).step_by(piece).zip(values.chunks_mut(piece * columns)) {
            let [before, own] = [first, values.len() / columns].map(|rows| format.with_rows(rows));
            input.view().write(
                &matrix.codes()[before.codes_bytes()..][..own.codes_bytes()],
                &matrix.scales()[before.scales_bytes()..][..own.scales_bytes()],
                &matrix.tensor_scales()[before.tensor_scales()..][..own.tensor_scales()],
            )?;
            dequantize.run(&mut backend.stream(), own.rows(), input.view(), output.view())?;
            output.view().read(values)?;
        }
    }
    Ok(values)
}

/// Multiplies the `rows` row-major rows `a` by the transpose of `weights` on a device.
pub fn matmul<B: Backend, T: Element>(
    backend: &B,
    a: &[T],
    rows: usize,
    weights: &Matrix<'_>,
    activations: Activations,
    options: &Options,
) -> Result<Vec<T>> {
    let (n, k) = (weights.format().rows(), weights.format().columns());
    let mut c = host::product_for(a, rows, weights, activations)?;
    if c.is_empty() || k == 0 {
        return Ok(c);
    }
    let piece = piece_rows(backend, rows, n.max(k) * size_of::<T>());
    let last = (rows - 1) % piece + 1;
    let problem = Problem::new(last..=piece, weights.format()).with_activations(activations);
    let matmul = Matmul::prepare(backend, problem, options)?;
    let weights = DeviceMatrix::upload(backend, weights)?;
    let allocate = |columns: usize| Buffer::new(backend, (piece * columns * size_of::<T>()) as u64);
    let (input, output, scratch) =
        (allocate(k)?, allocate(n)?, Buffer::new(backend, matmul.scratch_bytes())?);
    for (a, c) in a.chunks(piece * k).zip(c.chunks_mut(piece * n)) {
        input.view().write(a)?;
        matmul.run(
            &mut backend.stream(),
            a.len() / k,
            input.view(),
            weights.view(),
            output.view(),
            scratch.view(),
        )?;
        output.view().read(c)?;
    }
    Ok(c)
}
