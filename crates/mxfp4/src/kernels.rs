//! The portable kernels in whichever language a device takes, and launches of the quantiser.

use std::ops::Range;

use gpu_core::{
    ArtifactFormat, Capabilities, ElementType, Error, Kernel, Plan, Region, Result, SlotId, pieces,
};
use kernwright_kernels_cuda as cuda;
use kernwright_kernels_wgsl as wgsl;

use crate::format::BAND_ROWS;
use crate::{Activations, Format, Layout};

/// The size of every portable kernel's block.
pub(crate) const THREADS: usize = 256;
/// In CUDA, the rows and columns of C that a portable block makes, and its shared memory.
pub(crate) const PORTABLE_SIDE: usize = 32;
pub(crate) const PORTABLE_SHARED_BYTES: usize = 2 * PORTABLE_SIDE * 33 * 4;
/// In WGSL, the rows and the columns of C that a workgroup makes, its size, and the size of a block of staged A.
pub(crate) const WGSL_TILE: [usize; 2] = [8, 16];
pub(crate) const WGSL_THREADS: usize = 128;
pub(crate) const STAGED_BLOCK_BYTES: usize = 9 * 16;
/// What vector loads need of an address.
pub(crate) const VECTOR: u64 = 16;

#[derive(Clone, Copy)]
pub(crate) enum Portable {
    Quantize,
    Dequantize,
    Convert,
    Multiply,
    Route,
    Grouped,
    Combine,
}

impl Portable {
    pub(crate) fn kernel(self, caps: &Capabilities) -> Kernel {
        let (entry, cuda, wgsl) = match self {
            Self::Quantize => ("mxfp4_quantize", cuda::MXFP4_QUANTIZE, wgsl::MXFP4_QUANTIZE),
            Self::Dequantize => ("mxfp4_dequantize", cuda::MXFP4_DEQUANTIZE, wgsl::MXFP4_DEQUANTIZE),
            Self::Convert => ("mxfp4_convert", cuda::MXFP4_CONVERT, wgsl::MXFP4_CONVERT),
            Self::Multiply => ("mxfp4_multiply", cuda::MXFP4_MULTIPLY, wgsl::MXFP4_MULTIPLY),
            Self::Route => ("experts_route", cuda::EXPERTS_ROUTE, wgsl::EXPERTS_ROUTE),
            Self::Grouped => ("experts_portable", cuda::EXPERTS_PORTABLE, wgsl::EXPERTS_PORTABLE),
            Self::Combine => ("experts_combine", cuda::EXPERTS_COMBINE, wgsl::EXPERTS_COMBINE),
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
    Ok(kernel.with("TYPE", type_code(element)? as i32))
}

/// The kernels' number for a type.
pub(crate) fn type_code(element: ElementType) -> Result<usize> {
    let types = [ElementType::Bf16, ElementType::F16, ElementType::F32];
    types.iter().position(|&known| known == element).ok_or_else(|| {
        Error::InvalidArgument(format!("MXFP4 converts to and from bf16, f16 and f32, not {element}"))
    })
}

/// For a device that cuts loops short. Half of lavapipe's iterations are left for fixed work.
pub(crate) const MOST_ITERATIONS: usize = 1 << 15;

/// Fails if a multiplication whose rows have so many `blocks` could pass those, were all to take the careful path.
pub(crate) fn expect_short_products(caps: &Capabilities, blocks: usize) -> Result<()> {
    caps.expect_short_loops(5 * blocks, MOST_ITERATIONS)
}

/// Launches the WGSL kernel that stages A, whose rows have so many `blocks`.
pub(crate) fn launch_stage(
    plan: &mut Plan,
    caps: &Capabilities,
    activations: Activations,
    blocks: usize,
    regions @ [_, staged]: [Region; 2],
) -> Result<()> {
    let kernel = Kernel::from_text(ArtifactFormat::Wgsl, "mxfp4_stage", wgsl::MXFP4_STAGE);
    let kernel = typed(kernel, activations.element())?.with("QUANTIZED", activations.rule().is_some().into());
    if let Some(rows) = (staged.bytes as usize).checked_div(blocks * STAGED_BLOCK_BYTES) {
        launch_flat(plan, caps, kernel, 8 * rows * blocks, regions, [rows, blocks, activations.bias()]);
    }
    Ok(())
}

/// Cuts the rows of matrices into bands that a kernel can be given at once, in each of their `formats`.
pub(crate) fn bands<const N: usize>(
    caps: &Capabilities,
    formats: [Format; N],
) -> impl Iterator<Item = Range<usize>> + use<N> {
    let largest = formats.iter().map(|format| format.with_rows(BAND_ROWS).codes_bytes()).fold(0, usize::max);
    pieces(
        0..formats[0].rows(),
        most_items(caps, largest).saturating_mul(BAND_ROWS).min(formats[0].rows().max(1)),
    )
}

/// Adds the slots of the codes and scales of weights that are to be multiplied.
pub(crate) fn declare_weights(plan: &mut Plan, format: Format) -> [SlotId; 2] {
    let scales_alignment = if format.layout() == Layout::Prepacked { VECTOR } else { 1 };
    [
        plan.input("codes", format.codes_bytes() as u64, VECTOR),
        plan.input("scales", format.scales_bytes() as u64, scales_alignment),
    ]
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
pub(crate) fn items(slot: SlotId, items: &Range<usize>, size: usize) -> Region {
    slot.region((items.start * size) as u64, (items.len() * size) as u64)
}

/// The most items of `size` bytes that a kernel can be given at once, and at least one.
pub(crate) fn most_items(caps: &Capabilities, size: usize) -> usize {
    usize::try_from(caps.limits.region_bytes / size.max(1) as u64).unwrap_or(usize::MAX).max(1)
}
