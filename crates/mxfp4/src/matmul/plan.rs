//! Declares a multiplication's buffers, and hands them to the planner of a candidate's kernel.

use gpu_core::{ArtifactFormat, Capabilities, ElementType, Error, Plan, Region, Result, SlotId};

use super::candidates::Method;
use super::{Candidate, Problem, VALUE, portable, wgsl};
use crate::codec::{launch_convert, launch_encode};
use crate::format::BLOCK_BYTES;
use crate::kernels::{VECTOR, declare_weights};
use crate::{BLOCK, Format, ScaleRule};

/// The slots of a plan, in order.
pub(super) struct Slots {
    pub(super) a: SlotId,
    pub(super) codes: SlotId,
    pub(super) scales: SlotId,
    pub(super) c: SlotId,
    scratch: SlotId,
}

impl Slots {
    /// A part of scratch, which grows to hold it.
    pub(super) fn reserve(&self, plan: &mut Plan, offset: usize, bytes: usize) -> Region {
        let size = &mut plan.slots[self.scratch.0].bytes;
        *size = (*size).max((offset + bytes) as u64);
        self.scratch.region(offset as u64, bytes as u64)
    }

    /// The codes and scales of the `given` weights in format `wanted`, and the scratch that converting them takes.
    pub(super) fn weights_as(
        &self,
        plan: &mut Plan,
        caps: &Capabilities,
        given: Format,
        wanted: Format,
    ) -> ([Region; 2], usize) {
        let from = [plan.whole(self.codes), plan.whole(self.scales)];
        if given == wanted {
            return (from, 0);
        }
        let (codes, scales) = (wanted.codes_bytes(), wanted.scales_bytes());
        let to = [self.reserve(plan, 0, codes), self.reserve(plan, codes, scales)];
        launch_convert(plan, caps, given, wanted, [from[0], from[1], to[0], to[1]]);
        (to, codes + scales)
    }

    /// Quantises the blocks of `a` to plain MXFP4 at the start of scratch, and returns its codes and scales.
    pub(super) fn quantize(
        &self,
        plan: &mut Plan,
        caps: &Capabilities,
        a: Region,
        rule: ScaleRule,
    ) -> Result<[Region; 2]> {
        let blocks = a.bytes as usize / (BLOCK * VALUE);
        let (codes, scales) =
            (self.reserve(plan, 0, blocks * BLOCK_BYTES), self.reserve(plan, blocks * BLOCK_BYTES, blocks));
        launch_encode(plan, caps, ElementType::Bf16, rule, blocks, [a, codes, scales])?;
        Ok([codes, scales])
    }
}

/// The plan by which `candidate` multiplies `m` rows on a device with `caps`.
///
/// Its slots are A, the weights' codes and scales, C, and scratch. Its kernels do not depend on `m`,
/// and its scratch does not shrink as `m` grows.
pub fn plan(problem: &Problem, m: usize, caps: &Capabilities, candidate: Candidate) -> Result<Plan> {
    problem.check(m)?;
    let weights = problem.weights;
    let mut plan = Plan::default();
    let a = plan.input("a", (m * weights.columns() * VALUE) as u64, VECTOR);
    let [codes, scales] = declare_weights(&mut plan, weights);
    let slots = Slots {
        a,
        codes,
        scales,
        c: plan.output("c", (m * weights.rows() * VALUE) as u64, VALUE as u64),
        scratch: plan.output("scratch", 0, VECTOR),
    };
    if m > 0 && weights.rows() > 0 {
        if !candidate.fits(problem, caps) {
            return Err(Error::Unsupported(format!(
                "{} cannot run {candidate} on {weights}",
                caps.identity.name
            )));
        }
        match candidate.0 {
            Method::Portable if caps.accepts(ArtifactFormat::CudaSource) => {
                portable::plan(&mut plan, &slots, problem, m, caps)?
            }
            Method::Portable => wgsl::plan(&mut plan, &slots, (problem, m), caps, None)?,
            Method::Cooperative(kernel) => wgsl::plan(&mut plan, &slots, (problem, m), caps, Some(kernel))?,
            Method::Mfma(mfma) => mfma.plan(&mut plan, &slots, problem, m, caps)?,
            Method::Native(native) => native.plan(&mut plan, &slots, problem, m, caps)?,
            Method::Tensor(tiling) => tiling.plan(&mut plan, &slots, problem, m, caps),
            Method::Pipelined(pipeline) => pipeline.plan(&mut plan, &slots, problem, m, caps)?,
        }
    }
    Ok(plan)
}
