//! What the launches for experts share: their stacks of weights, their scratch, and the rounding of A.

use gpu_core::{ArtifactFormat, Capabilities, ElementType, Kernel, Plan, Region, Result, SlotId};

use super::Epilogue;
use crate::codec::{launch_decode, launch_encode};
use crate::format::BLOCK_BYTES;
use crate::kernels::{STAGED_BLOCK_BYTES, VECTOR, declare_weights, launch_stage, type_code};
use crate::{Activations, BLOCK, Format};

const NO_TYPE: usize = 3;

/// A stack of weights among a plan's slots.
#[derive(Clone, Copy)]
pub(super) struct Stack {
    pub(super) format: Format,
    pub(super) epilogue: Epilogue,
    /// The codes, scales and bias.
    pub(super) slots: [SlotId; 3],
}

impl Stack {
    pub(super) fn declare(plan: &mut Plan, format: Format, epilogue: Epilogue) -> Self {
        let size = epilogue.bias.map_or(0, ElementType::bytes);
        let [codes, scales] = declare_weights(plan, format);
        let bias = plan.input("bias", (format.experts() * format.rows() * size) as u64, size.max(1) as u64);
        Self { format, epilogue, slots: [codes, scales, bias] }
    }

    /// `kernel` with the constants of the epilogue, and its scalars. They mirror kernels-cuda/src/experts/epilogue.cuh.
    pub(super) fn finishing(self, kernel: Kernel) -> Result<(Kernel, [usize; 3])> {
        let (Epilogue { bias, swiglu, output }, usual) =
            (self.epilogue, self.epilogue.swiglu.unwrap_or_default());
        Ok((
            kernel.with("GATED", swiglu.is_some().into()).with("C_TYPE", type_code(output)? as i32),
            [
                bias.map_or(Ok(NO_TYPE), type_code)?,
                usual.alpha.to_bits() as usize,
                usual.limit.to_bits() as usize,
            ],
        ))
    }
}

/// Plans the work on some rows of C, in scratch that it takes from the start.
pub(super) struct Planner<'a> {
    pub(super) plan: &'a mut Plan,
    pub(super) caps: &'a Capabilities,
    pub(super) activations: Activations,
    /// Whether the last launch lets the next one start only once the ids or the groups are there.
    pub(super) routing_is_ready: bool,
    scratch: SlotId,
    used: usize,
}

impl<'a> Planner<'a> {
    /// Scratch is the last slot of `plan`.
    pub(super) fn new(plan: &'a mut Plan, caps: &'a Capabilities, activations: Activations) -> Self {
        let scratch = SlotId(plan.slots.len() - 1);
        Self { plan, caps, activations, routing_is_ready: false, scratch, used: 0 }
    }

    /// Reserves from a multiple of `alignment` on.
    pub(super) fn reserve_aligned(&mut self, bytes: usize, alignment: usize) -> Region {
        self.used = self.used.next_multiple_of(alignment);
        self.reserve(bytes)
    }

    /// Even what is empty must hold one vector, or wgpu would not bind it.
    pub(super) fn reserve(&mut self, bytes: usize) -> Region {
        let (start, bytes, size) =
            (self.used, bytes.max(VECTOR as usize), &mut self.plan.slots[self.scratch.0].bytes);
        self.used += bytes.next_multiple_of(VECTOR as usize);
        *size = (*size).max(self.used as u64);
        self.scratch.region(start as u64, bytes as u64)
    }

    /// `a` as the kernels multiply it: itself, the bf16 values of its codes, or in WGSL staged.
    pub(super) fn rounded(&mut self, a: Region, row_blocks: usize) -> Result<Region> {
        if !self.caps.accepts(ArtifactFormat::CudaSource) {
            let staged = self.reserve(a.bytes as usize / (2 * BLOCK) * STAGED_BLOCK_BYTES);
            return launch_stage(self.plan, self.caps, self.activations, row_blocks, [a, staged])
                .map(|()| staged);
        }
        let (Activations::Mxfp4(rule), blocks @ 1..) = (self.activations, a.bytes as usize / (2 * BLOCK))
        else {
            return Ok(a);
        };
        let [values, codes, scales] = [2 * BLOCK, BLOCK_BYTES, 1].map(|size| self.reserve(blocks * size));
        launch_encode(self.plan, self.caps, ElementType::Bf16, rule, blocks, [a, codes, scales])?;
        launch_decode(self.plan, self.caps, ElementType::Bf16, blocks, [values, codes, scales])?;
        self.routing_is_ready = false;
        Ok(values)
    }
}
