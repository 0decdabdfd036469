//! wgpu's family on cooperative matrices: one dispatch stages A in f16 and f32, and the next multiplies.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, Plan, Region, Result};
use kernwright_kernels_wgsl as wgsl;
use kernwright_tuning::Family;

use super::planner::Planner;
use super::problem::Product;
use super::wgsl::{from_column, row_pieces};
use crate::cooperative::{SIDE, StageF16, Staged, Tiling, takes};
use crate::kernels::{KernelEncoding, KernelLayout, Type, bands};
use crate::portable::{WGSL_THREADS, expect_short_products};

gpu_core::arguments! {
    struct MultiplyArguments {
        staged: Region as { wgsl: "vec4u" },
        codes: Region as { wgsl: "vec4u" },
        scales: Region as { wgsl: "u32" },
        bias: Option<Region> as { wgsl: "u32" },
        c: Region as { wgsl: "atomic<u32>" },
        staged_f16: Region as { wgsl: "vec4u" },
        row_exponents: Region as { wgsl: "i32" },
        m: usize,
        /// The rows of the weights in this band.
        n: usize,
        k_blocks: usize,
        /// The elements from one row of C to the next.
        c_stride: usize,
    }
}

gpu_core::kernel! {
    struct Multiply {
        c_type: Type = Type::Bf16,
        layout: KernelLayout = KernelLayout::Prepacked,
        sides: usize = 2,
        tiles: usize = 4,
        /// The rows of a tile of A that are read: 8 or 16.
        rows: usize = SIDE,
    }
    entry: "mxfp4_cooperative",
    sources: [wgsl::source("mxfp4/cooperative.wgsl")],
    arguments: MultiplyArguments,
    enums: [KernelEncoding],
    // SAFETY: the kernel stays within the operands that `plan` describes to it.
    finish: |kernel| unsafe { kernel.unchecked() },
}

pub(super) struct Cooperative(Tiling);

impl fmt::Display for Cooperative {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Family<Product> for Cooperative {
    fn candidates() -> Vec<Self> {
        Tiling::all().map(Self).into()
    }

    fn kernels() -> Vec<&'static Declaration> {
        vec![StageF16::DECLARATION, Multiply::DECLARATION]
    }

    fn kind(&self, _: &Product, _: &Capabilities) -> &'static str {
        "cooperative"
    }

    fn fits(&self, product: &Product, caps: &Capabilities) -> bool {
        takes(product.weights, caps)
    }

    fn microseconds(&self, product: &Product, caps: &Capabilities) -> Option<f64> {
        Some(self.0.microseconds(product.m.div_ceil(SIDE), product.weights, caps))
    }

    fn plan(&self, product: &Product, caps: &Capabilities) -> Result<Plan> {
        let (Product { weights, activations, .. }, tiling @ Tiling { sides, tiles }) = (*product, self.0);
        let (mut planner, k_blocks) = (Planner::new(product, caps), weights.blocks());
        expect_short_products(caps, k_blocks)?;
        let rows = if product.most_rows <= SIDE / 2 { SIDE / 2 } else { SIDE };
        let multiply =
            Multiply { c_type: activations.a_type(), layout: KernelLayout::Prepacked, sides, tiles, rows };
        for rows in row_pieces(product, (SIDE, tiling.columns()), caps) {
            let (m, a, mut scratch) = (rows.len(), planner.a(&rows), planner.scratch);
            let staged =
                Staged::launch(&mut planner.plan, caps, &mut scratch, (activations, weights), (a, m));
            for band in bands(caps, [weights]) {
                let own = planner.weights.band(weights, &(0..1), &band);
                let arguments = MultiplyArguments {
                    staged: staged.in_f32,
                    codes: own.codes,
                    scales: own.scales,
                    bias: planner.bias.map(|bias| from_column(bias, &band)),
                    c: from_column(planner.c(&rows), &band),
                    staged_f16: staged.in_f16,
                    row_exponents: staged.row_exponents,
                    m,
                    n: band.len(),
                    k_blocks,
                    c_stride: weights.rows(),
                };
                let grid = caps.folded_grid(m.div_ceil(SIDE) * band.len().div_ceil(tiling.columns()));
                planner.plan.call(multiply.on(caps), arguments, grid, WGSL_THREADS);
            }
        }
        Ok(planner.plan)
    }
}
