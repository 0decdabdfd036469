//! The portable kernels in whichever language a device takes, and launches of the quantiser.

use std::ops::Range;

use gpu_core::{ArtifactFormat, Capabilities, ElementType, Error, Kernel, Plan, Region, Result};
use kernwright_kernels_cuda as cuda;
use kernwright_kernels_wgsl as wgsl;

/// The size of every portable kernel's block.
pub(crate) const THREADS: usize = 256;
/// What vector loads need of an address.
pub(crate) const VECTOR: u64 = 16;

#[derive(Clone, Copy)]
pub(crate) enum Portable {
    Quantize,
    Dequantize,
    Convert,
    Multiply,
}

impl Portable {
    pub(crate) fn kernel(self, caps: &Capabilities) -> Kernel {
        let (entry, cuda, wgsl) = match self {
            Self::Quantize => ("mxfp4_quantize", cuda::MXFP4_QUANTIZE, wgsl::MXFP4_QUANTIZE),
            Self::Dequantize => ("mxfp4_dequantize", cuda::MXFP4_DEQUANTIZE, wgsl::MXFP4_DEQUANTIZE),
            Self::Convert => ("mxfp4_convert", cuda::MXFP4_CONVERT, wgsl::MXFP4_CONVERT),
            Self::Multiply => ("mxfp4_multiply", cuda::MXFP4_MULTIPLY, wgsl::MXFP4_MULTIPLY),
        };
        if caps.accepts(ArtifactFormat::CudaSource) {
            Kernel::from_text(ArtifactFormat::CudaSource, entry, cuda)
        } else {
            Kernel::from_text(ArtifactFormat::Wgsl, entry, wgsl)
        }
    }

    /// The kernel for values of type `element`.
    pub(crate) fn typed(self, caps: &Capabilities, element: ElementType) -> Result<Kernel> {
        typed(self.kernel(caps), element)
    }
}

/// `kernel` for values of type `element`.
pub(crate) fn typed(kernel: Kernel, element: ElementType) -> Result<Kernel> {
    let types = [ElementType::Bf16, ElementType::F16, ElementType::F32];
    let code = types.iter().position(|&known| known == element).ok_or_else(|| {
        Error::InvalidArgument(format!("MXFP4 converts to and from bf16, f16 and f32, not {element}"))
    })?;
    Ok(kernel.with("TYPE", code as i32))
}

/// Launches a portable kernel on `threads` threads.
pub(crate) fn launch_flat(
    plan: &mut Plan,
    caps: &Capabilities,
    kernel: Kernel,
    threads: usize,
    regions: impl IntoIterator<Item = Region>,
    scalars: impl IntoIterator<Item = usize>,
) {
    plan.launch(kernel, caps.folded_grid(threads.div_ceil(THREADS)), THREADS)
        .regions(regions)
        .scalars(scalars);
}

/// The part of a slot that holds `items`, each of `size` bytes.
pub(crate) fn items(slot: gpu_core::SlotId, items: &Range<usize>, size: usize) -> Region {
    slot.region((items.start * size) as u64, (items.len() * size) as u64)
}

/// The most items of `size` bytes that a kernel can be given at once, and at least one.
pub(crate) fn most_items(caps: &Capabilities, size: usize) -> usize {
    usize::try_from(caps.limits.region_bytes / size.max(1) as u64).unwrap_or(usize::MAX).max(1)
}
