//! The kernels that quantise, dequantise and change layout, and their launches.

use std::ops::Range;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{ArtifactFormat, Capabilities, Plan, Region, Scratch, pieces};
use kernwright_kernels_cuda as cuda;
use kernwright_kernels_wgsl as wgsl;

use crate::kernels::{
    Encoded, KernelEncoding, KernelLayout, Type, bands, launch_flat, launch_rows, most_items, present,
    rows_of,
};
use crate::{BLOCK, Encoding, Format, Quantizer, TensorScale};

gpu_core::arguments! {
    pub(crate) struct QuantizeArguments {
        values: Region as { cuda: "const uint4", wgsl: "u32" },
        codes: Region as { cuda: "uint4", wgsl: "u32" },
        /// In WGSL, four invocations share each word.
        scales: Region as { cuda: "u8", wgsl: "atomic<u32>" },
        /// The one that all the rows have.
        tensor_scale: Option<Region> as { cuda: "const float", wgsl: "u32" },
        spans: usize,
        scale_carry: u32,
    }
}

gpu_core::kernel! {
    pub(crate) struct QuantizeKernel {
        value_type: Type = Type::Bf16,
        encoding: KernelEncoding = KernelEncoding::Mxfp4,
    }
    entry: "mxfp4_quantize",
    sources: [cuda::source("mxfp4/quantize.cu"), wgsl::source("mxfp4/quantize.wgsl")],
    arguments: QuantizeArguments,
}

gpu_core::arguments! {
    struct RowPeaksArguments {
        values: Region as { cuda: "const uint4", wgsl: "u32" },
        peaks: Region as { cuda: "u32", wgsl: "u32" },
        rows: usize,
        k_spans: usize,
    }
}

gpu_core::kernel! {
    struct RowPeaks {
        value_type: Type = Type::Bf16,
        encoding: KernelEncoding = KernelEncoding::Nvfp4,
    }
    entry: "mxfp4_row_peaks",
    sources: [cuda::source("mxfp4/row_peaks.cu"), wgsl::source("mxfp4/row_peaks.wgsl")],
    arguments: RowPeaksArguments,
}

gpu_core::arguments! {
    struct TensorScaleArguments {
        /// Unless the scale is given, they start as the rows' peaks.
        tensor_scales: Region as { cuda: "u32", wgsl: "u32" },
        rows: usize,
        /// The bits of the scale, or 0.
        given: u32,
    }
}

gpu_core::kernel! {
    struct TensorScaleKernel {}
    entry: "mxfp4_tensor_scale",
    sources: [cuda::source("mxfp4/tensor_scale.cu"), wgsl::source("mxfp4/tensor_scale.wgsl")],
    arguments: TensorScaleArguments,
}

/// The kernels that no multiplication launches.
pub(crate) const TENSOR_SCALE_KERNELS: [&Declaration; 2] =
    [RowPeaks::DECLARATION, TensorScaleKernel::DECLARATION];

gpu_core::arguments! {
    pub(crate) struct DequantizeArguments {
        values: Region as { cuda: "uint4", wgsl: "u32" },
        codes: Region as { cuda: "const u32", wgsl: "u32" },
        scales: Region as { cuda: "const u8", wgsl: "u32" },
        /// Those of every row, in this launch or not.
        tensor_scales: Option<Region> as { cuda: "const float", wgsl: "u32" },
        spans: usize,
        /// The spans of a row.
        k_spans: usize,
        /// Those that earlier launches have taken.
        earlier_spans: usize,
    }
}

gpu_core::kernel! {
    pub(crate) struct DequantizeKernel {
        value_type: Type = Type::Bf16,
        encoding: KernelEncoding = KernelEncoding::Mxfp4,
    }
    entry: "mxfp4_dequantize",
    sources: [cuda::source("mxfp4/dequantize.cu"), wgsl::source("mxfp4/dequantize.wgsl")],
    arguments: DequantizeArguments,
}

gpu_core::arguments! {
    pub(crate) struct ConvertArguments {
        /// These four are absent if K is 0.
        codes: Option<Region> as { cuda: "const uint4", wgsl: "vec2u" },
        scales: Option<Region> as { cuda: "const u8", wgsl: "u32" },
        new_codes: Option<Region> as { cuda: "uint4", wgsl: "vec2u" },
        /// In WGSL, four invocations share each word.
        new_scales: Option<Region> as { cuda: "u8", wgsl: "atomic<u32>" },
        tensor_scales: Option<Region> as { cuda: "const u32", wgsl: "u32" },
        new_tensor_scales: Option<Region> as { cuda: "u32", wgsl: "u32" },
        rows: usize,
        k_spans: usize,
        old_layout: KernelLayout,
        new_layout: KernelLayout,
        /// The rows that the new scales have room for.
        padded_rows: usize,
        /// And their spans, or 1 if that is none.
        padded_spans: usize,
    }
}

gpu_core::kernel! {
    pub(crate) struct ConvertKernel {
        encoding: KernelEncoding = KernelEncoding::Mxfp4,
    }
    entry: "mxfp4_convert",
    sources: [cuda::source("mxfp4/convert.cu"), wgsl::source("mxfp4/convert.wgsl")],
    arguments: ConvertArguments,
}

/// Row-major values, and their plain matrix.
#[derive(Clone, Copy)]
pub(crate) struct Pair {
    pub(crate) values: Region,
    pub(crate) value_type: Type,
    pub(crate) matrix: Encoded,
    pub(crate) format: Format,
}

