//! Values of any element type, as bytes and as f64.

use bytemuck::pod_collect_to_vec;
use gpu_core::ElementType::{self, Bf16, F16, I32, I64};
use half::{bf16, f16};

/// What outputs hold before a run. It reads as NaN in every float type, and as the NaN scale.
pub(crate) const POISON: u8 = 0xff;

/// The spacing of `T` at 1, where it is f32 or f64.
pub(crate) fn epsilon<T>() -> f64 {
    epsilon_and_least::<T>().0
}

/// That, and its least normal number.
pub(crate) fn epsilon_and_least<T>() -> (f64, f64) {
    if size_of::<T>() == size_of::<f64>() {
        (f64::EPSILON, f64::MIN_POSITIVE)
    } else {
        (f32::EPSILON.into(), f32::MIN_POSITIVE.into())
    }
}

/// The values of `bytes`.
pub(crate) fn decode(bytes: &[u8], element: ElementType) -> Vec<f64> {
    fn all<T: bytemuck::Pod + Into<f64>>(bytes: &[u8]) -> Vec<f64> {
        pod_collect_to_vec::<u8, T>(bytes).into_iter().map(Into::into).collect()
    }
    match element {
        Bf16 => all::<bf16>(bytes),
        F16 => all::<f16>(bytes),
        I32 => all::<i32>(bytes),
        I64 => pod_collect_to_vec::<u8, i64>(bytes).into_iter().map(|x| x as f64).collect(),
        _ => all::<f32>(bytes),
    }
}

/// Rounds through f32, since `from_f64` takes a value just beyond a tie for the tie.
pub(crate) fn encode(values: &[f64], element: ElementType) -> Vec<u8> {
    let values = values.iter();
    match element {
        Bf16 => values.flat_map(|&x| bf16::from_f32(x as f32).to_ne_bytes()).collect(),
        F16 => values.flat_map(|&x| f16::from_f32(x as f32).to_ne_bytes()).collect(),
        I32 => values.flat_map(|&x| (x as i32).to_ne_bytes()).collect(),
        I64 => values.flat_map(|&x| (x as i64).to_ne_bytes()).collect(),
        _ => values.flat_map(|&x| (x as f32).to_ne_bytes()).collect(),
    }
}
