//! What the declarations of kernels in f32 and f64 share.

use gpu_core::declare::Source;
use gpu_core::{ArtifactFormat, Capabilities, ElementType, Error, MatrixUnit, Result};

/// What the largest tiles of a portable kernel take in f64, with room to spare.
const DOUBLE_SHARED_BYTES: u32 = 28 << 10;

/// A CUDA kernel whose regions may be of `real`, which its constant `double` chooses.
pub const fn cuda(file: &'static str) -> Source {
    kernwright_kernels_cuda::source(file).with_types("dense/real.cuh")
}

pub use kernwright_kernels_wgsl::source as wgsl;

/// The dynamic shared memory of a kernel that needs `bytes`. WGSL has none, and declares its own.
pub fn dynamic_shared(caps: &Capabilities, bytes: usize) -> usize {
    if caps.features.dynamic_shared { bytes } else { 0 }
}

/// Whether it has NVIDIA's tensor cores, and with them warps of 32 that shuffle, and `cp.async`.
pub fn has_tensor_cores(caps: &Capabilities) -> bool {
    caps.has(MatrixUnit::MmaSync) && caps.accepts(ArtifactFormat::CudaSource)
}

/// Fails unless a device with `caps` can work in `real`.
pub(crate) fn expect_type(caps: &Capabilities, real: ElementType) -> Result<()> {
    let (name, shared_bytes) = (&caps.identity.name, caps.limits.shared_bytes);
    if !caps.element_types.contains(&real) {
        return Err(Error::Unsupported(format!("{name} cannot compute in {real}; use f32, or the host")));
    }
    if real != ElementType::F32 && shared_bytes < DOUBLE_SHARED_BYTES {
        return Err(Error::Unsupported(format!(
            "{name} cannot compute in {real} with {shared_bytes} bytes of shared memory; open it with at least \
             {DOUBLE_SHARED_BYTES}, or use f32 or the host"
        )));
    }
    Ok(())
}

gpu_core::arguments! {
    /// A real number, for the kernels' `from_words`.
    #[derive(Clone, Copy, Debug)]
    pub struct Words {
        /// The low half of an f64.
        low: u32,
        /// Its high half, or an f32.
        high: u32,
    }
}

impl Words {
    /// `value`, in the type `real`.
    pub fn new(value: f64, real: ElementType) -> Self {
        match real {
            ElementType::F64 => Self { low: value.to_bits() as u32, high: (value.to_bits() >> 32) as u32 },
            _ => Self { low: 0, high: (value as f32).to_bits() },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn f64_with_too_little_shared_memory_is_refused_for_that() {
        let mut caps = gpu_core::profiles::webgpu_minimum();
        caps.element_types.push(ElementType::F64);
        let refusal = expect_type(&caps, ElementType::F64).unwrap_err().to_string();
        assert!(refusal.contains("16384 bytes of shared memory"), "{refusal}");
    }
}
