//! Small factorisations whose values are known. Most were got wrong by some other library.

use kernwright_qr::{Accuracy, Problem, Shape};

use super::cases::factor;
use crate::suite::{Suite, ensure};
use crate::target::Target;

/// A name, the columns, and row-major A, H and tau.
type Known = (&'static str, usize, &'static [f32], &'static [f32], &'static [f32]);

const SQRT_2: f32 = std::f32::consts::SQRT_2;

const KNOWN: &[Known] = &[
    ("huge column", 1, &[3e30, 4e30], &[-5e30, 0.5], &[1.6]),
    ("tiny column", 1, &[3e-30, 4e-30], &[-5e-30, 0.5], &[1.6]),
    ("largest column", 1, &[2e38, 1e38], &[-2.236_068e38, 0.236_067_98], &[1.894_427_2]),
    ("subnormal column", 1, &[f32::from_bits(3), f32::from_bits(4)], &[-f32::from_bits(5), 0.5], &[1.6]),
    ("negative column", 1, &[-3.0, 4.0], &[5.0, -0.5], &[1.6]),
    ("small matrix", 2, &[3e-15, 1e-15, 4e-15, 2e-15], &[-5e-15, -2.2e-15, 0.5, 0.4e-15], &[1.6, 0.0]),
    ("zero column", 2, &[0.0, 1.0, 0.0, 3.0, 0.0, 4.0], &[0.0, 1.0, 0.0, -5.0, 0.0, 0.5], &[0.0, 1.6]),
    ("exchange", 2, &[0.0, 1.0, 1.0, 0.0], &[-1.0, 0.0, 1.0, -1.0], &[1.0, 0.0]),
    ("already triangular", 2, &[2.0, 1.0, 0.0, -3.0], &[2.0, 1.0, 0.0, -3.0], &[0.0, 0.0]),
    ("one entry", 1, &[-7.0], &[-7.0], &[0.0]),
    ("one row", 3, &[1.0, 2.0, 3.0], &[1.0, 2.0, 3.0], &[0.0]),
    (
        "squares underflow below a large diagonal",
        2,
        &[1.0, 1.0, 1e-30, 2.0],
        &[-1.0, -1.0, 5e-31, 2.0],
        &[2.0, 0.0],
    ),
    (
        "squares underflow below a large row",
        2,
        &[1.0, 1.0, 0.0, 1e-30, 0.0, 1e-30],
        &[1.0, 1.0, 0.0, -SQRT_2 * 1e-30, 0.0, SQRT_2 - 1.0],
        &[0.0, 1.0 + 1.0 / SQRT_2],
    ),
];

pub(super) fn cases(suite: &mut Suite<'_>, target: &dyn Target) {
    for &(name, columns, a, h, tau) in KNOWN {
        let problem = Problem::new(Shape::new(1, a.len() / columns, columns));
        for way in target.qr_ways(&problem, Accuracy::Full) {
            suite.case(&format!("qr/known/{name}/{}", way.name()), || {
                let (found_h, found_tau) = factor(target, &problem, &way, a)?;
                let close =
                    |(found, expected): (&f32, &f32)| (found - expected).abs() <= 2e-6 * expected.abs();
                ensure!(found_h.iter().zip(h).all(close), "H is {found_h:?}, not {h:?}");
                ensure!(found_tau.iter().zip(tau).all(close), "tau is {found_tau:?}, not {tau:?}");
                Ok(())
            });
        }
    }
}
