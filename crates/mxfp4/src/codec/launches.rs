//! The kernels that quantise, dequantise and change layout, and their launches.

use std::ops::Range;

use gpu_core::declare::Specialise;
use gpu_core::{ArtifactFormat, Capabilities, Plan, Region};
use kernwright_kernels_cuda as cuda;
use kernwright_kernels_wgsl as wgsl;

use crate::kernels::{Encoded, KernelLayout, Type, bands, launch_flat};
use crate::{Format, ScaleRule};

gpu_core::arguments! {
    pub(crate) struct QuantizeArguments {
        values: Region as { cuda: "const uint4", wgsl: "u32" },
        codes: Region as { cuda: "uint4", wgsl: "u32" },
        /// In WGSL, four invocations share each word.
        scales: Region as { cuda: "u8", wgsl: "atomic<u32>" },
        blocks: usize,
        scale_carry: u32,
    }
}

gpu_core::kernel! {
    pub(crate) struct QuantizeKernel {
        value_type: Type = Type::Bf16,
    }
    entry: "mxfp4_quantize",
    sources: [cuda::source("mxfp4/quantize.cu"), wgsl::source("mxfp4/quantize.wgsl")],
    arguments: QuantizeArguments,
}

gpu_core::arguments! {
    pub(crate) struct DequantizeArguments {
        values: Region as { cuda: "uint4", wgsl: "u32" },
        codes: Region as { cuda: "const u32", wgsl: "u32" },
        scales: Region as { cuda: "const u8", wgsl: "u32" },
        blocks: usize,
    }
}

gpu_core::kernel! {
    pub(crate) struct DequantizeKernel {
        value_type: Type = Type::Bf16,
    }
    entry: "mxfp4_dequantize",
    sources: [cuda::source("mxfp4/dequantize.cu"), wgsl::source("mxfp4/dequantize.wgsl")],
    arguments: DequantizeArguments,
}

gpu_core::arguments! {
    pub(crate) struct ConvertArguments {
        codes: Region as { cuda: "const uint4", wgsl: "vec4u" },
        scales: Region as { cuda: "const u8", wgsl: "u32" },
        new_codes: Region as { cuda: "uint4", wgsl: "vec4u" },
        /// In WGSL, four invocations share each word.
        new_scales: Region as { cuda: "u8", wgsl: "atomic<u32>" },
        rows: usize,
        k_blocks: usize,
        old_layout: KernelLayout,
        new_layout: KernelLayout,
        /// The rows that the new scales have room for.
        padded_rows: usize,
        /// And their blocks.
        padded_blocks: usize,
    }
}

gpu_core::kernel! {
    pub(crate) struct ConvertKernel {}
    entry: "mxfp4_convert",
    sources: [cuda::source("mxfp4/convert.cu"), wgsl::source("mxfp4/convert.wgsl")],
    arguments: ConvertArguments,
}

/// Quantises `values` to the plain matrix `to`.
pub(crate) fn launch_encode(
    plan: &mut Plan,
    caps: &Capabilities,
    (values, value_type): (Region, Type),
    rule: ScaleRule,
    Encoded { codes, scales }: Encoded,
) {
    let blocks = scales.bytes as usize;
    let arguments = QuantizeArguments { values, codes, scales, blocks, scale_carry: rule.carry() };
    launch_flat(plan, caps, QuantizeKernel { value_type }.on(caps), arguments, blocks);
}

/// The inverse of [`launch_encode`].
pub(crate) fn launch_decode(
    plan: &mut Plan,
    caps: &Capabilities,
    (values, value_type): (Region, Type),
    Encoded { codes, scales }: Encoded,
) {
    let blocks = scales.bytes as usize;
    let threads_of_a_block = if caps.accepts(ArtifactFormat::CudaSource) { 1 } else { 4 };
    let arguments = DequantizeArguments { values, codes, scales, blocks };
    launch_flat(plan, caps, DequantizeKernel { value_type }.on(caps), arguments, threads_of_a_block * blocks);
}

/// Copies a matrix, or a stack of them, to another layout.
pub(crate) fn launch_convert(
    plan: &mut Plan,
    caps: &Capabilities,
    (old, from): (Encoded, Format),
    (new, to): (Encoded, Format),
) {
    let mut launch = |expert: Range<usize>, band: Range<usize>| {
        let (old, new) = (old.band(from, &expert, &band), new.band(to, &expert, &band));
        let (padded_rows, padded_blocks) = to.with_rows(band.len()).padded();
        let arguments = ConvertArguments {
            codes: old.codes,
            scales: old.scales,
            new_codes: new.codes,
            new_scales: new.scales,
            rows: band.len(),
            k_blocks: from.blocks(),
            old_layout: from.layout().into(),
            new_layout: to.layout().into(),
            padded_rows,
            padded_blocks,
        };
        launch_flat(plan, caps, ConvertKernel {}.on(caps), arguments, padded_rows * padded_blocks);
    };
    for expert in (0..to.experts()).filter(|_| to.scales_bytes() > 0) {
        bands(caps, [from, to]).for_each(|band| launch(expert..expert + 1, band));
    }
}
