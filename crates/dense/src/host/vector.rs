//! Arithmetic on vectors of f64.

/// The exponent that brings the largest magnitude of `x` between 1 and 2.
pub fn unit_exponent(x: &[f64]) -> i32 {
    1023 - (x.iter().map(|x| (x.to_bits() >> 52) as i32 & 0x7ff).fold(1, i32::max))
}

/// Multiplies by 2^`exponent`, from -2044 to 2044.
pub fn scale(x: &mut [f64], exponent: i32) {
    let [first, second] =
        [exponent / 2, exponent - exponent / 2].map(|half| f64::from_bits(((1023 + half) as u64) << 52));
    x.iter_mut().for_each(|x| *x = *x * first * second);
}

/// One value times 2^`exponent`.
pub fn scaled(mut x: f64, exponent: i32) -> f64 {
    scale(std::slice::from_mut(&mut x), exponent);
    x
}

/// As the kernels' function of that name in f64, for a column with this `peak`, unless that is not finite.
pub fn guard_exponent(peak: f64) -> Option<i32> {
    const GUARDED: i32 = 256;
    let own = if peak == 0.0 { 0 } else { -unit_exponent(&[peak]) };
    peak.is_finite().then_some(own.clamp(-GUARDED, GUARDED) - own)
}

/// The inner product. A long one is summed in halves, so that its error grows only with the length's logarithm.
pub fn dot(x: &[f64], y: &[f64]) -> f64 {
    const LONGEST_RUN: usize = 1024;
    if x.len() > LONGEST_RUN {
        let half = (x.len() / 2).next_multiple_of(8);
        return dot(&x[..half], &y[..half]) + dot(&x[half..], &y[half..]);
    }
    let ((x, x_rest), (y, y_rest), mut sums) = (x.as_chunks::<8>(), y.as_chunks::<8>(), [0.0; 8]);
    for (x, y) in x.iter().zip(y) {
        (0..8).for_each(|lane| sums[lane] += x[lane] * y[lane]);
    }
    x_rest.iter().zip(y_rest).fold(sums.iter().sum(), |sum, (x, y)| sum + x * y)
}

/// y += weight x.
pub fn add_scaled(y: &mut [f64], weight: f64, x: &[f64]) {
    y.iter_mut().zip(x).for_each(|(y, x)| *y += weight * x);
}
