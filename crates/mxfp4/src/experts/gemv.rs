//! A layer of so few tokens that nothing is sorted: each row is a matrix-vector product of its own. It mirrors
//! kernels-cuda/src/experts/gemv.cu.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, Error, Kernel, Plan, Region, Result};
use kernwright_kernels_cuda as cuda;
use kernwright_tuning::Family;

use super::planner::{EpilogueScalars, Piece, Planner, Stack, has_tensor_cores, plan_layer};
use super::problem::{LayerProblem, Routed, Work, index_words};
use crate::kernels::{KernelEncoding, Type, VALUE_BYTES, multiprocessors};
use crate::matmul::tiling::{ROW_STEP_BYTES, TILE_N, WARP, tile_step_bytes};
use crate::{Format, Layout};

/// Beyond these, sorting costs too little beside the products to be worth avoiding.
const MOST_GUESSED_ROWS: usize = 16;
/// Beyond these, it is not even worth timing.
const MOST_ROWS: usize = 64;
const MOST_WARPS: usize = 24;
/// A block has at least these, if K has steps enough.
const FEWEST_WARPS: usize = 16;
/// On an H100, deeper pipelines only hold up the rest of a block's loads.
const STAGES: usize = 2;
/// A warp's partial sums, and its gate.
const PARTIAL_SUMS_BYTES: usize = 68;

gpu_core::arguments! {
    struct GemvArguments {
        a: Region as { cuda: "const uint4" },
        codes: Region as { cuda: "const uint4" },
        scales: Region as { cuda: "const uint4" },
        tensor_scales: Option<Region> as { cuda: "const float" },
        bias: Option<Region> as { cuda: "const char" },
        c: Region as { cuda: "char" },
        ids: Region as { cuda: "const u32" },
        gates: Region as { cuda: "const char" },
        n: usize,
        k_blocks: usize,
        experts: usize,
        top_k: usize,
        /// A block's tiles of 16 rows of the weights.
        tiles: usize,
        k_warps: usize,
        /// The 32-bit words of an id.
        index_words: usize,
        gates_type: Type,
        epilogue: EpilogueScalars,
        /// Whether the launch before this one may have made the ids.
        waits_for_routing: bool,
    }
}

gpu_core::kernel! {
    struct GemvKernel {
        encoding: KernelEncoding = KernelEncoding::Mxfp4,
        a_type: Type = Type::Bf16,
        /// Whether this is the first product, with SwiGLU.
        gated: bool = true,
        c_type: Type = Type::Bf16,
        stages: usize = STAGES,
    }
    entry: "experts_gemv",
    sources: [cuda::source("experts/gemv.cu")],
    arguments: GemvArguments,
    finish: Kernel::neighbourly,
}

pub(super) struct Gemv;

impl fmt::Display for Gemv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("gemv")
    }
}

impl Family<Work> for Gemv {
    fn kernels() -> Vec<&'static Declaration> {
        vec![GemvKernel::DECLARATION]
    }

    fn candidates() -> Vec<Self> {
        vec![Self]
    }

    fn fits(&self, work: &Work, caps: &Capabilities) -> bool {
        let Work::Layer(LayerProblem { tokens, top_k, up, down, .. }) = *work else {
            return false;
        };
        let fits = |stack: Format, choices| {
            stack.as_read().layout() == Layout::Prepacked
                && stack.scales_bytes() > 0
                && shared_bytes(stack, choices, MOST_WARPS) <= caps.limits.shared_bytes as usize
        };
        has_tensor_cores(caps)
            && top_k <= MOST_WARPS
            && tokens * top_k <= MOST_ROWS
            && fits(up, 1)
            && fits(down, top_k)
    }

    /// Rows that do share an expert each multiply by it, so beyond one token there must be experts enough to make that
    /// rare.
    fn is_first_guess(&self, work: &Work, _: &Capabilities) -> bool {
        let Work::Layer(LayerProblem { tokens, top_k, up, .. }) = *work else { return false };
        tokens <= 1 || tokens * top_k <= (up.experts() * 3 / 8).min(MOST_GUESSED_ROWS)
    }

    fn plan(&self, work: &Work, caps: &Capabilities) -> Result<Plan> {
        let Work::Layer(problem) = work else {
            return Err(Error::Unsupported("gemv runs only layers".into()));
        };
        plan_layer(problem, caps, |planner, Piece { tokens, routed, y, up, down }| {
            let (rows, down) = (tokens * problem.top_k, Stack { c_type: Type::of(problem.output)?, ..down });
            let hidden = planner.take(rows * down.format.columns() * VALUE_BYTES);
            let x = planner.rounded(routed.x, tokens, up.format);
            launch(planner, problem, Routed { x, ..routed }, up, (hidden, rows))?;
            let x = planner.rounded(hidden, rows, down.format);
            launch(planner, problem, Routed { x, ..routed }, down, (y, tokens))
        })
    }
}

fn shared_bytes(weights: Format, choices: usize, warps: usize) -> usize {
    MOST_WARPS * PARTIAL_SUMS_BYTES
        + warps * STAGES * tile_step_bytes(weights)
        + choices * weights.steps() * ROW_STEP_BYTES
}

/// One of the two products, which makes so many `rows` of `c`.
fn launch(
    planner: &mut Planner<'_>,
    problem: &LayerProblem,
    Routed { x, ids, gates }: Routed<Region>,
    stack @ Stack { format, gated, c_type, .. }: Stack,
    (c, rows): (Region, usize),
) -> Result<()> {
    // The second product adds up a token's choices in one row of C.
    let (caps, choices) = (planner.caps, if gated { 1 } else { problem.top_k });
    // Each multiprocessor gets about as many blocks as the next, and as few as can be.
    let (all_tiles, most_tiles) = (format.rows().div_ceil(TILE_N), (MOST_WARPS / 2 / choices).max(1));
    let blocks = (rows * all_tiles.div_ceil(most_tiles)).next_multiple_of(multiprocessors(caps));
    let tiles = all_tiles.div_ceil(blocks / rows);
    let k_warps =
        FEWEST_WARPS.div_ceil(tiles * choices).min(MOST_WARPS / (tiles * choices)).min(format.steps());
    let arguments = GemvArguments {
        a: x,
        codes: stack.weights.codes,
        scales: stack.weights.scales,
        tensor_scales: stack.weights.tensor_scales,
        bias: stack.bias,
        c,
        ids,
        gates,
        n: format.rows(),
        k_blocks: format.blocks(),
        experts: format.experts(),
        top_k: problem.top_k,
        tiles,
        k_warps,
        index_words: index_words(problem.ids)?,
        gates_type: Type::of(problem.gates)?,
        epilogue: stack.epilogue,
        waits_for_routing: !planner.routing_is_ready,
    };
    let (kernel, warps) = (
        GemvKernel {
            encoding: format.encoding().into(),
            a_type: problem.activations.a_type(),
            gated,
            c_type,
            stages: STAGES,
        }
        .on(caps),
        tiles * choices * k_warps,
    );
    let launch = planner.plan.call(kernel, arguments, [all_tiles.div_ceil(tiles), rows, 1], WARP * warps);
    launch.shared(shared_bytes(format, choices, warps)).dependent = caps.features.dependent_launch;
    planner.routing_is_ready = true;
    Ok(())
}
