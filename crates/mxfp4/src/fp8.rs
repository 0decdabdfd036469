//! The rule that quantises a row of A to E4M3, on the host.

/// Replaces each value of a `row` by that of its code.
pub(crate) fn round_row(row: &mut [f32]) {
    /// The row's largest magnitude lands between 2^7 and 2^8, and E4M3's least normal number is 2^-6.
    const NORMAL_BINADES: i32 = 7 + 6;
    const LEAST_TOP: i32 = -113;
    const FRACTION_BITS: i32 = 3;
    if !row.iter().all(|x| x.is_finite()) {
        return row.fill(f32::NAN);
    }
    let exponent = |x: f32| (x.abs().to_bits() >> 23) as i32 - 127;
    let least_normal = row.iter().map(|&x| exponent(x)).fold(LEAST_TOP, i32::max) - NORMAL_BINADES;
    for x in row {
        let step = 2f64.powi(exponent(*x).max(least_normal) - FRACTION_BITS);
        *x = ((f64::from(*x) / step).round_ties_even() * step) as f32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_keeps_four_bits_down_to_its_least_step() {
        // Under a largest value of 300, the least step is 2^-8.
        let mut row = [300.0, 17.0, -19.0, 0.005, 1.0 / 512.0, 3.0 / 512.0, -0.001];
        round_row(&mut row);
        assert_eq!(row, [288.0, 16.0, -20.0, 1.0 / 256.0, 0.0, 2.0 / 256.0, 0.0]);
    }
}
