//! NVFP4 from its definition, in f64 but for the roundings to f32 that the definition has.

use rayon::prelude::*;

use super::reference::GRID;

const SPAN: usize = 16;
const NAN_SCALE: u8 = 0x7f;

/// f64 has more than twice f32's digits, so a product or a quotient of two f32 values rounds through it as it would at once.
pub(super) fn in_f32(x: f64) -> f64 {
    f64::from(x as f32)
}

fn e4m3(byte: u8) -> f64 {
    let (exponent, fraction) = (i32::from(byte / 8 % 16), f64::from(byte % 8) / 8.0);
    let magnitude = if exponent == 0 { fraction / 64.0 } else { (1.0 + fraction) * 2f64.powi(exponent - 7) };
    if byte % 128 == NAN_SCALE { f64::NAN } else { magnitude * if byte < 128 { 1.0 } else { -1.0 } }
}

/// The one of `choices`, whose values ascend, that is nearest to `x`. A tie goes to the even one.
fn nearest(x: f64, choices: std::ops::Range<u8>, value: impl Fn(u8) -> f64) -> u8 {
    let Some(above) = choices.clone().find(|&choice| value(choice) >= x) else { return choices.end - 1 };
    let below = above.saturating_sub(1).max(choices.start);
    let (under, over) = (x - value(below), value(above) - x);
    if under < over || (under == over && below % 2 == 0) { below } else { above }
}

fn largest(span: &[f64]) -> Option<f64> {
    span.iter().try_fold(0.0, |largest, x| x.is_finite().then(|| x.abs().max(largest)))
}

fn peak(values: &[f64]) -> f64 {
    values.chunks(SPAN).filter_map(largest).fold(0.0, f64::max)
}

pub(super) fn tensor_scale(values: &[f64]) -> f32 {
    (peak(values) / (6.0 * 448.0)).max(2f64.powi(-117)) as f32
}

/// The plain codes and scales of `values`.
pub(super) fn quantize(values: &[f64], tensor_scale: f32) -> (Vec<u8>, Vec<u8>) {
    let tensor_scale = f64::from(tensor_scale);
    let one = |span: &[f64]| -> ([u8; SPAN / 2], u8) {
        let Some(largest) = largest(span) else { return ([0; SPAN / 2], NAN_SCALE) };
        let wanted = in_f32(largest / in_f32(6.0 * tensor_scale));
        let scale = nearest(if wanted == 0.0 { 1.0 } else { wanted }, 1..NAN_SCALE, e4m3);
        let code = |x: f64| {
            let y = in_f32(x / in_f32(e4m3(scale) * tensor_scale));
            nearest(y.abs(), 0..8, |code| GRID[usize::from(code)]) + if y < 0.0 { 8 } else { 0 }
        };
        (std::array::from_fn(|byte| code(span[2 * byte]) + 16 * code(span[2 * byte + 1])), scale)
    };
    let (codes, scales): (Vec<_>, _) = values.par_chunks(SPAN).map(one).unzip();
    (codes.into_flattened(), scales)
}

/// Each code times the `unit` that its scale gives.
pub(super) fn dequantize(codes: &[u8], scales: &[u8], unit: impl Fn(f64) -> f64) -> Vec<f64> {
    let value = |k: usize| {
        let code = if k.is_multiple_of(2) { codes[k / 2] % 16 } else { codes[k / 2] / 16 };
        GRID[usize::from(code % 8)] * unit(e4m3(scales[k / SPAN])) * if code >= 8 { -1.0 } else { 1.0 }
    };
    (0..SPAN * scales.len()).map(value).collect()
}

/// A `row` of A once it has been quantised, under a `given` input scale or its own.
pub(super) fn rounded(row: &[f64], given: Option<f32>) -> Vec<f64> {
    let input_scale = given.unwrap_or_else(|| (peak(row).log2().floor() - 10.0).max(-116.0).exp2() as f32);
    let (codes, scales) = quantize(row, input_scale);
    dequantize(&codes, &scales, |scale| scale * f64::from(input_scale))
}
