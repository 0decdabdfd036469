//! The same operations on the CPU, on all cores.

use gpu_core::{Result, require};
use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView2, ArrayViewMut2, Axis};
use rayon::prelude::*;

pub use crate::experts::host::{grouped, layer};
use crate::memory::{collect, zeros};
use crate::{
    Activations, Element, Encoding, Format, Layout, Matrix, Quantizer, ScaleRule, e2m1, mxfp4, nvfp4,
};

/// The rows of A and of the weights that one thread multiplies at a time.
const TASK_ROWS: usize = 256;
const TASK_WEIGHTS: usize = 64;

/// Quantises `rows` x `columns` row-major `values` to plain MXFP4.
pub fn quantize<T: Element>(
    values: &[T],
    rows: usize,
    columns: usize,
    rule: ScaleRule,
) -> Result<Matrix<'static>> {
    quantize_to(values, rows, columns, rule)
}

/// The same in any encoding. One tensor scale serves all the rows.
pub fn quantize_to<T: Element>(
    values: &[T],
    rows: usize,
    columns: usize,
    quantizer: impl Into<Quantizer>,
) -> Result<Matrix<'static>> {
    let quantizer = quantizer.into().measured_on(values);
    let (encoding, tensor_scale) = (quantizer.encoding(), quantizer.tensor_scale());
    let format = Format::of(encoding, rows, columns, Layout::Plain)?;
    check_values(values, rows, columns)?;
    let (mut codes, mut scales) = (zeros(format.codes_bytes())?, zeros(format.scales_bytes())?);
    let spans =
        (values.par_chunks(encoding.span()), codes.par_chunks_mut(encoding.span_bytes()), &mut scales);
    spans.into_par_iter().for_each(|(values, codes, scale)| {
        *scale = match quantizer {
            Quantizer::Mxfp4(rule) => mxfp4::encode(values, rule, codes),
            Quantizer::Nvfp4(_) => nvfp4::encode(values, tensor_scale.unwrap_or(1.0), codes),
        }
    });
    Matrix::new(format, codes, scales)?.with_tensor_scales(tensor_scale.as_slice())
}

/// As [`try_dequantize`], for a matrix whose values are sure to fit in memory.
///
/// # Panics
///
/// If they do not.
pub fn dequantize<T: Element>(matrix: &Matrix<'_>) -> Vec<T> {
    try_dequantize(matrix).unwrap_or_else(|error| panic!("{error}"))
}

/// Decodes `matrix` to row-major values. It fails only if memory runs out.
pub fn try_dequantize<T: Element>(matrix: &Matrix<'_>) -> Result<Vec<T>> {
    let format = matrix.format();
    let mut values = zeros(format.experts() * format.rows() * format.columns())?;
    values
        .par_chunks_mut(format.columns().max(1))
        .enumerate()
        .for_each(|(r, row)| decode_row(matrix, r, row));
    Ok(values)
}

