//! Turns a problem and a candidate into launches. Nothing here touches a device.

mod apply;
mod grid;
pub(crate) mod kernels;
pub(crate) mod packed;
mod panel;
pub(crate) mod portable;
pub(crate) mod routine;
pub(crate) mod strips;
pub(crate) mod team;
mod update;
mod wide;

use std::ops::Range;

use gpu_core::{Capabilities, Error, Plan, Region, Result, SlotId};

use crate::candidates::Method;
use crate::{Candidate, Problem, Shape, Strides};

/// The columns of a panel, and so the reflectors of a block.
const WIDTH: usize = 32;
/// Scratch stays within this plus one and a half times the input.
const SPARE_SCRATCH: usize = 16 << 20;
/// The tallest matrix whose loops stay well short of lavapipe's limit.
const SOFTWARE_ROWS: usize = 1 << 25;

/// The plan by which `candidate` factors `problem` on a device with `caps`.
///
/// Its slots are A (unless the problem is in place), H, tau and scratch. Its kernels do not depend
/// on the batch size, and its scratch does not shrink as the batch grows.
pub fn plan(problem: &Problem, caps: &Capabilities, candidate: Candidate) -> Result<Plan> {
    problem.check()?;
    kernels::expect_type(caps, problem.element)?;
    caps.expect_short_loops(problem.shape.rows, SOFTWARE_ROWS)?;
    let (shape, size) = (problem.shape, problem.element.bytes());
    let bytes = |strides: Strides| (size * strides.span(shape)) as u64;
    let mut plan = Plan::default();
    let a = problem.output.map(|_| plan.input("a", bytes(problem.input), size as u64));
    let h = plan.output(if a.is_some() { "h" } else { "a" }, bytes(problem.h_strides()), size as u64);
    let tau = plan.output("tau", (shape.batch * shape.reflectors() * size) as u64, size as u64);
    let scratch = plan.output("scratch", 0, 16);
    let mut planner = Planner { plan, problem, caps, a: a.unwrap_or(h), h, tau, scratch };
    if !shape.is_empty() {
        let unfit =
            || Error::Unsupported(format!("{} cannot run {candidate} on {shape}", caps.identity.name));
        match candidate.fitted(problem, caps).ok_or_else(unfit)? {
            Method::Portable(portable) => portable.plan(&mut planner),
            Method::Packed => packed::plan(&mut planner),
            Method::Strips(strips) => strips.plan(&mut planner)?,
        }
    }
    planner.plan.spread(caps);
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
        let (Problem { shape, input, .. }, size) = (*self.problem, self.problem.element.bytes());
        let one = Shape { batch: 1, ..shape };
        let region = usize::try_from(self.caps.limits.region_bytes).unwrap_or(usize::MAX);
        let in_region = |strides: Strides| match strides.matrix {
            0 => usize::MAX,
            stride => (region / size).saturating_sub(strides.span(one)) / stride + 1,
        };
        let budget = (SPARE_SCRATCH + shape.len() * size / 2 * 3).min(region);
        let limits =
            [in_region(input), in_region(self.problem.h_strides()), budget / scratch_each.max(1), most];
        let matrices = limits.into_iter().fold(shape.batch, usize::min).max(1);
        self.plan.slots[self.scratch.0].bytes = (matrices * scratch_each) as u64;
        matrices
    }

    fn operands(&self, matrices: &Range<usize>) -> Operands {
        let (shape, size) =
            (Shape { batch: matrices.len(), ..self.problem.shape }, self.problem.element.bytes());
        let region = |slot: SlotId, stride: usize, span: usize| {
            slot.region((matrices.start * stride * size) as u64, (span * size) as u64)
        };
        let (a, h) = (self.problem.input, self.problem.h_strides());
        Operands {
            a: region(self.a, a.matrix, a.span(shape)),
            h: region(self.h, h.matrix, h.span(shape)),
            tau: region(self.tau, shape.reflectors(), shape.batch * shape.reflectors()),
        }
    }

    fn scalars(&self, strides: Strides, matrices: usize) -> [usize; 3] {
        strides.scalars(Shape { batch: matrices, ..self.problem.shape })
    }
}
