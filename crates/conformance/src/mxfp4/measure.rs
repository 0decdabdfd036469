//! Measures a product against the exact one.

use std::fmt;

use half::bf16;
use kernwright_mxfp4::Activations;
use rayon::prelude::*;

use super::reference;

/// How a product compares with the exact product of the same quantised operands.
///
/// An output may be off by one rounding to bf16, plus K 2^-23 times the sum of its products'
/// magnitudes. Where the exact output is not finite, it must not be finite either.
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
pub fn measure(
    m: usize,
    a: &[bf16],
    activations: Activations,
    codes: &[u8],
    scales: &[u8],
    c: &[bf16],
) -> Errors {
    if c.is_empty() {
        return Errors::default();
    }
    let (n, k) = (c.len() / m, a.len() / m);
    let mut a: Vec<_> = a.iter().map(|x| x.to_f64()).collect();
    if let Activations::Mxfp4(rule) = activations {
        let (codes, scales) = reference::quantize(&a, rule);
        a = reference::dequantize(&codes, &scales);
    }
    let column = |j: usize| {
        let weights = reference::dequantize(&codes[j * k / 2..][..k / 2], &scales[j * k / 32..][..k / 32]);
        let shares = (0..m).map(|i| error_share(&a[i * k..][..k], &weights, c[i * n + j].to_f64()));
        shares
            .map(|share| Errors { wrong: usize::from(share > 1.0), worst: share })
            .fold(Errors::default(), merge)
    };
    (0..n).into_par_iter().map(column).reduce(Errors::default, merge)
}

fn merge(x: Errors, y: Errors) -> Errors {
    Errors { wrong: x.wrong + y.wrong, worst: x.worst.max(y.worst) }
}

fn error_share(a: &[f64], b: &[f64], found: f64) -> f64 {
    const LANES: usize = 8;
    let (mut sums, mut sizes) = ([0.0; LANES], [0.0; LANES]);
    for (a, b) in a.chunks_exact(LANES).zip(b.chunks_exact(LANES)) {
        for lane in 0..LANES {
            sums[lane] += a[lane] * b[lane];
            sizes[lane] += (a[lane] * b[lane]).abs();
        }
    }
    let (exact, size): (f64, f64) = (sums.iter().sum(), sizes.iter().sum());
    if !exact.is_finite() || !found.is_finite() {
        return if exact.is_finite() == found.is_finite() { 0.0 } else { f64::INFINITY };
    }
    // bf16 has 8 significant bits, down to its subnormals.
    let rounding = (exact.abs().max(found.abs()).log2().floor().max(-126.0) - 8.0).exp2();
    (found - exact).abs() / (rounding + a.len() as f64 * f64::from(f32::EPSILON) * size)
}

#[cfg(test)]
mod tests {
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
    fn a_nan_scale_must_show() {
        let wrong = |c| measure(1, &[bf16::ONE; 32], Activations::Bf16, &[0; 16], &[255], &[c]).wrong;
        assert_eq!([bf16::NAN, bf16::ZERO].map(wrong), [0, 1]);
    }
}
