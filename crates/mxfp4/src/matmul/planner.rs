//! A multiplication's buffers, and the launches that several families begin with.

use std::ops::Range;

use gpu_core::{Capabilities, Plan, Region, Result, Scratch, SlotId};

use super::problem::Product;
use crate::codec::launches::{launch_convert, launch_encode};
use crate::format::BLOCK_BYTES;
use crate::kernels::{Encoded, Type, VALUE_BYTES, VECTOR, items, present};
use crate::{BLOCK, Format, Layout, ScaleRule};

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
    a: SlotId,
    c: SlotId,
}

impl<'a> Planner<'a> {
    pub(super) fn new(product: &Product, caps: &'a Capabilities) -> Self {
        let (mut plan, m, format) = (Plan::default(), product.m, product.weights);
        let a = plan.input("a", (m * format.columns() * VALUE_BYTES) as u64, VECTOR);
        let weights = Encoded::declare(&mut plan, format);
        let c = plan.output("c", (m * format.rows() * VALUE_BYTES) as u64, VALUE_BYTES as u64);
        let scratch = Scratch::new(&mut plan);
        let bias_bytes = if product.biased { format.rows() * VALUE_BYTES } else { 0 };
        let bias = plan.input("bias", bias_bytes as u64, VALUE_BYTES as u64);
        Self { bias: present(plan.whole(bias)), plan, weights, scratch, caps, format, a, c }
    }

    /// These `rows` of A.
    pub(super) fn a(&self, rows: &Range<usize>) -> Region {
        items(self.a, rows, self.format.columns() * VALUE_BYTES)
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

    /// Quantises `a` to plain MXFP4 in `scratch`.
    pub(super) fn quantize(&mut self, scratch: &mut Scratch, a: Region, rule: ScaleRule) -> Encoded {
        let blocks = a.bytes as usize / (BLOCK * VALUE_BYTES);
        let codes = scratch.take(&mut self.plan, blocks * BLOCK_BYTES);
        let quantized = Encoded { codes, scales: scratch.take(&mut self.plan, blocks) };
        launch_encode(&mut self.plan, self.caps, (a, Type::Bf16), rule, quantized);
        quantized
    }
}
