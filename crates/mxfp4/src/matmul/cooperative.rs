//! wgpu's family on cooperative matrices: one dispatch stages A in f16 and f32, and the next multiplies.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, MatrixUnit, Plan, Region, Result};
use kernwright_kernels_wgsl as wgsl;
use kernwright_tuning::Family;

use super::planner::Planner;
use super::problem::Product;
use super::tiling::ROW_STEP_BYTES;
use super::wgsl::{from_column, row_pieces};
use crate::Layout;
use crate::kernels::{KernelEncoding, KernelLayout, THREADS, Type, bands};
use crate::portable::{STAGED_BLOCK_BYTES, STAGING_THREADS, WGSL_THREADS, expect_short_products};

// These mirror kernels-wgsl/src/mxfp4/cooperative.wgsl.
/// The rows and the columns of a cooperative matrix.
const SIDE: usize = 16;
const MOST_TILES: usize = 4;
const SUBGROUPS: f64 = 4.0;
const SHARED_BYTES: u32 = 19 << 10;

gpu_core::arguments! {
    struct StageArguments {
        a: Region as { wgsl: "vec4u" },
        staged: Region as { wgsl: "vec4u" },
        staged_f16: Region as { wgsl: "f16" },
        row_exponents: Region as { wgsl: "i32" },
        rows: usize,
        k_blocks: usize,
        scale_carry: u32,
    }
}

gpu_core::kernel! {
    struct StageF16 {
        a_type: Type = Type::Bf16,
        /// Whether A is rounded to MXFP4 on the way.
        quantized: bool = true,
    }
    entry: "mxfp4_stage_f16",
    sources: [wgsl::source("mxfp4/stage_f16.wgsl")],
    arguments: StageArguments,
}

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
        /// The sets of subgroups along N: 1 or 2.
        sides: usize = 2,
        /// The tiles of each side.
        tiles: usize = MOST_TILES,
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

#[derive(Clone, Copy)]
pub(super) struct Cooperative {
    sides: usize,
    tiles: usize,
}

impl fmt::Display for Cooperative {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cooperative-n{}", self.columns())
    }
}

impl Cooperative {
    /// A workgroup's rows of the weights.
    fn columns(self) -> usize {
        SIDE * self.sides * self.tiles
    }
}

impl Family<Product> for Cooperative {
    fn candidates() -> Vec<Self> {
        [(1, 1), (1, 2), (1, MOST_TILES), (2, MOST_TILES)].map(|(sides, tiles)| Self { sides, tiles }).into()
    }

    fn kernels() -> Vec<&'static Declaration> {
        vec![StageF16::DECLARATION, Multiply::DECLARATION]
    }

    fn kind(&self, _: &Product, _: &Capabilities) -> &'static str {
        "cooperative"
    }

    fn fits(&self, product: &Product, caps: &Capabilities) -> bool {
        caps.has(MatrixUnit::Cooperative)
            && caps.limits.shared_bytes >= SHARED_BYTES
            && product.weights.layout() == Layout::Prepacked
            && product.is_in_mxfp4()
            && product.weights.blocks() > 0
    }

    /// More tiles share the loads of A, but leave fewer workgroups. The times are an H100's through Vulkan, in
    /// microseconds.
    fn microseconds(&self, product: &Product, caps: &Capabilities) -> Option<f64> {
        /// That card's, for a driver that does not say how large its device is.
        const ASSUMED_MULTIPROCESSORS: u32 = 132;
        const DISPATCHES: f64 = 16.0;
        /// A workgroup's start and end, in rounds.
        const EXTRA_ROUNDS: f64 = 1.5;
        // A round of a workgroup that is alone on its multiprocessor.
        const ROUND_LATENCY: f64 = 0.6;
        const TILE_LATENCY: f64 = 0.3;
        // And what it takes of one that is busy.
        const ROUND_ISSUE: f64 = 0.2;
        const COPY_A_ISSUE: f64 = 0.06;
        const TILE_ISSUE: f64 = 0.235;

        let (Product { m, weights, .. }, sides, tiles) = (*product, self.sides as f64, self.tiles as f64);
        let multiprocessors =
            if caps.multiprocessors > 0 { caps.multiprocessors } else { ASSUMED_MULTIPROCESSORS };
        let workgroups = m.div_ceil(SIDE) as f64 * weights.rows().div_ceil(self.columns()) as f64;
        let each = (workgroups / f64::from(multiprocessors)).ceil();
        let alone = ROUND_LATENCY + tiles * TILE_LATENCY;
        let busy = each * (ROUND_ISSUE + COPY_A_ISSUE / sides + tiles * TILE_ISSUE);
        let rounds = (weights.steps() as f64 * sides / SUBGROUPS).ceil();
        Some(DISPATCHES + (rounds + EXTRA_ROUNDS) * alone.max(busy))
    }

    fn plan(&self, product: &Product, caps: &Capabilities) -> Result<Plan> {
        let (Product { weights, activations, .. }, Self { sides, tiles }) = (*product, *self);
        let (mut planner, k_blocks, a_type) =
            (Planner::new(product, caps), weights.blocks(), activations.a_type());
        expect_short_products(caps, k_blocks)?;
        let stage = StageF16 { a_type, quantized: activations.is_quantized() };
        let rows = if product.most_rows <= SIDE / 2 { SIDE / 2 } else { SIDE };
        let multiply = Multiply { c_type: a_type, layout: KernelLayout::Prepacked, sides, tiles, rows };
        for rows in row_pieces(product, (SIDE, self.columns()), caps) {
            let (m, a, mut scratch) = (rows.len(), planner.a(&rows), planner.scratch);
            // This comes first, since matrices load fastest from whole lines.
            let staged_f16 =
                scratch.take(&mut planner.plan, m.next_multiple_of(SIDE) * weights.steps() * ROW_STEP_BYTES);
            let row_exponents = scratch.take(&mut planner.plan, m * size_of::<i32>());
            let staged = scratch.take(&mut planner.plan, m * k_blocks * STAGED_BLOCK_BYTES);
            let scale_carry = activations.scale_carry();
            let arguments =
                StageArguments { a, staged, staged_f16, row_exponents, rows: m, k_blocks, scale_carry };
            let grid = caps.folded_grid(m * k_blocks.div_ceil(THREADS / STAGING_THREADS));
            planner.plan.call(stage.on(caps), arguments, grid, THREADS);
            for band in bands(caps, [weights]) {
                let own = planner.weights.band(weights, &(0..1), &band);
                let arguments = MultiplyArguments {
                    staged,
                    codes: own.codes,
                    scales: own.scales,
                    bias: planner.bias.map(|bias| from_column(bias, &band)),
                    c: from_column(planner.c(&rows), &band),
                    staged_f16,
                    row_exponents,
                    m,
                    n: band.len(),
                    k_blocks,
                    c_stride: weights.rows(),
                };
                let grid = caps.folded_grid(m.div_ceil(SIDE) * band.len().div_ceil(self.columns()));
                planner.plan.call(multiply.on(caps), arguments, grid, WGSL_THREADS);
            }
        }
        Ok(planner.plan)
    }
}
