//! What the B200's kernels for W4A4 share: the staging of A, and the tensor map of the weights. It mirrors
//! kernels-cuda/src/mxfp4/fp4_step.cuh.

use std::ops::Range;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, ElementType, MatrixUnit, Region, TensorMap, pieces};
use kernwright_kernels_cuda as cuda;

use super::nvfp4_staging::{self, StageNvfp4};
use super::planner::{MOST_STAGED_BYTES, Planner};
use super::problem::Product;
use crate::codec::launches::ConvertKernel;
use crate::format::STEP_BLOCKS;
use crate::{Encoding, Format, Layout};

/// A block's rows of the weights, which are the lanes of tensor memory.
pub(crate) const SIDE: usize = 128;
/// The codes of one step of a row.
pub(crate) const ROW_STEP_BYTES: usize = 64;
const STAGING_THREADS: usize = 128;

gpu_core::arguments! {
    struct StageArguments {
        a: Region as { cuda: "const uint4" },
        /// By a block's rows of A, and then by step.
        staged: Region as { cuda: "char" },
        m: usize,
        k_blocks: usize,
        scale_carry: u32,
    }
}

gpu_core::kernel! {
    struct StageFp4 {
        /// The rows of A that a block multiplies.
        rows: usize = 64,
    }
    entry: "mxfp4_stage_fp4",
    sources: [cuda::source("mxfp4/stage_fp4.cu")],
    arguments: StageArguments,
}

pub(super) const KERNELS: [&Declaration; 3] =
    [ConvertKernel::DECLARATION, StageFp4::DECLARATION, nvfp4_staging::KERNEL];

/// The scales of one step of so many rows.
pub(crate) fn scales_bytes(rows: usize, encoding: Encoding) -> usize {
    rows.next_multiple_of(SIDE) * STEP_BLOCKS * encoding.block_spans()
}

/// Those and its codes.
pub(super) fn step_bytes(rows: usize, encoding: Encoding) -> usize {
    rows * ROW_STEP_BYTES + scales_bytes(rows, encoding)
}

/// Whether the device has the instructions for `product`, and TMA's 32-bit coordinates reach all its weights.
pub(super) fn fits(product: &Product, caps: &Capabilities) -> bool {
    product.fp4_unit(MatrixUnit::Tcgen05, MatrixUnit::Tcgen05Nvfp4).is_some_and(|unit| caps.has(unit))
        && caps.features.tensor_maps
        && product.weights.rows().max(product.weights.columns()) <= i32::MAX as usize / 2
}

/// On paper, with both launches.
pub(super) fn staging_microseconds(product: &Product) -> f64 {
    const LAUNCHES: f64 = 2.2;
    const STAGED_VALUES_PER_US: f64 = 2.5e6;
    LAUNCHES + product.m as f64 * product.weights.columns() as f64 / STAGED_VALUES_PER_US
}

/// Some rows of A in scratch.
pub(super) struct Staged {
    pub(super) rows: Range<usize>,
    /// By tile, and then by step.
    pub(super) tiles: Region,
    /// In NVFP4, one for each row.
    pub(super) input_scales: Option<Region>,
}

/// Stages A in pieces of up to `most_tiles` of so many `tile_rows`, and has `multiply` add a launch for each piece.
pub(super) fn each_piece(
    planner: &mut Planner<'_>,
    product: &Product,
    caps: &Capabilities,
    (tile_rows, most_tiles): (usize, usize),
    multiply: impl Fn(&mut Planner<'_>, Staged),
) {
    let (k_blocks, steps) = (product.weights.blocks(), product.weights.steps());
    let tile_bytes = steps * step_bytes(tile_rows, product.weights.encoding());
    for rows in pieces(0..product.m, (MOST_STAGED_BYTES / tile_bytes).min(most_tiles).max(1) * tile_rows) {
        let (m, mut scratch) = (rows.len(), planner.scratch);
        let tiles = scratch.take(&mut planner.plan, m.div_ceil(tile_rows) * tile_bytes);
        let input_scales =
            product.is_all_nvfp4().then(|| scratch.take(&mut planner.plan, m * size_of::<f32>()));
        if let Some(input_scales) = input_scales {
            let to = nvfp4_staging::Staged { codes_and_scales: tiles, input_scales };
            StageNvfp4 { rows: tile_rows, for_mma_sync: false }.launch(planner, product, caps, &rows, to);
        } else {
            let scale_carry = product.activations.scale_carry();
            let arguments = StageArguments { a: planner.a(&rows), staged: tiles, m, k_blocks, scale_carry };
            let (stage, blocks) =
                (StageFp4 { rows: tile_rows }, (STEP_BLOCKS * m * steps).div_ceil(STAGING_THREADS));
            planner.plan.call(stage.on(caps), arguments, [blocks, 1, 1], STAGING_THREADS).dependent = true;
        }
        multiply(planner, Staged { rows, tiles, input_scales });
    }
}

/// The codes as tiles of 128 lines, each of which is one step of a row. Only prepacked weights may be a stack.
pub(crate) fn lines(weights: Format, codes: Region) -> TensorMap {
    /// Prepacked weights have the steps of so many rows one after another.
    const RUN_ROWS: u32 = 64;
    let (line, side) = (ROW_STEP_BYTES as u64, SIDE as u32);
    let axes = if weights.layout() == Layout::Prepacked {
        let lines = u64::from(RUN_ROWS) * weights.steps() as u64;
        let runs = weights.experts() * weights.rows().div_ceil(RUN_ROWS as usize);
        vec![(line, 1, line as u32), (lines, line, RUN_ROWS), (runs as u64, lines * line, side / RUN_ROWS)]
    } else {
        let row = weights.columns() as u64 / 2;
        vec![(row, 1, line as u32), (weights.rows() as u64, row, side), (1, codes.bytes, 1)]
    };
    let mut map = TensorMap::new(codes, ElementType::U8, axes);
    map.swizzle_bytes = line as u32;
    map
}
