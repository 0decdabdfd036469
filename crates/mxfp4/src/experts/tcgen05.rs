//! The grouped multiplication on a B200: a launch gathers each group's rows as K-slices, and a persistent kernel
//! multiplies them with tcgen05, in bf16.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, Plan, Result};
use kernwright_kernels_cuda as cuda;
use kernwright_tuning::Family;

use super::planner::{Planner, Stack};
use super::problem::Work;
use super::slices;
use super::sorted::{self, GroupedArguments, Multiplier, Product};
use crate::kernels::{KernelEncoding, Type, multiprocessors};
use crate::matmul::widening_pipeline::WideningPipeline;
use crate::{Format, Layout};

/// A product is only as wide as its group, so one size of tile serves all.
const PIPELINE: WideningPipeline = WideningPipeline::WIDE;
/// With fewer rows in an average expert, widening bounds both this and `mma.sync`, which needs no staged A.
const FEWEST_ROWS: usize = 17;

gpu_core::kernel! {
    struct Kernel {
        weight_tiles: usize = PIPELINE.weight_tiles,
        /// The most rows in a group.
        rows: usize = PIPELINE.rows,
        stages: usize = PIPELINE.stages,
        shared_bytes: usize = 203_872,
        encoding: KernelEncoding = KernelEncoding::Mxfp4,
        /// Whether SwiGLU is applied.
        gated: bool = true,
        c_type: Type = Type::Bf16,
    }
    entry: "experts_tcgen05",
    sources: [cuda::source("experts/tcgen05.cu").with_types("experts/groups.cuh")],
    arguments: GroupedArguments,
}

pub(super) struct Tcgen05;

impl fmt::Display for Tcgen05 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tcgen05bf16-m{}-n{}", PIPELINE.rows, PIPELINE.columns())
    }
}

impl Family<Work> for Tcgen05 {
    fn kernels() -> Vec<&'static Declaration> {
        vec![slices::KERNEL, Kernel::DECLARATION]
    }

    fn candidates() -> Vec<Self> {
        vec![Self]
    }

    fn fits(&self, work: &Work, caps: &Capabilities) -> bool {
        let is_readable = |weights: &Format| {
            weights.as_read().layout() == Layout::Prepacked && PIPELINE.fits(*weights, caps)
        };
        work.activations().a_type() == Type::Bf16 && work.stacks().iter().all(is_readable)
    }

    fn is_first_guess(&self, work: &Work, caps: &Capabilities) -> bool {
        work.average_rows(caps) >= FEWEST_ROWS
    }

    fn plan(&self, work: &Work, caps: &Capabilities) -> Result<Plan> {
        sorted::plan(self, work, caps)
    }
}

impl Multiplier for Tcgen05 {
    fn group_rows(&self, _: &Capabilities) -> usize {
        PIPELINE.rows
    }

    fn multiply(&self, planner: &mut Planner<'_>, product: Product) -> Result<()> {
        let (product, caps) = (slices::staged(planner, product, PIPELINE.rows), planner.caps);
        let (Stack { format, gated, c_type, .. }, WideningPipeline { weight_tiles, rows, stages }) =
            (product.stack, PIPELINE);
        let (shared_bytes, encoding) = (PIPELINE.shared_bytes(format), format.encoding().into());
        let kernel = Kernel { weight_tiles, rows, stages, shared_bytes, encoding, gated, c_type };
        let tiles = format.rows().div_ceil(PIPELINE.columns()) * product.groups.count();
        let (arguments, grid) = (product.arguments(planner), [tiles.min(multiprocessors(caps)), 1, 1]);
        planner
            .plan
            .call(kernel.on(caps), arguments, grid, PIPELINE.threads())
            .shared(shared_bytes)
            .dependent = true;
        planner.routing_is_ready = true;
        Ok(())
    }
}
