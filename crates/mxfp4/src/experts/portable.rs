//! The portable grouped multiplication, in plain f32 on any device.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{ArtifactFormat, Capabilities, Plan, Region, Result, pieces};
use kernwright_kernels_cuda as cuda;
use kernwright_kernels_wgsl as wgsl;
use kernwright_tuning::Family;

use super::planner::{EpilogueScalars, Planner, Stack};
use super::problem::Work;
use super::sorted::{self, COMBINE, GroupedArguments, Multiplier, Product, ROUTE};
use crate::codec::launches::{ConvertKernel, DequantizeKernel, QuantizeKernel};
use crate::kernels::{KernelEncoding, KernelLayout, THREADS, Type, bands, most_items, present};
use crate::portable::{
    CUDA_SHARED_BYTES, CUDA_SIDE, Stage, WGSL_COLUMNS, WGSL_ROWS, WGSL_THREADS, expect_short_products,
};
use crate::rounding;

gpu_core::kernel! {
    struct InCuda {
        a_type: Type = Type::Bf16,
        encoding: KernelEncoding = KernelEncoding::Mxfp4,
        layout: KernelLayout = KernelLayout::Plain,
        /// Whether SwiGLU is applied.
        gated: bool = true,
        c_type: Type = Type::Bf16,
        shared_bytes: usize = CUDA_SHARED_BYTES,
    }
    entry: "experts_portable",
    sources: [cuda::source("experts/portable.cu").with_types("experts/groups.cuh")],
    arguments: GroupedArguments,
}

gpu_core::arguments! {
    /// A binding may hold only some of the experts, or only a band of one's rows.
    struct BandArguments {
        staged: Region as { wgsl: "vec4u" },
        /// They are absent if K is 0.
        codes: Option<Region> as { wgsl: "vec4u" },
        scales: Option<Region> as { wgsl: "u32" },
        tensor_scales: Option<Region> as { wgsl: "u32" },
        bias: Option<Region> as { wgsl: "u32" },
        c: Region as { wgsl: "atomic<u32>" },
        /// The groups, and then the order.
        groups: Region as { wgsl: "u32" },
        /// The rows of the weights in this band.
        n: usize,
        first_row: usize,
        all_rows: usize,
        /// The experts whose weights this launch has.
        experts: usize,
        first_expert: usize,
        k_blocks: usize,
        group_count: usize,
        /// The bytes from one expert's codes to the next's.
        codes_stride: usize,
        scales_stride: usize,
        /// The consecutive rows of C that come from one row of A.
        fan_out: usize,
        epilogue: EpilogueScalars,
    }
}

gpu_core::kernel! {
    struct InWgsl {
        encoding: KernelEncoding = KernelEncoding::Mxfp4,
        layout: KernelLayout = KernelLayout::Plain,
        /// Whether SwiGLU is applied.
        gated: bool = true,
        c_type: Type = Type::Bf16,
    }
    entry: "experts_portable",
    sources: [wgsl::source("experts/portable.wgsl")],
    arguments: BandArguments,
}

pub(super) struct Portable;

impl fmt::Display for Portable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("portable")
    }
}

impl Family<Work> for Portable {
    fn kernels() -> Vec<&'static Declaration> {
        let own = [
            ROUTE,
            QuantizeKernel::DECLARATION,
            ConvertKernel::DECLARATION,
            DequantizeKernel::DECLARATION,
            Stage::DECLARATION,
            InCuda::DECLARATION,
            InWgsl::DECLARATION,
            COMBINE,
        ];
        [&own[..], &rounding::KERNELS].concat()
    }

    fn candidates() -> Vec<Self> {
        vec![Self]
    }

    fn fits(&self, _: &Work, _: &Capabilities) -> bool {
        true
    }

    fn plan(&self, work: &Work, caps: &Capabilities) -> Result<Plan> {
        sorted::plan(self, work, caps)
    }
}

impl Multiplier for Portable {
    fn group_rows(&self, caps: &Capabilities) -> usize {
        if caps.accepts(ArtifactFormat::CudaSource) { CUDA_SIDE } else { WGSL_ROWS }
    }

    fn multiply(&self, planner: &mut Planner<'_>, product: Product) -> Result<()> {
        let (product, caps) = (product.rounded(planner), planner.caps);
        let (Stack { format, gated, c_type, .. }, group_count) = (product.stack, product.groups.count());
        planner.routing_is_ready = false;
        if !caps.accepts(ArtifactFormat::CudaSource) {
            return launch_bands(planner, product);
        }
        let (a_type, layout) = (planner.activations.a_type(), format.layout().into());
        let kernel = InCuda {
            a_type,
            encoding: format.encoding().into(),
            layout,
            gated,
            c_type,
            shared_bytes: CUDA_SHARED_BYTES,
        }
        .on(caps);
        let (arguments, grid) =
            (product.arguments(planner), caps.folded_grid(format.rows().div_ceil(CUDA_SIDE) * group_count));
        planner.plan.call(kernel, arguments, grid, THREADS).shared(CUDA_SHARED_BYTES);
        Ok(())
    }
}

fn launch_bands(
    planner: &mut Planner<'_>,
    Product { groups, a, fan_out, stack, c, .. }: Product,
) -> Result<()> {
    let (Stack { format, weights, bias, gated, c_type, epilogue }, caps) = (stack, planner.caps);
    expect_short_products(caps, format.blocks())?;
    let (kernel, one) = (
        InWgsl { encoding: format.encoding().into(), layout: format.layout().into(), gated, c_type },
        format.with_experts(1)?,
    );
    for experts in pieces(0..format.experts(), most_items(caps, one.codes_bytes())) {
        for band in bands(caps, [one]) {
            let own = weights.band(format, &experts, &band);
            let arguments = BandArguments {
                staged: a,
                codes: present(own.codes),
                scales: present(own.scales),
                tensor_scales: weights.tensor_scales,
                bias,
                c,
                groups: groups.region,
                n: band.len(),
                first_row: band.start,
                all_rows: format.rows(),
                experts: experts.len(),
                first_expert: experts.start,
                k_blocks: format.blocks(),
                group_count: groups.count(),
                codes_stride: one.codes_bytes(),
                scales_stride: one.scales_bytes(),
                fan_out,
                epilogue,
            };
            let grid = caps.folded_grid(band.len().div_ceil(WGSL_COLUMNS) * groups.count());
            planner.plan.call(kernel.on(caps), arguments, grid, WGSL_THREADS);
        }
    }
    Ok(())
}