impl Pair {
    /// bf16 `values`, with room in `scratch` for their blocks in MXFP4.
    pub(crate) fn in_scratch(plan: &mut Plan, scratch: &mut Scratch, values: Region) -> Self {
        let format = Format::of_blocks(values.bytes as usize / (BLOCK * Type::Bf16.bytes()));
        Self { values, value_type: Type::Bf16, matrix: Encoded::in_scratch(plan, scratch, format), format }
    }

    /// Its spans, in runs that a kernel can be given at once: each with its values, codes and scales.
    fn pieces(self, caps: &Capabilities) -> impl Iterator<Item = (Range<usize>, [Region; 3])> + use<> {
        let encoding = self.format.encoding();
        let span_bytes = encoding.span() * self.value_type.bytes();
        let parts =
            [(self.values, span_bytes), (self.matrix.codes, encoding.span_bytes()), (self.matrix.scales, 1)];
        pieces(0..self.format.scales_bytes(), most_items(caps, span_bytes))
            .map(move |spans| (spans.clone(), parts.map(|(all, size)| rows_of(all, &spans, size))))
    }

    pub(crate) fn launch_encode(self, plan: &mut Plan, caps: &Capabilities, quantizer: Quantizer) {
        let scale_carry = match quantizer {
            Quantizer::Mxfp4(rule) => rule.carry(),
            Quantizer::Nvfp4(scale) => {
                self.launch_tensor_scale(plan, caps, scale);
                0
            }
        };
        let kernel = QuantizeKernel { value_type: self.value_type, encoding: self.format.encoding().into() };
        for (spans, [values, codes, scales]) in self.pieces(caps) {
            let (tensor_scale, spans) = (self.matrix.tensor_scales, spans.len());
            let arguments = QuantizeArguments { values, codes, scales, tensor_scale, spans, scale_carry };
            launch_flat(plan, caps, kernel.on(caps), arguments, spans);
        }
    }

    fn launch_tensor_scale(self, plan: &mut Plan, caps: &Capabilities, scale: TensorScale) {
        let Some(tensor_scales) = self.matrix.tensor_scales else { return };
        let (rows, row_bytes) = (self.format.rows(), self.format.columns() * self.value_type.bytes());
        // With no columns there is nothing to measure, so the least scale is given unless the caller gave one.
        let scale = if row_bytes == 0 { scale.max(TensorScale::of::<f32>(&[])) } else { scale };
        let kernel = RowPeaks { value_type: self.value_type, encoding: Encoding::Nvfp4.into() };
        for rows in pieces(0..rows, most_items(caps, row_bytes)).filter(|_| scale == TensorScale::MEASURED) {
            let arguments = RowPeaksArguments {
                values: rows_of(self.values, &rows, row_bytes),
                peaks: rows_of(tensor_scales, &rows, size_of::<f32>()),
                rows: rows.len(),
                k_spans: self.format.spans(),
            };
            launch_rows(plan, caps, kernel.on(caps), arguments, rows.len());
        }
        let arguments = TensorScaleArguments { tensor_scales, rows, given: scale.bits() };
        launch_rows(plan, caps, TensorScaleKernel {}.on(caps), arguments, 1);
    }

    pub(crate) fn launch_decode(self, plan: &mut Plan, caps: &Capabilities) {
        // The elements that a thread decodes.
        const CUDA_ELEMENTS: usize = 32;
        const WGSL_ELEMENTS: usize = 8;
        let each = if caps.accepts(ArtifactFormat::CudaSource) { CUDA_ELEMENTS } else { WGSL_ELEMENTS };
        let encoding = self.format.encoding();
        let kernel = DequantizeKernel { value_type: self.value_type, encoding: encoding.into() };
        for (spans, [values, codes, scales]) in self.pieces(caps) {
            let arguments = DequantizeArguments {
                values,
                codes,
                scales,
                tensor_scales: self.matrix.tensor_scales,
                spans: spans.len(),
                k_spans: self.format.spans(),
                earlier_spans: spans.start,
            };
            launch_flat(
                plan,
                caps,
                kernel.on(caps),
                arguments,
                (spans.len() * encoding.span()).div_ceil(each),
            );
        }
    }
}

/// The `weights` in the layout of `to`: themselves, or else a copy in `scratch` that shares their tensor scales.
pub(crate) fn converted(
    plan: &mut Plan,
    caps: &Capabilities,
    scratch: &mut Scratch,
    (weights, from): (Encoded, Format),
    to: Format,
) -> Encoded {
    if from == to {
        return weights;
    }
    let new = Encoded::in_scratch(plan, scratch, to);
    launch_convert(plan, caps, (Encoded { tensor_scales: None, ..weights }, from), (new, to));
    Encoded { tensor_scales: weights.tensor_scales, ..new }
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
        let (padded_rows, padded_spans) = to.with_rows(band.len()).padded();
        let padded_spans = padded_spans.max(1);
        let arguments = ConvertArguments {
            codes: present(old.codes),
            scales: present(old.scales),
            new_codes: present(new.codes),
            new_scales: present(new.scales),
            tensor_scales: old.tensor_scales,
            new_tensor_scales: new.tensor_scales,
            rows: band.len(),
            k_spans: from.spans(),
            old_layout: from.layout().into(),
            new_layout: to.layout().into(),
            padded_rows,
            padded_spans,
        };
        launch_flat(
            plan,
            caps,
            ConvertKernel { encoding: to.encoding().into() }.on(caps),
            arguments,
            padded_rows * padded_spans,
        );
    };
    // Rows of no columns still have their tensor scales.
    for expert in (0..to.experts()).filter(|_| to.scales_bytes() > 0 || old.tensor_scales.is_some()) {
        bands(caps, [from, to]).for_each(|band| launch(expert..expert + 1, band));
    }
}
