//! The codes that every encoding has.

const MAGNITUDES: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];
pub(crate) const LARGEST: f32 = MAGNITUDES[7];
const SIGN: u8 = 8;

/// What the low four bits of `code` mean.
pub(crate) fn value(code: u8) -> f32 {
    MAGNITUDES[usize::from(code % SIGN)] * if code & SIGN == 0 { 1.0 } else { -1.0 }
}

/// The code nearest to `magnitude`, with that sign.
pub(crate) fn code(magnitude: f32, is_negative: bool) -> u8 {
    // At each midpoint, the comparison sends a tie to the even code.
    let y = magnitude;
    let passed = [y > 0.25, y >= 0.75, y > 1.25, y >= 1.75, y > 2.5, y >= 3.5, y > 5.0];
    passed.into_iter().map(u8::from).sum::<u8>() + SIGN * u8::from(is_negative)
}

/// Fills `codes` with what `code_of` makes of the `values`.
pub(crate) fn pack(values: &[f32], codes: &mut [u8], code_of: impl Fn(f32) -> u8) {
    for (byte, pair) in codes.iter_mut().zip(values.chunks_exact(2)) {
        *byte = code_of(pair[0]) | code_of(pair[1]) << 4;
    }
}

/// Fills `values` with those of the `codes` times `unit`.
pub(crate) fn unpack(codes: &[u8], unit: f32, values: &mut [f32]) {
    for (pair, &byte) in values.chunks_exact_mut(2).zip(codes) {
        (pair[0], pair[1]) = (value(byte) * unit, value(byte >> 4) * unit);
    }
}

/// The largest magnitude, unless one is NaN or Inf.
pub(crate) fn largest(values: impl IntoIterator<Item = f32>) -> Option<f32> {
    let bits = values.into_iter().map(|x| x.abs().to_bits()).fold(0, u32::max);
    Some(f32::from_bits(bits)).filter(|largest| largest.is_finite())
}
