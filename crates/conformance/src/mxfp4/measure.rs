//! Measures a product against the exact one.

use std::fmt;

use gpu_core::ElementType;
use kernwright_mxfp4::{Activations, Element, Matrix};
use rayon::prelude::*;

use super::reference;

/// What FP8 tensor cores may lose, as a share of the sum of the products' magnitudes.
pub(super) const FP8_TOLERANCE: f64 = 1.0 / 64.0;

/// How a product compares with the exact product of the same quantised operands.
///
/// An output may be off by one rounding to its type, plus K 2^-23 times the sum of its products'
/// magnitudes, and 2^-6 times that sum more in W4A8. It must be finite just where the exact output is,
/// unless that overflows its type.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Errors {
    /// The outputs that are off by more than that.
    pub wrong: usize,
    /// The worst error, as a share of what is allowed.
    pub worst: f64,
}

impl fmt::Display for Errors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} outputs out of bounds, worst error {:.3} of its bound", self.wrong, self.worst)
    }
}

/// Measures `c` as the product of `m` rows `a` and the transpose of the plain `codes` and `scales`.
///
/// # Panics
///
/// If the slices' lengths do not agree.
pub fn measure<T: Element>(
    m: usize,
    a: &[T],
    activations: Activations,
    codes: &[u8],
    scales: &[u8],
    c: &[T],
) -> Errors {
    let k = a.len() / m.max(1);
    let row = |j: usize| reference::dequantize(&codes[j * k / 2..][..k / 2], &scales[j * k / 32..][..k / 32]);
    rounded_against(m, a, activations, row, c)
}

/// The same by plain `weights` in any encoding.
pub fn measure_by<T: Element>(
    m: usize,
    a: &[T],
    activations: Activations,
    weights: &Matrix<'_>,
    c: &[T],
) -> Errors {
    rounded_against(m, a, activations, |row| reference::row_of(weights, row), c)
}

fn rounded_against<T: Element>(
    m: usize,
    a: &[T],
    activations: Activations,
    weights_of: impl Fn(usize) -> Vec<f64> + Sync,
    c: &[T],
) -> Errors {
    let rounded = |row: &[T]| {
        reference::rounded(&row.iter().map(|&x| f64::from(x.into())).collect::<Vec<_>>(), activations)
    };
    let a: Vec<_> = a.par_chunks((a.len() / m.max(1)).max(1)).flat_map_iter(rounded).collect();
    against(m, &a, if activations == Activations::Fp8 { FP8_TOLERANCE } else { 0.0 }, weights_of, c)
}

/// `a` is as it is multiplied, `more` is added to the tolerance, and `weights_of` gives the weights of a column of C.
pub(super) fn against<T: Element>(
    m: usize,
    a: &[f64],
    more: f64,
    weights_of: impl Fn(usize) -> Vec<f64> + Sync,
    c: &[T],
) -> Errors {
    if c.is_empty() {
        return Errors::default();
    }
    let (n, k) = (c.len() / m, a.len() / m);
    let tolerance = k as f64 * f64::from(f32::EPSILON) + more;
    let column = |j: usize| {
        let weights = weights_of(j);
        let shares = (0..m).map(|i| error_share(&a[i * k..][..k], &weights, c[i * n + j], tolerance));
        shares
            .map(|share| Errors { wrong: usize::from(share > 1.0), worst: share })
            .fold(Errors::default(), merge)
    };
    (0..n).into_par_iter().map(column).reduce(Errors::default, merge)
}

fn merge(x: Errors, y: Errors) -> Errors {
    Errors { wrong: x.wrong + y.wrong, worst: x.worst.max(y.worst) }
}

fn error_share<T: Element>(a: &[f64], b: &[f64], found: T, tolerance: f64) -> f64 {
    let found = f64::from(found.into());
    const LANES: usize = 8;
    let (mut sums, mut sizes) = ([0.0; LANES], [0.0; LANES]);
    for (a, b) in a.chunks_exact(LANES).zip(b.chunks_exact(LANES)) {
        for lane in 0..LANES {
            sums[lane] += a[lane] * b[lane];
            sizes[lane] += (a[lane] * b[lane]).abs();
        }
    }
    let (exact, size): (f64, f64) = (sums.iter().sum(), sizes.iter().sum());
    let slack = tolerance * size;
    if found.is_infinite() && found == f64::from(T::nearest((exact + slack.copysign(exact)) as f32).into()) {
        return 0.0;
    }
    if !exact.is_finite() || !found.is_finite() {
        return if exact.is_finite() == found.is_finite() { 0.0 } else { f64::INFINITY };
    }
    let (digits, least_exponent) = if T::TYPE == ElementType::F16 { (11.0, -14.0) } else { (8.0, -126.0) };
    let rounding = (exact.abs().max(found.abs()).log2().floor().max(least_exponent) - digits).exp2();
    (found - exact).abs() / (rounding + slack)
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn only_the_nearest_output_passes() {
        // 32 times 1.5 x 1 is 48, whose neighbours in bf16 are a quarter away.
        let wrong = |c: f32| {
            measure(
                1,
                &[bf16::from_f32(1.5); 32],
                Activations::default(),
                &[0x22; 16],
                &[127],
                &[bf16::from_f32(c)],
            )
            .wrong
        };
        assert_eq!([48.0, 48.25, 47.75, 0.0, f32::NAN].map(wrong), [0, 1, 1, 1, 1]);
    }

    #[test]
    fn f16_has_its_own_spacing_and_range() {
        let wrong = |scale, c| {
            measure(1, &[f16::ONE; 32], Activations::F16, &[0x22; 16], &[scale], &[f16::from_f32(c)]).wrong
        };
        assert_eq!([32.0, 32.03125, f32::INFINITY].map(|c| wrong(127, c)), [0, 1, 1]);
        assert_eq!([f32::INFINITY, f32::NEG_INFINITY, 65504.0].map(|c| wrong(140, c)), [0, 1, 1]);
    }

    #[test]
    fn a_nan_scale_must_show() {
        let wrong = |c| measure(1, &[bf16::ONE; 32], Activations::Bf16, &[0; 16], &[255], &[c]).wrong;
        assert_eq!([bf16::NAN, bf16::ZERO].map(wrong), [0, 1]);
    }
}
