//! Turns a problem and a candidate into launches. Nothing here touches a device.

pub(crate) mod portable;
pub(crate) mod strips;
pub(crate) mod team;
mod wide;

use std::ops::Range;

use gpu_core::{Capabilities, Error, Plan, Region, Result, SlotId};

use crate::candidates::Method;
use crate::{Candidate, Problem, Shape, Strides};

/// The columns of a panel, and so the reflectors of a block.
const WIDTH: usize = 32;
const F32: usize = size_of::<f32>();
/// Scratch stays within this plus one and a half times the input.
const SPARE_SCRATCH: usize = 16 << 20;

/// The plan by which `candidate` factors `problem` on a device with `caps`.
///
/// Its slots are A (unless the problem is in place), H, tau and scratch. Its kernels do not depend
/// on the batch size, and its scratch does not shrink as the batch grows.
pub fn plan(problem: &Problem, caps: &Capabilities, candidate: Candidate) -> Result<Plan> {
    problem.check()?;
    let shape = problem.shape;
    let bytes = |strides: Strides| (F32 * strides.span(shape)) as u64;
    let mut plan = Plan::default();
    let a = problem.output.map(|_| plan.input("a", bytes(problem.input), F32 as u64));
    let h = plan.output(if a.is_some() { "h" } else { "a" }, bytes(problem.h_strides()), F32 as u64);
    let tau = plan.output("tau", (shape.batch * shape.reflectors() * F32) as u64, F32 as u64);
    let scratch = plan.output("scratch", 0, 16);
    let mut planner = Planner { plan, problem, caps, a: a.unwrap_or(h), h, tau, scratch };
    if !shape.is_empty() {
        let unfit =
            || Error::Unsupported(format!("{} cannot run {candidate} on {shape}", caps.identity.name));
        match candidate.fitted(shape, caps).ok_or_else(unfit)? {
            Method::Portable(portable) => portable.plan(&mut planner),
            Method::Strips(strips) => strips.plan(&mut planner)?,
        }
    }
    planner.plan.check(caps)?;
    Ok(planner.plan)
}

pub(crate) struct Planner<'a> {
    plan: Plan,
    problem: &'a Problem,
    caps: &'a Capabilities,
    a: SlotId,
    h: SlotId,
    tau: SlotId,
    scratch: SlotId,
}

/// The parts of A, H and tau that belong to some consecutive matrices.
struct Operands {
    a: Region,
    h: Region,
    tau: Region,
}

impl Planner<'_> {
    /// Reserves scratch for as many matrices as may be in hand at once, and returns that number. A
    /// larger batch goes through in waves.
    fn reserve(&mut self, scratch_each: usize, most: usize) -> usize {
        let Problem { shape, input, .. } = *self.problem;
        let one = Shape { batch: 1, ..shape };
        let region = usize::try_from(self.caps.limits.region_bytes).unwrap_or(usize::MAX);
        let in_region = |strides: Strides| match strides.matrix {
            0 => usize::MAX,
            stride => (region / F32).saturating_sub(strides.span(one)) / stride + 1,
        };
        let budget = (SPARE_SCRATCH + shape.len() * F32 / 2 * 3).min(region);
        let limits =
            [in_region(input), in_region(self.problem.h_strides()), budget / scratch_each.max(1), most];
        let matrices = limits.into_iter().fold(shape.batch, usize::min).max(1);
        self.plan.slots[self.scratch.0].bytes = (matrices * scratch_each) as u64;
        matrices
    }

    fn operands(&self, matrices: &Range<usize>) -> Operands {
        let shape = Shape { batch: matrices.len(), ..self.problem.shape };
        let region = |slot: SlotId, stride: usize, span: usize| {
            slot.region((matrices.start * stride * F32) as u64, (span * F32) as u64)
        };
        let (a, h) = (self.problem.input, self.problem.h_strides());
        Operands {
            a: region(self.a, a.matrix, a.span(shape)),
            h: region(self.h, h.matrix, h.span(shape)),
            tau: region(self.tau, shape.reflectors(), shape.batch * shape.reflectors()),
        }
    }

    /// Strides as kernel arguments. That of an axis of length 1 is never used, and may be anything.
    fn scalars(&self, strides: Strides, matrices: usize) -> [usize; 3] {
        let Shape { rows, columns, .. } = self.problem.shape;
        [(strides.matrix, matrices), (strides.row, rows), (strides.column, columns)]
            .map(|(stride, extent)| if extent > 1 { stride } else { 0 })
    }
}
