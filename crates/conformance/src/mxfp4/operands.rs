//! The operands of a multiplication by MXFP4 weights, and the check of its product.

use half::bf16;
use kernwright_mxfp4::{Activations, Element, Layout, Problem, ScaleRule};

use super::codec_cases::arranged;
use super::measure::measure;
use super::reference;
use crate::random::Random;
use crate::suite::{Checked, ensure};
use crate::target::{Target, Way};

/// M, N, K and the weights' layout.
pub(super) type Size = (usize, usize, usize, Layout);

/// Row-major A, and plain weights.
pub(super) struct Operands<T = bf16> {
    pub(super) a: Vec<T>,
    pub(super) codes: Vec<u8>,
    pub(super) scales: Vec<u8>,
}

impl<T: Element> Operands<T> {
    /// A's blocks lie near 2^`exponent` and the weights' near its inverse, each within 2^`spread`.
    pub(super) fn random((m, n, k, _): Size, exponent: i32, spread: i32, seed: u64) -> Self {
        let mut random = Random::new(seed, 0);
        let mut a = Vec::with_capacity(m * k);
        for _ in 0..m * k / 32 {
            let unit = ((exponent + random.0.i32(-spread..=spread)) as f32).exp2();
            a.extend((0..32).map(|_| T::nearest(unit * random.normal())));
        }
        let codes = (0..n * k / 2).map(|_| random.0.u8(..)).collect();
        let scales =
            (0..n * k / 32).map(|_| (127 - exponent + random.0.i32(-spread..=spread)) as u8).collect();
        Self { a, codes, scales }
    }

    pub(super) fn ones((m, n, k, _): Size) -> Self {
        Self { a: vec![T::nearest(1.0); m * k], codes: vec![0x22; n * k / 2], scales: vec![127; n * k / 32] }
    }

    /// Rows `a` of one block, and the identity.
    pub(super) fn by_identity(a: Vec<T>) -> Self {
        let identity: Vec<_> = (0..32 * 32).map(|at| f64::from(at / 32 == at % 32)).collect();
        let (codes, scales) = reference::quantize(&identity, ScaleRule::Floor);
        Self { a, codes, scales }
    }

    pub(super) fn multiply(
        &self,
        target: &dyn Target,
        problem: &Problem,
        way: &Way,
        m: usize,
    ) -> Checked<Vec<T>> {
        let c = target.matmul(
            problem,
            way,
            m,
            bytemuck::cast_slice(&self.a),
            &arranged(target, &self.codes, &self.scales, problem.weights)?,
            &[],
        )?;
        ensure!(c.len() == m * problem.weights.rows(), "C has {} entries", c.len());
        Ok(bytemuck::cast_vec(c))
    }

    pub(super) fn expect_right(&self, m: usize, activations: Activations, c: &[T]) -> Checked {
        let errors = measure(m, &self.a, activations, &self.codes, &self.scales, c);
        ensure!(errors.wrong == 0, "{errors}");
        Ok(())
    }
}
