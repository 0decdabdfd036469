//! C = A B^T, with A and C in bf16 or f16, B in MXFP4 and sums in f32.

mod candidates;
mod mfma;
pub(crate) mod pipelined;
mod portable;
pub(crate) mod split;
mod tcgen05;
mod tensor;
mod tuning;
mod wgsl;

use std::ops::RangeInclusive;

use candidates::Method;
pub use candidates::{Candidate, candidates};
use gpu_core::{
    ArtifactFormat, Backend, Capabilities, ElementType, Error, Plan, Program, Region, Result, SlotId, View,
    require,
};
use kernwright_tuning::{Origin, Tuner};
pub use tuning::Tuning;

use crate::codec::{launch_convert, launch_encode};
use crate::format::{BLOCK_BYTES, addressable};
use crate::kernels::{VECTOR, declare_weights};
use crate::{BLOCK, Format, MatrixView, ScaleRule};

/// The size of an element of A or C.
const VALUE: usize = 2;

/// What happens to A before it is multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activations {
    /// It is bf16, and is quantised to MXFP4 by this rule (W4A4). The default, with [`ScaleRule::Even`].
    Mxfp4(ScaleRule),
    /// It is bf16, and is used as it is (W4A16).
    Bf16,
    /// It is f16, as C then is, and is used as it is. On tensor cores a row costs as much as two of bf16.
    F16,
}

impl Default for Activations {
    fn default() -> Self {
        Self::Mxfp4(ScaleRule::default())
    }
}

impl Activations {
    /// The type of A and of C.
    pub fn element(self) -> ElementType {
        if self == Self::F16 { ElementType::F16 } else { ElementType::Bf16 }
    }

    /// The bf16 rows that hold a row of A.
    fn parts(self) -> usize {
        if self == Self::F16 { 2 } else { 1 }
    }

    /// What is left to do for a kernel that finds A already quantised.
    fn once_staged(self) -> Self {
        if self == Self::F16 { self } else { Self::Bf16 }
    }

    pub(crate) fn bias(self) -> usize {
        self.rule().map_or(0, |rule| rule.bias() as usize)
    }

    pub(crate) fn rule(self) -> Option<ScaleRule> {
        match self {
            Self::Mxfp4(rule) => Some(rule),
            Self::Bf16 | Self::F16 => None,
        }
    }
}

/// A multiplication of row-major A `[M, K]` by the transpose of weights `[N, K]`, giving row-major C `[M, N]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Problem {
    /// The values of M to prepare for.
    pub rows: RangeInclusive<usize>,
    /// The weights' shape and layout.
    pub weights: Format,
    /// What happens to A.
    pub activations: Activations,
}

impl Problem {
    /// A W4A4 multiplication for any M in `rows`.
    pub fn new(rows: RangeInclusive<usize>, weights: Format) -> Self {
        Self { rows, weights, activations: Activations::default() }
    }

    /// Sets [`activations`](Self::activations).
    #[must_use]
    pub fn with_activations(self, activations: Activations) -> Self {
        Self { activations, ..self }
    }

    fn check(&self, m: usize) -> Result<()> {
        let (n, k) = (self.weights.rows(), self.weights.columns());
        require!(self.weights.experts() == 1, "a stack of {} needs a grouped multiplication", self.weights);
        require!(addressable(m, n.max(k)), "{m} rows by weights of {n} x {k} are more than can be addressed");
        Ok(())
    }
}

/// Choices that do not change what is computed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Ignores the tuning caches and chooses the kernels without regard to M, so that on one device a
    /// row of A gives the same bits whatever rows come with it.
    pub reproducible: bool,
    /// Runs the [`Candidate`] with this name at every M. Names may change between releases.
    pub candidate: Option<String>,
    /// The tuner to ask, if not [`Tuner::shared`].
    pub tuner: Option<Tuner>,
}

impl Options {
    /// Sets [`tuner`](Self::tuner).
    #[must_use]
    pub fn with_tuner(self, tuner: Tuner) -> Self {
        Self { tuner: Some(tuner), ..self }
    }

    /// Sets [`reproducible`](Self::reproducible).
    #[must_use]
    pub fn with_reproducible(self, reproducible: bool) -> Self {
        Self { reproducible, ..self }
    }

    /// Sets [`candidate`](Self::candidate).
    #[must_use]
    pub fn with_candidate(self, name: impl ToString) -> Self {
        Self { candidate: Some(name.to_string()), ..self }
    }
}

/// The slots of a plan, in order.
struct Slots {
    a: SlotId,
    codes: SlotId,
    scales: SlotId,
    c: SlotId,
    scratch: SlotId,
}

