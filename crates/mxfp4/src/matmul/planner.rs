//! A multiplication's buffers, and the launches that several families begin with.

use std::ops::Range;

use gpu_core::{Capabilities, Plan, Region, Result, Scratch, SlotId};

use super::problem::Product;
use crate::codec::launches::{launch_convert, launch_encode};
use crate::format::BLOCK_BYTES;
use crate::fp8::launch_rounding;
use crate::kernels::{Encoded, Type, VALUE_BYTES, VECTOR, items, present};
use crate::{Activations, BLOCK, Format, Layout, ScaleRule};

/// The most scratch that staged A takes in one launch, on a GPU that has no limit on a region's size.
pub(super) const MOST_STAGED_BYTES: usize = 1 << 30;

/// A plan with its slots declared, to which a family adds launches.
pub(super) struct Planner<'a> {
    pub(super) plan: Plan,
    pub(super) weights: Encoded,
    pub(super) bias: Option<Region>,
    pub(super) scratch: Scratch,
    caps: &'a Capabilities,
    format: Format,
    a: Region,
    c: SlotId,
}

impl<'a> Planner<'a> {
    /// For a family that multiplies in bf16 or wider. If A is to be quantised to FP8, [`a`](Self::a) is its rounded copy.
    pub(super) fn new(product: &Product, caps: &'a Capabilities) -> Self {
        let mut planner = Self::unrounded(product, caps);
        if product.activations == Activations::Fp8 && planner.a.bytes > 0 {
            let rounded = planner.scratch.take(&mut planner.plan, planner.a.bytes as usize);
            launch_rounding(&mut planner.plan, caps, (planner.a, rounded), product.weights.blocks());
            planner.a = rounded;
        }
        planner
    }

    /// With no launch yet.
    pub(super) fn unrounded(product: &Product, caps: &'a Capabilities) -> Self {
        let (mut plan, m, format) = (Plan::default(), product.m, product.weights);
        let a = plan.input("a", (m * format.columns() * VALUE_BYTES) as u64, VECTOR);
        let weights = Encoded::declare(&mut plan, format);
        let c = plan.output("c", (m * format.rows() * VALUE_BYTES) as u64, VALUE_BYTES as u64);
        let scratch = Scratch::new(&mut plan);
        let bias_bytes = if product.biased { format.rows() * VALUE_BYTES } else { 0 };
        let bias = plan.input("bias", bias_bytes as u64, VALUE_BYTES as u64);
        Self { a: plan.whole(a), bias: present(plan.whole(bias)), plan, weights, scratch, caps, format, c }
    }

    /// These `rows` of A.
    pub(super) fn a(&self, rows: &Range<usize>) -> Region {
        let own = items(self.a.slot, rows, self.format.columns() * VALUE_BYTES);
        own.slot.region(self.a.offset + own.offset, own.bytes)
    }

    /// These `rows` of C.
    pub(super) fn c(&self, rows: &Range<usize>) -> Region {
        items(self.c, rows, self.format.rows() * VALUE_BYTES)
    }

    /// Has [`weights`](Self::weights) be in `layout`, by converting them into scratch if they are not.
    pub(super) fn convert_weights(&mut self, layout: Layout) -> Result<()> {
        let wanted = self.format.with_layout(layout)?;
        if wanted != self.format {
            let codes = self.scratch.take(&mut self.plan, wanted.codes_bytes());
            let new = Encoded { codes, scales: self.scratch.take(&mut self.plan, wanted.scales_bytes()) };
            launch_convert(&mut self.plan, self.caps, (self.weights, self.format), (new, wanted));
            (self.weights, self.format) = (new, wanted);
        }
        Ok(())
    }

    /// The weights, if they were `given` prepacked and L2 can hold them beside the last call's. A kernel that stages A then
    /// fetches them meanwhile.
    pub(super) fn worth_prefetching(&self, given: Format) -> Option<Encoded> {
        (given.layout() == Layout::Prepacked && given.codes_bytes() as u64 <= self.caps.l2_bytes / 3)
            .then_some(self.weights)
    }

    /// Quantises `a` to plain MXFP4 in `scratch`.
    pub(super) fn quantize(&mut self, scratch: &mut Scratch, a: Region, rule: ScaleRule) -> Encoded {
        let blocks = a.bytes as usize / (BLOCK * VALUE_BYTES);
        let codes = scratch.take(&mut self.plan, blocks * BLOCK_BYTES);
        let quantized = Encoded { codes, scales: scratch.take(&mut self.plan, blocks) };
        launch_encode(&mut self.plan, self.caps, (a, Type::Bf16), rule, quantized);
        quantized
    }
}
