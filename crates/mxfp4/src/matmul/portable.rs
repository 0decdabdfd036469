//! The portable family, which multiplies in plain f32 on any device. In CUDA, A is first quantised into scratch.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{ArtifactFormat, Capabilities, Plan, Region, Result};
use kernwright_kernels_cuda as cuda;
use kernwright_tuning::Family;

use super::planner::Planner;
use super::problem::Product;
use super::wgsl;
use crate::codec::launches::{ConvertKernel, QuantizeKernel};
use crate::kernels::{KernelEncoding, KernelLayout, THREADS, Type, present};
use crate::portable::{CUDA_SHARED_BYTES, CUDA_SIDE};
use crate::rounding;

gpu_core::arguments! {
    struct MultiplyArguments {
        /// Its values, or if QUANTIZED its codes. It and the weights are absent if K is 0.
        a: Option<Region> as { cuda: "const u16" },
        a_scales: Option<Region> as { cuda: "const u8" },
        codes: Option<Region> as { cuda: "const u16" },
        scales: Option<Region> as { cuda: "const u8" },
        tensor_scales: Option<Region> as { cuda: "const float" },
        bias: Option<Region> as { cuda: "const u16" },
        c: Region as { cuda: "u16" },
        m: usize,
        n: usize,
        k_blocks: usize,
        /// The bits of an f32 that multiplies the tensor scales.
        input_scale: u32,
    }
}

gpu_core::kernel! {
    struct Multiply {
        a_type: Type = Type::Bf16,
        encoding: KernelEncoding = KernelEncoding::Mxfp4,
        layout: KernelLayout = KernelLayout::Plain,
        /// Whether A is plain MXFP4.
        quantized: bool = true,
        shared_bytes: usize = CUDA_SHARED_BYTES,
    }
    entry: "mxfp4_multiply",
    sources: [cuda::source("mxfp4/multiply.cu")],
    arguments: MultiplyArguments,
}

pub(super) struct Portable;

impl fmt::Display for Portable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("portable")
    }
}

impl Family<Product> for Portable {
    fn candidates() -> Vec<Self> {
        vec![Self]
    }

    fn kernels() -> Vec<&'static Declaration> {
        [
            vec![QuantizeKernel::DECLARATION, ConvertKernel::DECLARATION, Multiply::DECLARATION],
            rounding::KERNELS.into(),
            wgsl::kernels(),
        ]
        .concat()
    }

    fn kind(&self, _: &Product, _: &Capabilities) -> &'static str {
        "portable"
    }

    fn fits(&self, _: &Product, _: &Capabilities) -> bool {
        true
    }

    fn plan(&self, product: &Product, caps: &Capabilities) -> Result<Plan> {
        if !caps.accepts(ArtifactFormat::CudaSource) {
            return wgsl::plan(product, caps);
        }
        let Product { m, weights, activations, .. } = *product;
        let (mut planner, n, k_blocks) = (Planner::new(product, caps), weights.rows(), weights.blocks());
        let (a, mut scratch) = (present(planner.a(&(0..m))), planner.scratch);
        let quantized = a.zip(activations.rule()).map(|(a, rule)| planner.quantize(&mut scratch, a, rule));
        let kernel = Multiply {
            a_type: activations.a_type(),
            encoding: weights.encoding().into(),
            layout: weights.layout().into(),
            quantized: quantized.is_some(),
            shared_bytes: CUDA_SHARED_BYTES,
        };
        let arguments = MultiplyArguments {
            a: quantized.map(|a| a.codes).or(a),
            a_scales: quantized.map(|a| a.scales),
            codes: present(planner.weights.codes),
            scales: present(planner.weights.scales),
            tensor_scales: planner.weights.tensor_scales,
            input_scale: activations.input_scale(),
            bias: planner.bias,
            c: planner.c(&(0..m)),
            m,
            n,
            k_blocks,
        };
        let grid = caps.folded_grid(m.div_ceil(CUDA_SIDE) * n.div_ceil(CUDA_SIDE));
        planner.plan.call(kernel.on(caps), arguments, grid, THREADS).shared(CUDA_SHARED_BYTES);
        Ok(planner.plan)
    }
}
