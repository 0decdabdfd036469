//! What dense layers and experts share on wgpu's cooperative matrices. It mirrors kernels-wgsl/src/mxfp4/cooperative_tile.wgsl.

use std::fmt;

use gpu_core::declare::Specialise;
use gpu_core::{Capabilities, MatrixUnit, Plan, Region, Scratch};
use kernwright_kernels_wgsl as wgsl;

use crate::kernels::{THREADS, Type};
use crate::matmul::tiling::ROW_STEP_BYTES;
use crate::portable::{STAGED_BLOCK_BYTES, STAGING_THREADS};
use crate::{Activations, Encoding, Format, Layout};

/// The rows and the columns of a cooperative matrix.
pub(crate) const SIDE: usize = 16;
const MOST_TILES: usize = 4;
const SUBGROUPS: f64 = 4.0;
const SHARED_BYTES: u32 = 19 << 10;

/// A workgroup's part of the weights.
#[derive(Clone, Copy)]
pub(crate) struct Tiling {
    /// The sets of subgroups along N: 1 or 2.
    pub(crate) sides: usize,
    /// The tiles of each side.
    pub(crate) tiles: usize,
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cooperative-n{}", self.columns())
    }
}

impl Tiling {
    pub(crate) fn all() -> [Self; 4] {
        [(1, 1), (1, 2), (1, MOST_TILES), (2, MOST_TILES)].map(|(sides, tiles)| Self { sides, tiles })
    }

    /// A workgroup's rows of the weights.
    pub(crate) fn columns(self) -> usize {
        SIDE * self.sides * self.tiles
    }

    /// The time of staging and multiplying so many `tiles_down` of A. More tiles across share the loads of A, but leave fewer
    /// workgroups. The times are an H100's through Vulkan, in microseconds.
    pub(crate) fn microseconds(self, tiles_down: usize, weights: Format, caps: &Capabilities) -> f64 {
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

        let (sides, tiles) = (self.sides as f64, self.tiles as f64);
        let multiprocessors =
            if caps.multiprocessors > 0 { caps.multiprocessors } else { ASSUMED_MULTIPROCESSORS };
        let workgroups = tiles_down as f64 * weights.rows().div_ceil(self.columns()) as f64;
        let each = (workgroups / f64::from(multiprocessors)).ceil();
        let alone = ROUND_LATENCY + tiles * TILE_LATENCY;
        let busy = each * (ROUND_ISSUE + COPY_A_ISSUE / sides + tiles * TILE_ISSUE);
        let rounds = (weights.steps() as f64 * sides / SUBGROUPS).ceil();
        DISPATCHES + (rounds + EXTRA_ROUNDS) * alone.max(busy)
    }
}

/// Whether a device with `caps` can multiply by such `weights` in this way.
pub(crate) fn takes(weights: Format, caps: &Capabilities) -> bool {
    caps.has(MatrixUnit::Cooperative)
        && caps.limits.shared_bytes >= SHARED_BYTES
        && weights.layout() == Layout::Prepacked
        && weights.encoding() == Encoding::Mxfp4
        && weights.blocks() > 0
}

gpu_core::arguments! {
    pub(crate) struct StageArguments {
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
    pub(crate) struct StageF16 {
        a_type: Type = Type::Bf16,
        /// Whether A is rounded to MXFP4 on the way.
        quantized: bool = true,
    }
    entry: "mxfp4_stage_f16",
    sources: [wgsl::source("mxfp4/stage_f16.wgsl")],
    arguments: StageArguments,
}

/// A in scratch, as the kernels read it.
#[derive(Clone, Copy)]
pub(crate) struct Staged {
    pub(crate) in_f16: Region,
    pub(crate) row_exponents: Region,
    /// For the strays.
    pub(crate) in_f32: Region,
}

impl Staged {
    /// Stages so many `rows` of `a`, which are to meet such `weights`.
    pub(crate) fn launch(
        plan: &mut Plan,
        caps: &Capabilities,
        scratch: &mut Scratch,
        (activations, weights): (Activations, Format),
        (a, rows): (Region, usize),
    ) -> Self {
        let (k_blocks, scale_carry) = (weights.blocks(), activations.scale_carry());
        // This comes first, since matrices load fastest from whole lines.
        let staged_f16 = scratch.take(plan, rows.next_multiple_of(SIDE) * weights.steps() * ROW_STEP_BYTES);
        let row_exponents = scratch.take(plan, rows * size_of::<i32>());
        let staged = scratch.take(plan, rows * k_blocks * STAGED_BLOCK_BYTES);
        let kernel = StageF16 { a_type: activations.a_type(), quantized: activations.is_quantized() };
        let arguments = StageArguments { a, staged, staged_f16, row_exponents, rows, k_blocks, scale_carry };
        let grid = caps.folded_grid(rows * k_blocks.div_ceil(THREADS / STAGING_THREADS));
        plan.call(kernel.on(caps), arguments, grid, THREADS);
        Self { in_f16: staged_f16, row_exponents, in_f32: staged }
    }
}
