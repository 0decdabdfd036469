//! MXFP4 from its definition, in f64.

use kernwright_mxfp4::{Activations, Encoding, Layout, Matrix, ScaleRule};
use rayon::prelude::*;

use super::nvfp4_reference as nvfp4;

pub(super) const GRID: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

/// The plain codes and scales of `values`, whose length is a multiple of 32.
pub fn quantize(values: &[f64], rule: ScaleRule) -> (Vec<u8>, Vec<u8>) {
    let (codes, scales): (Vec<_>, _) = values.par_chunks(32).map(|block| quantize_block(block, rule)).unzip();
    (codes.into_flattened(), scales)
}

fn quantize_block(block: &[f64], rule: ScaleRule) -> ([u8; 16], u8) {
    if block.iter().any(|x| !x.is_finite()) {
        return ([0; 16], 255);
    }
    let largest = block.iter().fold(0.0, |largest, x| x.abs().max(largest));
    let exponent = largest.log2().floor().max(-200.0);
    let fraction = largest / exponent.exp2();
    let doubles = match rule {
        ScaleRule::Even => fraction >= 1.75,
        ScaleRule::Rceil => fraction > 1.5,
        ScaleRule::Ceil => fraction > 1.0,
        _ => false,
    };
    let scale = (exponent - 2.0 + f64::from(doubles)).clamp(-127.0, 125.0);
    let unit = scale.exp2();
    let code = |x: f64| {
        // Even codes are tried first, and so keep a tie.
        let distance = |code: u8| (GRID[usize::from(code)] - x.abs() / unit).abs();
        let nearest = [2, 4, 6, 1, 3, 5, 7]
            .into_iter()
            .fold(0, |best, code| if distance(code) < distance(best) { code } else { best });
        nearest + if x.is_sign_negative() { 8 } else { 0 }
    };
    (
        std::array::from_fn(|byte| code(block[2 * byte]) + 16 * code(block[2 * byte + 1])),
        (scale + 127.0) as u8,
    )
}

/// The values of a `row` once it has been quantised to E4M3.
pub(super) fn round_to_fp8(row: &[f64]) -> Vec<f64> {
    if row.iter().any(|x| !x.is_finite()) {
        return vec![f64::NAN; row.len()];
    }
    let largest = row.iter().fold(0.0, |largest, x| x.abs().max(largest));
    let unit = (largest.log2().floor().max(-113.0) - 7.0).exp2();
    let value = |code: u32| f64::from(if code < 8 { code } else { (8 + code % 8) << (code / 8 - 1) }) / 512.0;
    let grid: Vec<_> = (0..127).map(value).collect();
    let nearest = |&x: &f64| {
        let y = x.abs() / unit;
        let above = grid.partition_point(|&value| value <= y);
        let (under, over) = (y - grid[above - 1], grid[above] - y);
        let code = if under < over || (under == over && above % 2 == 1) { above - 1 } else { above };
        (grid[code] * unit).copysign(x)
    };
    row.iter().map(nearest).collect()
}

/// The values of plain `codes` and `scales`.
pub fn dequantize(codes: &[u8], scales: &[u8]) -> Vec<f64> {
    let block = |(codes, &scale): (&[u8], &u8)| -> [f64; 32] {
        let unit = if scale == 255 { f64::NAN } else { (f64::from(scale) - 127.0).exp2() };
        std::array::from_fn(|k| {
            let code = if k % 2 == 0 { codes[k / 2] % 16 } else { codes[k / 2] / 16 };
            GRID[usize::from(code % 8)] * unit * if code >= 8 { -1.0 } else { 1.0 }
        })
    };
    codes.chunks(16).zip(scales).flat_map(block).collect()
}

/// The exact values of a `row` of a plain matrix in any encoding. Rows count on through a stack.
pub(crate) fn row_of(matrix: &Matrix<'_>, row: usize) -> Vec<f64> {
    let (k, encoding) = (matrix.format().columns(), matrix.format().encoding());
    let spans = k / encoding.span();
    let (codes, scales) = (&matrix.codes()[row * k / 2..][..k / 2], &matrix.scales()[row * spans..][..spans]);
    match encoding {
        Encoding::Nvfp4 => {
            nvfp4::dequantize(codes, scales, |scale| scale * f64::from(matrix.tensor_scales()[row]))
        }
        _ => dequantize(codes, scales),
    }
}

/// A `row` of A as it is multiplied.
pub(crate) fn rounded(row: &[f64], activations: Activations) -> Vec<f64> {
    match activations {
        Activations::Mxfp4(rule) => {
            // By NVFP4 weights, the last block may be only half there.
            let whole = [row, &vec![0.0; row.len().next_multiple_of(32) - row.len()]].concat();
            let (codes, scales) = quantize(&whole, rule);
            dequantize(&codes, &scales)[..row.len()].into()
        }
        Activations::Fp8 => round_to_fp8(row),
        Activations::Nvfp4(input_scale) => nvfp4::rounded(row, input_scale.value()),
        _ => row.into(),
    }
}

/// Plain codes and scales of `rows` rows in a public `layout`, made as its owner makes it: by padding
/// with `padding`, reshaping and permuting. The prepacked layout has no definition, and gives `None`.
pub(crate) fn arrange(
    codes: &[u8],
    scales: &[u8],
    rows: usize,
    layout: Layout,
    padding: u8,
) -> Option<(Vec<u8>, Vec<u8>)> {
    if scales.is_empty() {
        return Some((Vec::new(), Vec::new()));
    }
    let blocks = scales.len() / rows;
    let pad = |to_rows: usize, to_blocks: usize| {
        let (height, width) = (rows.next_multiple_of(to_rows), blocks.next_multiple_of(to_blocks));
        let mut padded = vec![padding; height * width];
        padded
            .chunks_mut(width)
            .zip(scales.chunks(blocks))
            .for_each(|(to, row)| to[..blocks].copy_from_slice(row));
        (padded, height, width)
    };
    match layout {
        Layout::Plain => Some((codes.to_vec(), scales.to_vec())),
        Layout::AiterShuffled => {
            let (padded, height, width) = pad(256, 8);
            Some((
                permute(codes, &[rows / 16, 16, blocks / 2, 2, 16], &[0, 2, 3, 1, 4]),
                permute(&padded, &[height / 32, 2, 16, width / 8, 2, 4], &[0, 3, 5, 2, 4, 1]),
            ))
        }
        Layout::NvidiaTiled => {
            let (padded, height, width) = pad(128, 4);
            Some((codes.to_vec(), permute(&padded, &[height / 128, 4, 32, width / 4, 4], &[0, 3, 2, 1, 4])))
        }
        _ => None,
    }
}

/// NumPy's `data.reshape(shape).transpose(axes).ravel()`.
fn permute(data: &[u8], shape: &[usize], axes: &[usize]) -> Vec<u8> {
    let mut places = vec![0];
    for &axis in axes {
        let stride: usize = shape[axis + 1..].iter().product();
        places = places
            .into_iter()
            .flat_map(|place| (0..shape[axis]).map(move |step| place + step * stride))
            .collect();
    }
    places.into_iter().map(|place| data[place]).collect()
}
