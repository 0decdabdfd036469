//! What the launches for experts share: their slots, their epilogue, and the rounding of A.

use gpu_core::{
    ArtifactFormat, Capabilities, ElementType, MatrixUnit, Plan, Region, Result, Scratch, pieces,
};

use super::epilogue::Epilogue;
use super::problem::{LayerProblem, Routed, index_words};
use crate::codec::launches::{Pair, converted};
use crate::cooperative::Staged;
use crate::kernels::{Encoded, Type, VALUE_BYTES, VECTOR, items, present};
use crate::portable::{STAGED_BLOCK_BYTES, launch_stage};
use crate::{Activations, BLOCK, Format, fp8_rows, rounding};

gpu_core::arguments! {
    /// What kernels-cuda/src/experts/epilogue.cuh needs at run time.
    #[derive(Clone, Copy)]
    pub(super) struct EpilogueScalars {
        bias_type: Type,
        /// SwiGLU's alpha, as the bits of an f32.
        alpha: u32,
        /// And its limit.
        limit: u32,
        /// And what multiplies the tensor scales.
        input_scale: u32,
    }
}

/// A stack of weights among a plan's slots, with its epilogue.
#[derive(Clone, Copy)]
pub(super) struct Stack {
    pub(super) format: Format,
    pub(super) weights: Encoded,
    pub(super) bias: Option<Region>,
    /// Whether SwiGLU is applied.
    pub(super) gated: bool,
    pub(super) c_type: Type,
    pub(super) epilogue: EpilogueScalars,
}

impl Stack {
    /// Adds the slots of its codes, scales, tensor scales and bias.
    pub(super) fn declare(
        plan: &mut Plan,
        format: Format,
        activations: Activations,
        epilogue: Epilogue,
    ) -> Result<Self> {
        let (weights, size) = (Encoded::declare(plan, format), epilogue.bias.map_or(0, ElementType::bytes));
        let bias = plan.input("bias", (format.experts() * format.rows() * size) as u64, size.max(1) as u64);
        epilogue.bias.inspect(|&element| plan.reads_as(bias, element));
        let swiglu = epilogue.swiglu.unwrap_or_default();
        Ok(Self {
            format,
            weights,
            bias: present(plan.whole(bias)),
            gated: epilogue.swiglu.is_some(),
            c_type: Type::of(epilogue.output)?,
            epilogue: EpilogueScalars {
                bias_type: epilogue.bias.map_or(Ok(Type::F32), Type::of)?,
                alpha: swiglu.alpha.to_bits(),
                limit: swiglu.limit.to_bits(),
                input_scale: activations.input_scale(),
            },
        })
    }

    /// The same in a layout that the kernels read, which may be a copy in `scratch`.
    pub(super) fn readable(self, plan: &mut Plan, caps: &Capabilities, scratch: &mut Scratch) -> Self {
        let format = self.format.as_read();
        Self { format, weights: converted(plan, caps, scratch, (self.weights, self.format), format), ..self }
    }
}

/// Whether more than the portable kernel can multiply.
pub(super) fn has_tensor_cores(caps: &Capabilities) -> bool {
    caps.has(MatrixUnit::MmaSync) && caps.accepts(ArtifactFormat::CudaSource)
}

/// Plans the work on some rows of C, in scratch that it takes from the start.
pub(super) struct Planner<'a> {
    pub(super) plan: &'a mut Plan,
    pub(super) caps: &'a Capabilities,
    pub(super) activations: Activations,
    /// Whether the last launch lets the next one start only once the ids or the groups are there.
    pub(super) routing_is_ready: bool,
    scratch: Scratch,
}

impl<'a> Planner<'a> {
    pub(super) fn new(
        plan: &'a mut Plan,
        scratch: Scratch,
        caps: &'a Capabilities,
        activations: Activations,
    ) -> Self {
        Self { plan, caps, activations, routing_is_ready: false, scratch }
    }

    pub(super) fn take(&mut self, bytes: usize) -> Region {
        self.take_aligned(bytes, Scratch::ALIGNMENT)
    }

    /// Even what is empty holds one vector, or wgpu would not bind it.
    pub(super) fn take_aligned(&mut self, bytes: usize, alignment: u64) -> Region {
        self.scratch.take_aligned(self.plan, bytes.max(VECTOR as usize), alignment)
    }

    /// So many `rows` of `a` in E4M3, as the scaled MFMA takes them.
    pub(super) fn in_fp8(&mut self, a: Region, rows: usize, weights: Format) -> Region {
        fp8_rows::launch(self.plan, self.caps, &mut self.scratch, weights, (a, rows))
    }

