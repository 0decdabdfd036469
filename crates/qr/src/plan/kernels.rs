//! The portable kernels, in whichever language and type a plan needs.

use gpu_core::{ArtifactFormat, Capabilities, ElementType, Error, Kernel, Result};
use kernwright_kernels_cuda as cuda;
use kernwright_kernels_wgsl as wgsl;

/// What the update kernel's tiles take in f64, with room to spare.
const DOUBLE_SHARED_BYTES: u32 = 28 << 10;

/// A kernel's entry, and its CUDA and WGSL sources.
pub(crate) struct Source(
    &'static str,
    pub(crate) &'static cuda::Source,
    pub(crate) &'static [wgsl::Source; 2],
);

pub(crate) static SCALE: Source = Source("qr_scale", &cuda::QR_SCALE, &wgsl::QR_SCALE);
pub(crate) static PANEL: Source = Source("qr_panel", &cuda::QR_PANEL, &wgsl::QR_PANEL);
pub(crate) static GRAM: Source = Source("qr_gram", &cuda::QR_GRAM, &wgsl::QR_GRAM);
pub(crate) static GATHER: Source = Source("qr_gather", &cuda::QR_GATHER, &wgsl::QR_GATHER);
pub(crate) static UPDATE: Source = Source("qr_update", &cuda::QR_UPDATE, &wgsl::QR_UPDATE);
pub(crate) static PACKED: Source = Source("qr_packed", &cuda::QR_PACKED, &wgsl::QR_PACKED);
pub(super) static TINY: Source = Source("qr_tiny", &cuda::QR_TINY, &wgsl::QR_TINY);
pub(super) static COPY: Source = Source("qr_copy", &cuda::QR_COPY, &wgsl::QR_COPY);
pub(super) static TRIANGLE: Source = Source("qr_triangle", &cuda::QR_TRIANGLE, &wgsl::QR_TRIANGLE);

impl Source {
    /// The kernel, and its dynamic shared memory: `shared` bytes in CUDA, and none in WGSL.
    pub(super) fn kernel(&self, caps: &Capabilities, real: ElementType, shared: usize) -> (Kernel, usize) {
        let (Self(entry, cuda, wgsl), double) = (self, real == ElementType::F64);
        if caps.accepts(ArtifactFormat::CudaSource) {
            (Kernel::from_text(ArtifactFormat::CudaSource, entry, cuda).with("DOUBLE", double.into()), shared)
        } else {
            (Kernel::from_text(ArtifactFormat::Wgsl, entry, wgsl[usize::from(double)]), 0)
        }
    }
}

/// Fails unless a device with `caps` can work in `real`.
pub(super) fn expect_type(caps: &Capabilities, real: ElementType) -> Result<()> {
    if caps.element_types.contains(&real)
        && (real == ElementType::F32 || caps.limits.shared_bytes >= DOUBLE_SHARED_BYTES)
    {
        return Ok(());
    }
    Err(Error::Unsupported(format!("{} cannot compute in {real}; use f32, or the host", caps.identity.name)))
}

/// `value` as two 32-bit scalars, for the kernels' `from_words`.
pub(super) fn words(value: f64, real: ElementType) -> [usize; 2] {
    let bits =
        if real == ElementType::F64 { value.to_bits() } else { u64::from((value as f32).to_bits()) << 32 };
    [bits as u32 as usize, (bits >> 32) as usize]
}