/// Copies `matrix` to `layout`. Padding is never read, and is written as zeros.
pub fn convert(matrix: &Matrix<'_>, layout: Layout) -> Result<Matrix<'static>> {
    let format = matrix.format().with_layout(layout)?;
    let (mut codes, mut scales) = (zeros(format.codes_bytes())?, zeros(format.scales_bytes())?);
    for index in 0..format.experts() * format.rows() * format.spans() {
        let (r, g) = (index / format.spans(), index % format.spans());
        let ((span, scale), (span_at, scale_at)) = (matrix.span(r, g), format.locate(r, g));
        codes[span_at..][..span.len()].copy_from_slice(span);
        scales[scale_at] = scale;
    }
    Matrix::new(format, codes, scales)?.with_tensor_scales(matrix.tensor_scales())
}

/// Multiplies the `rows` row-major rows `a` by the transpose of `weights`, summing in f32.
pub fn matmul<T: Element>(
    a: &[T],
    rows: usize,
    weights: &Matrix<'_>,
    activations: Activations,
) -> Result<Vec<T>> {
    let mut c = product_for(a, rows, weights, activations)?;
    let round = |sums: &mut [f32], row: &mut [T]| {
        row.iter_mut().zip(sums).for_each(|(to, sum)| *to = T::nearest(*sum))
    };
    products(a, weights, activations, &mut c, weights.format().rows(), round)?;
    Ok(c)
}

/// Calls `finish` on the sums of each row of `a`, with that row of `c`, which has so many `columns`.
pub(crate) fn products<T: Element, C: Send>(
    a: &[T],
    weights: &Matrix<'_>,
    activations: Activations,
    c: &mut [C],
    columns: usize,
    finish: impl Fn(&mut [f32], &mut [C]) + Sync,
) -> Result<()> {
    let (n, k) = (weights.format().rows(), weights.format().columns());
    c.par_chunks_mut(TASK_ROWS * columns.max(1)).enumerate().try_for_each(|(task, c)| {
        let rows = c.len() / columns;
        let a = &a[task * TASK_ROWS * k..][..rows * k];
        let mut a: Vec<f32> = collect(a.len(), a.iter().map(|&x| x.into()))?;
        a.par_chunks_mut(k.max(1)).for_each(|row| match activations {
            Activations::Mxfp4(rule) => mxfp4::round_row(row, rule),
            Activations::Fp8 => crate::fp8::round_row(row),
            Activations::Nvfp4(input_scale) => nvfp4::round_row(row, input_scale),
            Activations::Bf16 | Activations::F16 => {}
        });
        let mut sums = zeros(rows * n)?;
        let mut all = ArrayViewMut2::from_shape((rows, n), &mut sums).expect("the rows are whole");
        let tiles = all.axis_chunks_iter_mut(Axis(1), TASK_WEIGHTS).enumerate().filter(|_| k > 0);
        tiles.par_bridge().try_for_each(|(index, mut tile)| {
            gpu_core::interrupt::check()?;
            let mut decoded = zeros(tile.ncols() * k)?;
            decoded
                .chunks_mut(k)
                .zip(index * TASK_WEIGHTS..)
                .for_each(|(row, r)| decode_row(weights, r, row));
            general_mat_mul(1.0, &as_rows(&a, k), &as_rows(&decoded, k).t(), 0.0, &mut tile);
            Result::<()>::Ok(())
        })?;
        sums.chunks_mut(n).zip(c.chunks_mut(columns)).for_each(|(sums, row)| finish(sums, row));
        Ok(())
    })
}

fn as_rows(values: &[f32], columns: usize) -> ArrayView2<'_, f32> {
    ArrayView2::from_shape((values.len() / columns, columns), values).expect("the rows are whole")
}

pub(crate) fn check_values<T>(values: &[T], rows: usize, columns: usize) -> Result<()> {
    require!(
        rows.checked_mul(columns) == Some(values.len()),
        "{} values do not make {rows} rows of {columns}",
        values.len()
    );
    Ok(())
}

/// Checks that `a` fits `weights`, and allocates their product as zeros.
pub(crate) fn product_for<T: Element>(
    a: &[T],
    rows: usize,
    weights: &Matrix<'_>,
    activations: Activations,
) -> Result<Vec<T>> {
    let format = weights.format();
    require!(format.experts() == 1, "a stack of {format} needs a grouped multiplication");
    activations.check(format)?;
    room_for(a, [rows, format.columns(), format.rows()], activations)
}

/// Checks that `a` is `rows` x `k` of the right type, and allocates `rows` x `columns` zeros.
pub(crate) fn room_for<T: Element, C: Element>(
    a: &[T],
    [rows, k, columns]: [usize; 3],
    activations: Activations,
) -> Result<Vec<C>> {
    let expected = activations.element();
    require!(T::TYPE == expected, "with {activations:?} activations A must be {expected}, not {}", T::TYPE);
    check_values(a, rows, k)?;
    zeros(rows.saturating_mul(columns))
}

fn decode_row<T: Element>(matrix: &Matrix<'_>, r: usize, row: &mut [T]) {
    let encoding = matrix.format().encoding();
    for (g, values) in row.chunks_exact_mut(encoding.span()).enumerate() {
        let (codes, scale) = matrix.span(r, g);
        let unit = match encoding {
            Encoding::Mxfp4 => mxfp4::scale_value(scale),
            Encoding::Nvfp4 => nvfp4::scale_value(scale) * matrix.tensor_scales()[r],
        };
        let table: [T; 16] = std::array::from_fn(|code| T::nearest(e2m1::value(code as u8) * unit));
        for (pair, &byte) in values.chunks_exact_mut(2).zip(codes) {
            (pair[0], pair[1]) = (table[usize::from(byte & 15)], table[usize::from(byte >> 4)]);
        }
    }
}