    /// The same as cooperative matrices take them.
    pub(super) fn in_f16(&mut self, a: Region, rows: usize, weights: Format) -> Staged {
        let how = (self.activations, weights);
        let a = rounding::launch(self.plan, self.caps, &mut self.scratch, how, (a, rows));
        Staged::launch(self.plan, self.caps, &mut self.scratch, how, (a, rows))
    }

    /// So many `rows` of `a` as the kernels multiply them by such `weights`: as they are, as the bf16 values of their codes,
    /// or in WGSL staged.
    pub(super) fn rounded(&mut self, a: Region, rows: usize, weights: Format) -> Region {
        let (k_blocks, how) = (weights.blocks(), (self.activations, weights));
        let blocks = rows * k_blocks;
        let a = rounding::launch(self.plan, self.caps, &mut self.scratch, how, (a, rows));
        self.routing_is_ready &= rounding::launches(self.activations, weights) == 0;
        if !self.caps.accepts(ArtifactFormat::CudaSource) {
            let staged = self.take(blocks * STAGED_BLOCK_BYTES);
            launch_stage(self.plan, self.caps, self.activations, (a, staged), (rows, k_blocks));
            return staged;
        }
        let Some(pair) = self.in_mxfp4(a, blocks) else { return a };
        let values = self.take(blocks * BLOCK * VALUE_BYTES);
        Pair { values, ..pair }.launch_decode(self.plan, self.caps);
        values
    }

    /// Quantises the `blocks` of `a` to plain MXFP4, if it has any and the activations are so quantised.
    pub(super) fn in_mxfp4(&mut self, a: Region, blocks: usize) -> Option<Pair> {
        let rule = self.activations.rule().filter(|_| blocks > 0)?;
        let pair = Pair::in_scratch(self.plan, &mut self.scratch, a);
        pair.launch_encode(self.plan, self.caps, rule.into());
        self.routing_is_ready = false;
        Some(pair)
    }
}

/// Some of a layer's tokens, among a plan's slots.
pub(super) struct Piece {
    pub(super) tokens: usize,
    pub(super) routed: Routed<Region>,
    pub(super) y: Region,
    pub(super) up: Stack,
    /// Its result is f32.
    pub(super) down: Stack,
}

/// Declares a layer's slots, and has `launch` plan each piece of its tokens.
///
/// The slots are x, the ids and the gates; those of the stack up and then of down; y; and scratch.
pub(super) fn plan_layer(
    problem: &LayerProblem,
    caps: &Capabilities,
    launch: impl Fn(&mut Planner<'_>, Piece) -> Result<()>,
) -> Result<Plan> {
    let (LayerProblem { tokens, top_k, up, down, .. }, [first, second]) = (*problem, problem.epilogues()?);
    let (x_bytes, ids_bytes) =
        (VALUE_BYTES * up.columns(), size_of::<u32>() * index_words(problem.ids)? * top_k);
    let (gates_bytes, y_bytes) = (problem.gates.bytes() * top_k, problem.output.bytes() * down.rows());
    let mut plan = Plan::default();
    let x = plan.typed_input("x", problem.activations.element(), (tokens * x_bytes) as u64, VECTOR);
    let ids = plan.typed_input("ids", problem.ids, (tokens * ids_bytes) as u64, size_of::<u32>() as u64);
    let gates =
        plan.typed_input("gates", problem.gates, (tokens * gates_bytes) as u64, problem.gates.bytes() as u64);
    let up = Stack::declare(&mut plan, up, problem.activations, first)?;
    let down = Stack::declare(&mut plan, down, problem.activations, second)?;
    let y = plan.output("y", (tokens * y_bytes) as u64, problem.output.bytes() as u64);
    let mut scratch = Scratch::new(&mut plan);
    let [up, down] = [up, down].map(|stack| stack.readable(&mut plan, caps, &mut scratch));
    for tokens in pieces(0..tokens, problem.piece(caps)).filter(|_| y_bytes > 0) {
        let routed = Routed {
            x: items(x, &tokens, x_bytes),
            ids: items(ids, &tokens, ids_bytes),
            gates: items(gates, &tokens, gates_bytes),
        };
        let piece = Piece { tokens: tokens.len(), routed, y: items(y, &tokens, y_bytes), up, down };
        launch(&mut Planner::new(&mut plan, scratch, caps, problem.activations), piece)?;
    }
    Ok(plan)
}
