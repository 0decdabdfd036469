//! MXFP4's numbers on the host. It mirrors each kernel language's mxfp4 file.

use crate::format::BLOCK_BYTES;
use crate::{BLOCK, Element, ScaleRule, e2m1};

const NAN_SCALE: u8 = 255;
/// The largest scale at which every code is a finite f32.
const LARGEST_SCALE: u32 = 252;

/// Fills `codes`, which start as zeros, and returns the scale. Half a block counts as padded with zeros.
pub(crate) fn encode<T: Element>(values: &[T], rule: ScaleRule, codes: &mut [u8]) -> u8 {
    let values: [f32; BLOCK] = std::array::from_fn(|k| values.get(k).map_or(0.0, |&x| x.into()));
    let Some(largest) = e2m1::largest(values) else { return NAN_SCALE };
    let scale = ((largest.to_bits() + rule.carry()) >> 23).saturating_sub(2).min(LARGEST_SCALE);
    let inverse = f32::from_bits((254 - scale) << 23);
    e2m1::pack(&values, codes, |x| e2m1::code(x.abs() * inverse, x.is_sign_negative()));
    scale as u8
}

pub(crate) fn scale_value(scale: u8) -> f32 {
    match scale {
        0 => f32::MIN_POSITIVE / 2.0,
        NAN_SCALE => f32::NAN,
        _ => f32::from_bits(u32::from(scale) << 23),
    }
}

/// Replaces each value of a `row` of A by that of its code.
pub(crate) fn round_row(row: &mut [f32], rule: ScaleRule) {
    for block in row.chunks_mut(BLOCK) {
        let mut codes = [0; BLOCK_BYTES];
        let unit = scale_value(encode(block, rule, &mut codes));
        e2m1::unpack(&codes, unit, block);
    }
}
