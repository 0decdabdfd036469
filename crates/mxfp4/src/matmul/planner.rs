//! A multiplication's buffers, and the launches that several families begin with.

use std::ops::Range;

use gpu_core::{Capabilities, Plan, Region, Result, Scratch, SlotId};

use super::problem::Product;
use crate::codec::launches::{Pair, converted};
use crate::kernels::{Encoded, VALUE_BYTES, VECTOR, items, present, rows_of};
use crate::{Activations, BLOCK, Format, Layout, ScaleRule, rounding};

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
    /// For a family that multiplies in bf16 or wider. It has the weights as they can be read, and [`a`](Self::a) in whole
    /// blocks, rounded if a launch of its own does that.
    pub(super) fn new(product: &Product, caps: &'a Capabilities) -> Self {
        let mut planner = Self::unrounded(product, caps);
        planner.convert_to(product.weights);
        let (how, a) = ((product.activations, product.weights), (planner.a, product.m));
        planner.a = rounding::launch(&mut planner.plan, caps, &mut planner.scratch, how, a);
        planner
    }

    /// For a family that quantises A itself. It is as [`new`](Self::new), but A is only padded.
    pub(super) fn for_quantizing(product: &Product, caps: &'a Capabilities) -> Self {
        Self::new(&Product { activations: Activations::Bf16, ..*product }, caps)
    }

    /// With no launch yet.
    pub(super) fn unrounded(product: &Product, caps: &'a Capabilities) -> Self {
        let (mut plan, m, format) = (Plan::default(), product.m, product.given);
        let a = plan.typed_input(
            "a",
            product.activations.element(),
            (m * format.columns() * VALUE_BYTES) as u64,
            VECTOR,
        );
        let weights = Encoded::declare(&mut plan, format);
        let c = plan.output("c", (m * format.rows() * VALUE_BYTES) as u64, VALUE_BYTES as u64);
        let scratch = Scratch::new(&mut plan);
        let bias_bytes = if product.biased { format.rows() * VALUE_BYTES } else { 0 };
        let bias =
            plan.typed_input("bias", product.activations.element(), bias_bytes as u64, VALUE_BYTES as u64);
        Self { a: plan.whole(a), bias: present(plan.whole(bias)), plan, weights, scratch, caps, format, c }
    }

    /// These `rows` of A.
    pub(super) fn a(&self, rows: &Range<usize>) -> Region {
        rows_of(self.a, rows, self.format.blocks() * BLOCK * VALUE_BYTES)
    }

    /// These `rows` of C.
    pub(super) fn c(&self, rows: &Range<usize>) -> Region {
        items(self.c, rows, self.format.rows() * VALUE_BYTES)
    }

    /// Has [`weights`](Self::weights) be in `layout`, by converting them into scratch if they are not.
    pub(super) fn convert_weights(&mut self, layout: Layout) -> Result<()> {
        self.convert_to(self.format.with_layout(layout)?);
        Ok(())
    }

    fn convert_to(&mut self, wanted: Format) {
        self.weights =
            converted(&mut self.plan, self.caps, &mut self.scratch, (self.weights, self.format), wanted);
        self.format = wanted;
    }

    /// Quantises `a` to plain MXFP4 in `scratch`.
    pub(super) fn quantize(&mut self, scratch: &mut Scratch, a: Region, rule: ScaleRule) -> Encoded {
        let pair = Pair::in_scratch(&mut self.plan, scratch, a);
        pair.launch_encode(&mut self.plan, self.caps, rule.into());
        pair.matrix
    }
}
