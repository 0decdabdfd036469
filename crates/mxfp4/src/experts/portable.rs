//! The portable grouped multiplication, in plain f32 on any device.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{ArtifactFormat, Capabilities, Plan, Region, Result};
use kernwright_kernels_cuda as cuda;
use kernwright_kernels_wgsl as wgsl;
use kernwright_tuning::Family;

use super::bands::{Band, Grouping, bands_of};
use super::planner::{Planner, Stack};
use super::problem::Work;
use super::sorted::{self, COMBINE, GroupedArguments, Multiplier, Product, ROUTE};
use crate::codec::launches::{ConvertKernel, DequantizeKernel, QuantizeKernel};
use crate::kernels::{KernelEncoding, KernelLayout, THREADS, Type, present};
use crate::portable::{CUDA_SHARED_BYTES, CUDA_SIDE, Stage, WGSL_COLUMNS, WGSL_ROWS, WGSL_THREADS};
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
        k_blocks: usize,
        grouping: Grouping,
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

fn launch_bands(planner: &mut Planner<'_>, product: Product) -> Result<()> {
    let (Product { groups, a, stack, c, .. }, caps) = (product, planner.caps);
    let Stack { format, bias, gated, c_type, .. } = stack;
    let kernel = InWgsl { encoding: format.encoding().into(), layout: format.layout().into(), gated, c_type };
    for Band { weights, rows, grouping } in bands_of(&product, caps)? {
        let arguments = BandArguments {
            staged: a,
            codes: present(weights.codes),
            scales: present(weights.scales),
            tensor_scales: stack.weights.tensor_scales,
            bias,
            c,
            groups: groups.region,
            n: rows,
            k_blocks: format.blocks(),
            grouping,
        };
        let grid = caps.folded_grid(rows.div_ceil(WGSL_COLUMNS) * groups.count());
        planner.plan.call(kernel.on(caps), arguments, grid, WGSL_THREADS);
    }
    Ok(())
}
