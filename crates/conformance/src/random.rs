//! Seeded random data that is the same on every machine and thread count.

use half::bf16;
use rayon::prelude::*;

pub(crate) struct Random(pub(crate) fastrand::Rng);

impl Random {
    /// Stream `stream` of `seed`.
    pub(crate) fn new(seed: u64, stream: usize) -> Self {
        Self(
            fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed).u64(..).wrapping_add(stream as u64))
                .fork(),
        )
    }

    pub(crate) fn normal(&mut self) -> f32 {
        let radius = (-2.0 * (1.0 - self.0.f64()).ln()).sqrt() as f32;
        radius * (std::f32::consts::TAU * self.0.f32()).cos()
    }
}

/// `count` standard normal values.
pub fn normal(count: usize, seed: u64) -> Vec<f32> {
    let mut values = vec![0.0; count];
    values.par_chunks_mut(1 << 16).enumerate().for_each(|(stream, values)| {
        let mut random = Random::new(seed, stream);
        values.fill_with(|| random.normal());
    });
    values
}

/// The same, rounded to bf16.
pub fn normal_bf16(count: usize, seed: u64) -> Vec<bf16> {
    normal(count, seed).into_par_iter().map(bf16::from_f32).collect()
}
