//! What every family starts its plan from.

use std::fmt;
use std::ops::Range;

use gpu_core::{Capabilities, ElementType, Plan, Region, Scratch, SlotId};

use crate::{Accuracy, Array, Problem, Shape, Strides};

/// The columns of a panel or a strip, and so the reflectors of a block reflector.
pub(crate) const WIDTH: usize = 32;
/// Scratch stays within this plus one and a half times the input.
const SPARE_SCRATCH: usize = 16 << 20;

/// A problem, and the bound that its result must meet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) problem: Problem,
    pub(crate) accuracy: Accuracy,
}

impl Request {
    pub(crate) fn new(problem: &Problem, accuracy: Accuracy) -> Self {
        Self { problem: *problem, accuracy: problem.attainable(accuracy) }
    }

    pub(crate) fn is_f32(&self) -> bool {
        self.problem.element == ElementType::F32
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem.shape.fmt(f)
    }
}

/// The most scratch that a factorisation may take.
pub(crate) fn scratch_budget(problem: &Problem) -> usize {
    SPARE_SCRATCH + problem.shape.len() * problem.element.bytes() / 2 * 3
}

/// As much of that as a kernel can have as one region.
pub(crate) fn scratch_room(problem: &Problem, caps: &Capabilities) -> usize {
    scratch_budget(problem).min(usize::try_from(caps.limits.region_bytes).unwrap_or(usize::MAX))
}

/// A plan whose slots are A (unless the problem is in place), H, tau and scratch.
///
/// Its kernels must not depend on the batch size, and its scratch must not shrink as the batch grows.
pub(crate) struct Planner<'a> {
    pub(crate) plan: Plan,
    pub(crate) problem: &'a Problem,
    pub(crate) caps: &'a Capabilities,
    pub(crate) scratch: Scratch,
    a: SlotId,
    h: SlotId,
    tau: SlotId,
}

/// The parts of A, H and tau that belong to some consecutive matrices.
pub(crate) struct Operands {
    pub(crate) shape: Shape,
    pub(crate) a: Region,
    pub(crate) h: Region,
    pub(crate) tau: Region,
    pub(crate) a_strides: Strides,
    pub(crate) h_strides: Strides,
}

impl<'a> Planner<'a> {
    pub(crate) fn new(problem: &'a Problem, caps: &'a Capabilities) -> Self {
        let (mut plan, size) = (Plan::default(), problem.element.bytes() as u64);
        let a = problem.output.map(|_| plan.input("a", problem.a().bytes(), size));
        let [h, tau] = [problem.h(), problem.tau()].map(|array| plan.output(array.name, array.bytes(), size));
        Self { scratch: Scratch::new(&mut plan), plan, problem, caps, a: a.unwrap_or(h), h, tau }
    }

    /// The matrices that may be in hand at once, if each needs so many bytes of scratch.
    pub(crate) fn at_once(&self, scratch_each: usize) -> usize {
        (scratch_room(self.problem, self.caps) / scratch_each.max(1)).min(self.problem.shape.batch).max(1)
    }

    pub(crate) fn operands(&self, matrices: &Range<usize>) -> Operands {
        let (whole, own) = (self.problem, self.problem.with_batch(matrices.len()));
        let region = |slot: SlotId, array: Array| {
            slot.region((matrices.start * array.strides.matrix * whole.element.bytes()) as u64, array.bytes())
        };
        Operands {
            shape: own.shape,
            a: region(self.a, own.a()),
            h: region(self.h, own.h()),
            tau: region(self.tau, own.tau()),
            a_strides: own.input.normalised(own.shape),
            h_strides: own.h_strides().normalised(own.shape),
        }
    }
}
