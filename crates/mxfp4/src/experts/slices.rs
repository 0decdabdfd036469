//! The launch that gathers each group's rows as K-slices, for the kernels that fetch A through TMA.

use gpu_core::Region;
use gpu_core::declare::{Declaration, Specialise};
use kernwright_kernels_cuda as cuda;

use super::planner::{Planner, Stack};
use super::sorted::{Groups, Product};
use crate::Format;
use crate::kernels::{LINE_BYTES, STEP_THREADS, THREADS};

/// The blocks of K in a K-slice.
const SLICE_BLOCKS: usize = 2;

gpu_core::arguments! {
    struct StageArguments {
        a: Region as { cuda: "const uint4" },
        staged: Region as { cuda: "uint4" },
        /// The groups, and then the order.
        groups: Region as { cuda: "const Group" },
        k_blocks: usize,
        group_count: usize,
        /// The consecutive rows of C that come from one row of A.
        fan_out: usize,
    }
}

gpu_core::kernel! {
    struct StageSlices {}
    entry: "experts_stage_slices",
    sources: [cuda::source("experts/stage_slices.cu").with_types("experts/groups.cuh")],
    arguments: StageArguments,
}

pub(super) const KERNEL: &Declaration = StageSlices::DECLARATION;

/// Room for the staged A of a product by such `weights`.
pub(super) fn take(planner: &mut Planner<'_>, groups: Groups, weights: Format) -> Region {
    planner
        .take_aligned(groups.rows * weights.blocks().div_ceil(SLICE_BLOCKS) * LINE_BYTES as usize, LINE_BYTES)
}

/// `product` with its rows gathered, where a group has up to `group_rows`.
pub(super) fn staged(planner: &mut Planner<'_>, product: Product, group_rows: usize) -> Product {
    let Product { groups, a, fan_out, stack: Stack { format, .. }, .. } = product.rounded(planner);
    let (staged, group_count) = (take(planner, groups, format), groups.count());
    let arguments =
        StageArguments { a, staged, groups: groups.region, k_blocks: format.blocks(), group_count, fan_out };
    let group_blocks = (STEP_THREADS * group_rows * format.steps()).div_ceil(THREADS);
    let kernel = StageSlices {}.on(planner.caps);
    planner.plan.call(kernel, arguments, [group_blocks * group_count, 1, 1], THREADS).dependent = true;
    Product { a: staged, ..product }
}
