//! The rule that quantises a row of A to E4M3, for the host and for the kernels that multiply in bf16 or f32.

use gpu_core::declare::Specialise;
use gpu_core::{ArtifactFormat, Capabilities, Plan, Region, pieces};
use kernwright_kernels_cuda as cuda;
use kernwright_kernels_wgsl as wgsl;

use crate::BLOCK;
use crate::kernels::{THREADS, VALUE_BYTES, most_items};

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

gpu_core::arguments! {
    pub(crate) struct RoundArguments {
        a: Region as { cuda: "const uint4", wgsl: "vec4u" },
        rounded: Region as { cuda: "uint4", wgsl: "vec4u" },
        rows: usize,
        k_blocks: usize,
    }
}

gpu_core::kernel! {
    pub(crate) struct RoundFp8 {}
    entry: "mxfp4_round_fp8",
    sources: [cuda::source("mxfp4/round_fp8.cu"), wgsl::source("mxfp4/round_fp8.wgsl")],
    arguments: RoundArguments,
}

/// Writes the rows of `a`, each of `k_blocks`, to `rounded` as the bf16 values of their codes.
pub(crate) fn launch_rounding(
    plan: &mut Plan,
    caps: &Capabilities,
    (a, rounded): (Region, Region),
    k_blocks: usize,
) {
    let row_bytes = k_blocks * BLOCK * VALUE_BYTES;
    let shared_bytes = if caps.accepts(ArtifactFormat::CudaSource) { THREADS * size_of::<u32>() } else { 0 };
    for rows in pieces(0..a.bytes as usize / row_bytes.max(1), most_items(caps, row_bytes)) {
        let part = |all: Region| {
            all.slot.region(all.offset + (rows.start * row_bytes) as u64, (rows.len() * row_bytes) as u64)
        };
        let arguments = RoundArguments { a: part(a), rounded: part(rounded), rows: rows.len(), k_blocks };
        let launch = plan.call(RoundFp8 {}.on(caps), arguments, caps.folded_grid(rows.len()), THREADS);
        launch.shared(shared_bytes).dependent = caps.features.dependent_launch;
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
