//! NVFP4's numbers on the host. It mirrors each kernel language's nvfp4 file.

use rayon::prelude::*;

use crate::{Element, TensorScale, e2m1};

const SPAN: usize = 16;
const UNIT_SCALE: u8 = 0x38;
const NAN_SCALE: u8 = 0x7f;
const SIGN: u8 = 0x80;
const LARGEST_SCALE: f32 = 448.0;
const LEAST_SCALE: f32 = power_of_two(-9);
const LEAST_NORMAL_SCALE: f32 = power_of_two(-6);
/// With less, a scale times the tensor scale could be subnormal.
const LEAST_TENSOR_SCALE: f32 = power_of_two(-117);
/// How many bits and powers of two an E4M3 byte lies from the top of an f32.
const PLACE: u32 = 20;
const BIAS_GAP: u32 = 120;

const fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((exponent + 127) as u32) << 23)
}

/// The largest magnitude in those spans of `values` that are finite.
pub(crate) fn peak<T: Element>(values: &[T]) -> f32 {
    /// Fewer would not repay a thread.
    const SPANS_TOGETHER: usize = 1 << 12;
    let spans = values.par_chunks(SPAN).with_min_len(SPANS_TOGETHER);
    spans.filter_map(|span| e2m1::largest(span.iter().map(|&x| x.into()))).reduce(|| 0.0, f32::max)
}

pub(crate) fn tensor_scale_for(peak: f32) -> f32 {
    (peak / (e2m1::LARGEST * LARGEST_SCALE)).max(LEAST_TENSOR_SCALE)
}

pub(crate) fn scale_value(scale: u8) -> f32 {
    let placed = u32::from(scale & SIGN) << 24 | u32::from(scale & !SIGN) << PLACE;
    if scale & !SIGN == NAN_SCALE { f32::NAN } else { f32::from_bits(placed) * power_of_two(BIAS_GAP as i32) }
}

/// The E4M3 byte nearest to `wanted`, which is never zero.
fn scale_for(wanted: f32) -> u8 {
    let held = wanted.clamp(LEAST_SCALE, LARGEST_SCALE);
    if held < LEAST_NORMAL_SCALE {
        return (held / LEAST_SCALE).round_ties_even() as u8;
    }
    let bits = held.to_bits() - (BIAS_GAP << 23);
    ((bits + (1 << (PLACE - 1)) - 1 + (bits >> PLACE & 1)) >> PLACE) as u8
}

/// Fills `codes`, which start as zeros, and returns the scale. Each operation rounds as ModelOpt's does.
pub(crate) fn encode<T: Element>(values: &[T], tensor_scale: f32, codes: &mut [u8]) -> u8 {
    let values: [f32; SPAN] = std::array::from_fn(|k| values[k].into());
    let Some(largest) = e2m1::largest(values) else { return NAN_SCALE };
    let wanted = largest / (e2m1::LARGEST * tensor_scale);
    let scale = if wanted == 0.0 { UNIT_SCALE } else { scale_for(wanted) };
    let unit = scale_value(scale) * tensor_scale;
    e2m1::pack(&values, codes, |x| e2m1::code((x / unit).abs(), x / unit < 0.0));
    scale
}

/// Replaces each value of a `row` of A by that of its code.
pub(crate) fn round_row(row: &mut [f32], input_scale: TensorScale) {
    /// A measured scale is the power of two that brings the row's largest magnitude between 2^10 and 2^11, and at least this.
    const LEAST_MEASURED: f32 = power_of_two(-116);
    let measured =
        || (f32::from_bits(peak(row).to_bits() >> 23 << 23) * power_of_two(-10)).max(LEAST_MEASURED);
    let input_scale = input_scale.value().unwrap_or_else(measured);
    for span in row.chunks_exact_mut(SPAN) {
        let mut codes = [0; SPAN / 2];
        let unit = scale_value(encode(span, input_scale, &mut codes)) * input_scale;
        e2m1::unpack(&codes, unit, span);
    }
}
