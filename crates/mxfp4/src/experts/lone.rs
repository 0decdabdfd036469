//! A layer of so few tokens that nothing is sorted. It mirrors kernels-cuda/src/experts/lone.cu.

use gpu_core::{ArtifactFormat, Capabilities, Kernel, Region, Result};
use kernwright_kernels_cuda::EXPERTS_LONE;

use super::plan::{Planner, Stack};
use super::tiling::has_tensor_cores;
use super::{Epilogue, LayerProblem, Routed, index_words};
use crate::kernels::type_code;
use crate::matmul::split::{ROW_STEP_BYTES, TILE_STEP_BYTES, steps};
use crate::{Format, Layout};

const TILE_ROWS: usize = 16;
/// Beyond these, sorting costs too little beside the products to be worth avoiding.
const MOST_ROWS: usize = 16;
const MOST_WARPS: usize = 24;
/// A block has at least these, if its strips have steps enough.
const FEWEST_WARPS: usize = 16;
/// On an H100, deeper rings only hold up the rest of a block's loads.
const STAGES: usize = 2;
const SHARE_BYTES: usize = 68;

/// The most tokens of `problem` that go this way. Rows that do share an expert each multiply by it, so beyond one
/// token there must be experts enough to make that rare.
pub(super) fn most_tokens(problem: &LayerProblem, caps: &Capabilities) -> usize {
    let fits = |(stack, choices): (Format, usize)| {
        let shared = shared_bytes(stack, choices, MOST_WARPS);
        stack.layout() == Layout::Prepacked
            && stack.scales_bytes() > 0
            && shared <= caps.limits.shared_bytes as usize
    };
    let is_possible = has_tensor_cores(problem.activations, caps)
        && problem.top_k <= MOST_WARPS
        && [(problem.up, 1), (problem.down, problem.top_k)].into_iter().all(fits);
    if is_possible { ((problem.up.experts() * 3 / 8).min(MOST_ROWS) / problem.top_k).max(1) } else { 0 }
}

fn shared_bytes(weights: Format, choices: usize, warps: usize) -> usize {
    MOST_WARPS * SHARE_BYTES + warps * STAGES * TILE_STEP_BYTES + choices * steps(weights) * ROW_STEP_BYTES
}

/// The tiles of a block, such that each multiprocessor has about as many blocks as the next, and as few as can be.
fn tiles_of_block(tiles: usize, [rows, choices]: [usize; 2], caps: &Capabilities) -> usize {
    let (most, multiprocessors) = ((MOST_WARPS / 2 / choices).max(1), caps.multiprocessors.max(1) as usize);
    let blocks = (rows * tiles.div_ceil(most)).next_multiple_of(multiprocessors);
    tiles.div_ceil(blocks / rows)
}

pub(super) fn plan(
    planner: &mut Planner<'_>,
    (problem, tokens): (&LayerProblem, usize),
    Routed { x, ids, gates }: Routed<Region>,
    [up, down]: [Stack; 2],
    y: Region,
) -> Result<()> {
    let (top_k, down) =
        (problem.top_k, Stack { epilogue: Epilogue { output: problem.output, ..down.epilogue }, ..down });
    let hidden = planner.reserve(2 * tokens * top_k * down.format.columns());
    // Each with its operands, the rows of C, and the choices that are added up in one of those.
    for (stack, [a, c], [rows, choices]) in
        [(up, [x, hidden], [tokens * top_k, 1]), (down, [hidden, y], [tokens, top_k])]
    {
        let (format, [codes, scales, bias]) =
            (stack.format, stack.slots.map(|slot| planner.plan.whole(slot)));
        let (a, all_tiles) = (planner.rounded(a, format.blocks())?, format.rows().div_ceil(TILE_ROWS));
        let tiles = tiles_of_block(all_tiles, [rows, choices], planner.caps);
        let k_warps =
            FEWEST_WARPS.div_ceil(tiles * choices).min(MOST_WARPS / (tiles * choices)).min(steps(format));
        let kernel = Kernel::from_text(ArtifactFormat::CudaSource, "experts_lone", EXPERTS_LONE)
            .with("N_TILES", 1)
            .with("STAGES", STAGES as i32)
            .with("QUANTIZED", 0)
            .with("F16_ROWS", 0);
        let (kernel, finish) = stack.finishing(kernel.neighbourly())?;
        let sizes = [format.rows(), format.blocks(), format.experts(), top_k, tiles, k_warps];
        let types = [index_words(problem.ids)?, type_code(problem.gates)?];
        let warps = tiles * choices * k_warps;
        (planner.plan.launch(kernel, [all_tiles.div_ceil(tiles), rows, 1], 32 * warps))
            .shared(shared_bytes(format, choices, warps))
            // A bias that is not there is never read, but the kernel must still be given a region.
            .regions([a, codes, scales, if bias.bytes == 0 { scales } else { bias }, c, ids, gates])
            .scalars([&sizes[..], &types, &finish, &[(!planner.routing_is_ready).into()]].concat())
            .dependent = planner.caps.features.dependent_launch;
        planner.routing_is_ready = true;
    }
    Ok(())
}