impl Slots {
    /// A part of scratch, which grows to hold it.
    fn reserve(&self, plan: &mut Plan, offset: usize, bytes: usize) -> Region {
        let size = &mut plan.slots[self.scratch.0].bytes;
        *size = (*size).max((offset + bytes) as u64);
        self.scratch.region(offset as u64, bytes as u64)
    }

    /// The codes and scales of the `given` weights in format `wanted`, and the scratch that converting them takes.
    fn weights_as(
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
    fn quantize(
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

/// A multiplication by MXFP4 weights, compiled for a range of M on one device.
///
/// A run compiles nothing and never waits, and serves any weights of the format. Runs that may be in
/// flight together need their own scratch, unless they are on the same stream.
pub struct Matmul<B: Backend> {
    problem: Problem,
    /// Each candidate, after the largest M that it serves.
    ladder: Vec<(usize, Candidate, Origin)>,
    scratch_bytes: u64,
    program: Program<B>,
}

impl<B: Backend> Matmul<B> {
    /// Plans and compiles `problem` for every M in its range.
    pub fn prepare(backend: &B, problem: Problem, options: &Options) -> Result<Self> {
        Self::compile(backend, problem, |problem, m| tuning::choose(backend, problem, m, options))
    }

    fn compile(
        backend: &B,
        problem: Problem,
        choose: impl Fn(&Problem, usize) -> Result<(Candidate, Origin)>,
    ) -> Result<Self> {
        let (fewest, most, caps) = (*problem.rows.start(), *problem.rows.end(), backend.capabilities());
        require!(fewest <= most, "the range of rows {:?} is empty", problem.rows);
        problem.check(most)?;
        let (mut ladder, mut kernels, mut scratch_bytes) = (Vec::new(), Vec::new(), 0);
        let mut m = fewest;
        let largest = loop {
            m = rung(m).min(most);
            let (candidate, origin) = choose(&problem, m)?;
            let plan = plan(&problem, m, caps, candidate)?;
            plan.check(caps)?;
            ladder.push((m, candidate, origin));
            scratch_bytes = plan.slots.last().map_or(0, |scratch| scratch.bytes).max(scratch_bytes);
            if m == most {
                break plan;
            }
            kernels.extend(plan.kernels);
            m += 1;
        };
        Ok(Self {
            problem,
            ladder,
            scratch_bytes,
            program: Program::prepare_with(backend, largest, kernels)?,
        })
    }

    /// What it was prepared for.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }

    /// The way it runs `m` rows, if it was prepared for that many.
    pub fn candidate(&self, m: usize) -> Option<Candidate> {
        self.rung(m).map(|rung| rung.1)
    }

    /// Why it runs `m` rows that way.
    pub fn origin(&self, m: usize) -> Option<Origin> {
        self.rung(m).map(|rung| rung.2)
    }

    fn rung(&self, m: usize) -> Option<&(usize, Candidate, Origin)> {
        self.ladder.iter().find(|rung| m <= rung.0).filter(|_| self.problem.rows.contains(&m))
    }

    /// The scratch that serves any M in the range. It must start at a multiple of 16 bytes, and may
    /// hold anything.
    pub fn scratch_bytes(&self) -> u64 {
        self.scratch_bytes
    }

    /// Queues the multiplication of `m` rows. `a` must start at a multiple of 16 bytes.
    pub fn run(
        &self,
        stream: &mut B::Stream<'_>,
        m: usize,
        a: View<'_, B>,
        weights: MatrixView<'_, B>,
        c: View<'_, B>,
        scratch: View<'_, B>,
    ) -> Result<()> {
        let rows = &self.problem.rows;
        let candidate = self.candidate(m).ok_or_else(|| {
            Error::InvalidArgument(format!("this multiplication was prepared for {rows:?} rows, not {m}"))
        })?;
        let weights = weights.expect(self.problem.weights)?;
        let views = [a, weights.codes, weights.scales, c, scratch];
        if m == *rows.end() {
            return self.program.run(stream, &views);
        }
        let plan = plan(&self.problem, m, self.program.backend().capabilities(), candidate)?;
        self.program.run_variant(stream, &plan, &views)
    }
}

/// The largest M that is planned like `m`: the next of 4, 8, 16, 24, 32, 48, 64, 96 and so on.
fn rung(m: usize) -> usize {
    let power = m.checked_next_power_of_two().unwrap_or(m).max(4);
    if power >= 32 && m <= power / 4 * 3 { power / 4 * 3 } else { power }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_round_up_to_a_rung() {
        assert_eq!([0, 4, 5, 16, 17, 25, 33, 100].map(rung), [4, 4, 8, 16, 24, 32, 48, 128]);
    }
}
