//! The portable multiplication in WGSL: one dispatch stages A, and the next multiplies in plain f32. Also the cutting
//! of a product to fit wgpu's bindings and grids, which the cooperative family shares.

use std::ops::Range;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, Plan, Region, Result, pieces};
use kernwright_kernels_wgsl as wgsl;

use super::planner::Planner;
use super::problem::Product;
use crate::kernels::{KernelEncoding, KernelLayout, Type, VALUE_BYTES, VECTOR, bands, most_items, present};
use crate::portable::{
    STAGED_BLOCK_BYTES, Stage, WGSL_COLUMNS, WGSL_ROWS, WGSL_THREADS, expect_short_products, launch_stage,
};

/// The most scratch that staged rows take, unless one row is larger.
const MOST_BYTES_A_DISPATCH: usize = 64 << 20;

gpu_core::arguments! {
    struct MultiplyArguments {
        staged: Region as { wgsl: "vec4u" },
        /// They are absent if K is 0.
        codes: Option<Region> as { wgsl: "vec4u" },
        scales: Option<Region> as { wgsl: "u32" },
        tensor_scales: Option<Region> as { wgsl: "u32" },
        bias: Option<Region> as { wgsl: "u32" },
        c: Region as { wgsl: "atomic<u32>" },
        m: usize,
        /// The rows of the weights in this band.
        n: usize,
        k_blocks: usize,
        /// The bits of an f32 that multiplies the tensor scales.
        input_scale: u32,
        /// The elements from one row of C to the next.
        c_stride: usize,
    }
}

gpu_core::kernel! {
    struct Multiply {
        c_type: Type = Type::Bf16,
        encoding: KernelEncoding = KernelEncoding::Mxfp4,
        layout: KernelLayout = KernelLayout::Prepacked,
    }
    entry: "mxfp4_multiply",
    sources: [wgsl::source("mxfp4/multiply.wgsl")],
    arguments: MultiplyArguments,
    // SAFETY: the kernel stays within the operands that `plan` describes to it.
    finish: |kernel| unsafe { kernel.unchecked() },
}

pub(super) fn kernels() -> Vec<&'static Declaration> {
    vec![Stage::DECLARATION, Multiply::DECLARATION]
}

/// The rows of A in pieces that one dispatch can take, where a workgroup makes a `tile` of rows and columns of C.
pub(super) fn row_pieces(
    product: &Product,
    (tile_rows, tile_columns): (usize, usize),
    caps: &Capabilities,
) -> impl Iterator<Item = Range<usize>> + use<> {
    let (weights, [width, height, _]) = (product.weights, caps.limits.grid);
    let staged_row_bytes = weights.blocks() * STAGED_BLOCK_BYTES;
    let across = bands(caps, [weights]).next().map_or(1, |band| band.len().div_ceil(tile_columns));
    let down = (width as usize).saturating_mul(height as usize) / across;
    let at_once = most_items(caps, staged_row_bytes.max(weights.rows() * VALUE_BYTES))
        .min(MOST_BYTES_A_DISPATCH / staged_row_bytes.max(1))
        .min(down.saturating_mul(tile_rows));
    pieces(0..product.m, at_once.max(1))
}

/// C, or a bias, from the first column of a `band` on.
pub(super) fn from_column(c: Region, band: &Range<usize>) -> Region {
    let skipped = (band.start * VALUE_BYTES) as u64;
    c.slot.region(c.offset + skipped, c.bytes - skipped)
}

pub(super) fn plan(product: &Product, caps: &Capabilities) -> Result<Plan> {
    let Product { weights, activations, .. } = *product;
    let (mut planner, k_blocks) = (Planner::new(product, caps), weights.blocks());
    expect_short_products(caps, k_blocks)?;
    let multiply = Multiply {
        c_type: activations.a_type(),
        encoding: weights.encoding().into(),
        layout: weights.layout().into(),
    };
    for rows in row_pieces(product, (WGSL_ROWS, WGSL_COLUMNS), caps) {
        let (m, a, mut scratch) = (rows.len(), planner.a(&rows), planner.scratch);
        // Even with K = 0, wgpu binds no less than one vector.
        let staged =
            scratch.take(&mut planner.plan, (m * k_blocks * STAGED_BLOCK_BYTES).max(VECTOR as usize));
        launch_stage(&mut planner.plan, caps, activations, (a, staged), (m, k_blocks));
        for band in bands(caps, [weights]) {
            let own = planner.weights.band(weights, &(0..1), &band);
            let arguments = MultiplyArguments {
                staged,
                codes: present(own.codes),
                scales: present(own.scales),
                tensor_scales: own.tensor_scales,
                input_scale: activations.input_scale(),
                bias: planner.bias.map(|bias| from_column(bias, &band)),
                c: from_column(planner.c(&rows), &band),
                m,
                n: band.len(),
                k_blocks,
                c_stride: weights.rows(),
            };
            let grid = caps.folded_grid(m.div_ceil(WGSL_ROWS) * band.len().div_ceil(WGSL_COLUMNS));
            planner.plan.call(multiply.on(caps), arguments, grid, WGSL_THREADS);
        }
    }
    Ok(planner.plan)
}
