//! The made-up weights on which candidates are tried and timed.

use gpu_core::{Capabilities, Result};

use crate::memory::{collect, zeros};
use crate::{Format, Matrix, host};

/// Weights that would need more copies than this are too small for their loads to matter.
const MOST_COPIES: usize = 1024;

/// How many copies of weights, of which a run reads so many `bytes`, must be walked for the last-level cache never to
/// hold the next.
pub fn cold_copies(bytes: usize, caps: &Capabilities) -> usize {
    (2 * caps.last_level_cache_bytes() as usize).div_ceil(bytes.max(1)).clamp(1, MOST_COPIES)
}

/// Random codes, with scales within a factor of 2 of 2^`exponent`. The experts of a stack are the first with
/// its bytes rotated, which is quick and leaves padding zero.
pub(crate) fn weights(format: Format, exponent: i8, random: &mut fastrand::Rng) -> Result<Matrix<'static>> {
    let one = format.with_experts(1)?;
    let mut codes = zeros(one.codes_bytes())?;
    random.fill(&mut codes);
    // A tensor scale takes the exponent, or else the scale bytes do.
    let traits = format.encoding().traits();
    let tensor_scale = traits.has_tensor_scales.then(|| f32::from(exponent).exp2());
    let shift = if traits.has_tensor_scales { 0 } else { exponent };
    let scale = || traits.near_one[random.usize(..traits.near_one.len())].wrapping_add_signed(shift);
    let scales = collect(one.scales_bytes(), std::iter::repeat_with(scale))?;
    // The conversion zeroes the padding.
    let first = host::convert(&Matrix::new(one, codes, scales)?, format.layout())?;
    let mut codes = zeros(format.codes_bytes())?;
    for (expert, own) in (0..).zip(codes.chunks_mut(one.codes_bytes().max(1))) {
        own.iter_mut().zip(first.codes()).for_each(|(to, byte): (&mut u8, _)| *to = byte.rotate_left(expert));
    }
    Matrix::new(format, codes, collect(format.scales_bytes(), first.scales().iter().copied().cycle())?)?
        .with_tensor_scales(tensor_scale.as_slice())
}

#[cfg(test)]
mod tests {
    use gpu_core::profiles;

    use super::*;

    #[test]
    fn the_smallest_ranking_weights_are_walked_beyond_every_cache() {
        let bytes = 2880 * 512 / 2;
        for (caps, cache_mib) in [(profiles::h100(), 50), (profiles::b200(), 126), (profiles::mi355x(), 256)]
        {
            assert!(cold_copies(bytes, &caps) * bytes >= 2 * (cache_mib << 20), "{}", caps.identity.name);
        }
    }
}
