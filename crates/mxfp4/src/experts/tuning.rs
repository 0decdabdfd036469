//! Chooses the candidate for each number of rows or tokens, and offers the candidates to the tuner.

use std::sync::OnceLock;
use std::time::Duration;

use gpu_core::{Backend, Buffer, Capabilities, Error, MatrixUnit, Result, View};
use kernwright_tuning::{Mode, Origin, Space, Subject, Tunable};

use super::candidates::{Candidate, FAMILIES};
use super::problem::{GroupedProblem, LayerProblem, Work};
use super::trial::Trial;
use crate::Options;
use crate::ladder::{Ladder, Rung};

/// The rows of an average expert that reproducible runs are planned for.
const NOMINAL_ROWS: usize = 16;

/// What a plan depends on, of all that may change from run to run.
#[derive(Clone, Copy, PartialEq)]
struct PlanKey {
    size: usize,
    lacks_counts: bool,
}

/// The kernels for every size of some work.
pub struct Compiled<B: Backend> {
    largest: usize,
    ladder: Ladder<B, Candidate, PlanKey>,
}

impl<B: Backend> Compiled<B> {
    /// `rung_from` gives the rung that starts at a size.
    fn new(
        backend: &B,
        work: Work,
        fewest: usize,
        rung_from: impl Fn(usize) -> Result<Rung<Candidate>>,
    ) -> Result<Self> {
        let plan = |PlanKey { size, .. }, candidate: Candidate| {
            FAMILIES.plan(candidate.0, &work.with_size(size), backend.capabilities())
        };
        let key_of = |size| PlanKey { size, lacks_counts: false };
        let ladder = Ladder::compile(backend, fewest..=work.size(), rung_from, key_of, plan)?;
        Ok(Self { largest: work.size(), ladder })
    }

    /// For every size up to that of `work`, with the candidates that `options` ask for.
    pub(super) fn choose(backend: &B, work: Work, options: &Options) -> Result<Self> {
        work.check()?;
        let (mut tuner, caps) = (options.tuner()?, backend.capabilities());
        if options.reproducible && options.candidate.is_none() {
            let top_k = if let Work::Layer(problem) = work { problem.top_k } else { 1 };
            let nominal = work.with_size((NOMINAL_ROWS * work.stacks()[0].experts()).div_ceil(top_k));
            let guess = |caps: &Capabilities| sorting_guess(&nominal, caps);
            let candidate = guess(&tuner.permitted_for(Tuning::space(), caps, guess));
            return Self::new(backend, work, 0, |_| {
                Ok(Rung { most: usize::MAX, candidate, origin: Origin::Heuristic })
            });
        }
        if work.size() == 0 || work.stacks().iter().any(|stack| stack.scales_bytes() == 0) {
            tuner = tuner.with_mode(Mode::Off);
        }
        Self::new(backend, work, 0, |size| {
            let most = end_of_rung(work, size.max(1), caps);
            let choice =
                tuner.choose(backend, &Tuning(work.with_size(most)), options.candidate.as_deref())?;
            Ok(Rung { most, candidate: Candidate(choice.candidate), origin: choice.origin })
        })
    }

    pub(super) fn rung(&self, size: usize) -> Option<Rung<Candidate>> {
        self.ladder.rung(size)
    }

    pub(super) fn scratch_bytes(&self) -> u64 {
        self.ladder.scratch_bytes()
    }

    /// Queues `work`, which differs from what was prepared only in its size and in having counts.
    pub(super) fn run(&self, stream: &mut B::Stream<'_>, work: Work, views: &[View<'_, B>]) -> Result<()> {
        let (size, largest) = (work.size(), self.largest);
        let Rung { candidate, .. } = self.rung(size).ok_or_else(|| {
            let unit = if matches!(work, Work::Layer(_)) { "tokens" } else { "rows" };
            Error::InvalidArgument(format!("this was prepared for up to {largest} {unit}, not {size}"))
        })?;
        let key = PlanKey { size, lacks_counts: matches!(work, Work::Grouped { is_counted: false, .. }) };
        self.ladder.run(
            stream,
            key,
            || FAMILIES.plan(candidate.0, &work, self.ladder.backend().capabilities()),
            views,
        )
    }
}

/// The first guess among the candidates that serve any size.
fn sorting_guess(work: &Work, caps: &Capabilities) -> Candidate {
    let serves_any = |&place: &usize| FAMILIES.get(place).fits(&work.with_size(u32::MAX as usize), caps);
    Candidate(
        FAMILIES.ranked(work, caps).into_iter().find(serves_any).expect("the portable kernel serves all"),
    )
}

/// The last size from `first` on that shares both its key in the tuner and its first guess.
fn end_of_rung(work: Work, first: usize, caps: &Capabilities) -> usize {
    let guess = |size| FAMILIES.ranked(&work.with_size(size), caps)[0];
    let (wanted, mut low, mut high) =
        (guess(first), first, first.next_power_of_two().min(work.size().max(first)));
    while low < high {
        let middle = (low + high).div_ceil(2);
        (low, high) = if guess(middle) == wanted { (middle, high) } else { (low, middle - 1) };
    }
    low
}

/// A grouped multiplication or a layer at one size, as a [`Tuner`](kernwright_tuning::Tuner) sees it.
///
/// Its result serves the sizes from there down to the power of two below. Each row draws its expert at random.
#[derive(Clone, Copy, Debug)]
pub struct Tuning(Work);

impl Tuning {
    /// The tunings that serve `problem`: one for each power of two of rows.
    pub fn grouped(problem: &GroupedProblem) -> Vec<Self> {
        Self::every_size(Work::Grouped { problem: *problem, is_counted: true })
    }

    /// The tunings that serve `problem`: one for each power of two of tokens.
    pub fn layer(problem: &LayerProblem) -> Vec<Self> {
        Self::every_size(Work::Layer(*problem))
    }

    fn every_size(work: Work) -> Vec<Self> {
        let smaller = (0..usize::BITS).map(|power| 1 << power).take_while(|&size| size < work.size());
        smaller.chain([work.size()]).map(|size| Self(work.with_size(size))).collect()
    }

    /// The rows or tokens that it is measured on.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// Every candidate that experts have.
    pub fn space() -> &'static Space {
        static SPACE: OnceLock<Space> = OnceLock::new();
        SPACE.get_or_init(|| {
            FAMILIES
                .space("experts", &kernwright_kernels_hip::SHIM)
                .with_unproven(&[
                    MatrixUnit::Mfma,
                    MatrixUnit::ScaledMfma,
                    MatrixUnit::ScaledMfmaFp8,
                    MatrixUnit::Tcgen05,
                    MatrixUnit::Tcgen05Bf16,
                    MatrixUnit::BlockScaledMma,
                ])
                .with_planner(env!("SOURCE_HASH"))
        })
    }
}

impl<B: Backend> Tunable<B> for Tuning {
    type Prepared = Compiled<B>;
    type Data = Trial<B>;

    /// Biases and the types of ids, gates and results cost too little to be in the key.
    fn subject(&self, caps: &Capabilities) -> Subject<'_> {
        let (work, weights) = (self.0, self.0.stacks()[0]);
        let size = work.size().checked_next_power_of_two().unwrap_or(usize::MAX);
        let kind = match work {
            Work::Grouped { .. } => "grouped".into(),
            Work::Layer(problem) => format!("layer of top {}", problem.top_k),
        };
        let settings = format!(
            "{kind}, {}, {:?}{}",
            work.activations().setting(),
            weights.layout(),
            weights.encoding().setting()
        );
        // `data` says what is wrong with an invalid problem.
        let shortlist = if work.check().is_ok() { FAMILIES.ranked(&work, caps) } else { vec![0] };
        Subject::new(Self::space(), &[size, weights.experts(), weights.rows(), weights.columns()])
            .with_settings(settings.to_lowercase())
            .with_shortlist(shortlist)
    }

    fn prepare(&self, backend: &B, candidate: usize) -> Result<Compiled<B>> {
        let only = Rung { most: self.size(), candidate: Candidate(candidate), origin: Origin::Pin };
        Compiled::new(backend, self.0, self.size(), |_| Ok(only))
    }

    fn data(&self, backend: &B) -> Result<Trial<B>> {
        Trial::new(backend, self.0)
    }

    fn check(&self, backend: &B, compiled: &Compiled<B>, trial: &Trial<B>) -> Result<bool> {
        let scratch = Buffer::new(backend, compiled.scratch_bytes())?;
        trial.is_right(|| compiled.run(&mut backend.stream(), self.0, &trial.views(0, scratch.view())))
    }

    fn time(&self, backend: &B, compiled: &Compiled<B>, trial: &Trial<B>) -> Result<Duration> {
        let scratch = Buffer::new(backend, compiled.scratch_bytes())?;
        let times = backend.time_replays(1, &mut |stream| {
            (0..trial.runs())
                .try_for_each(|run| compiled.run(stream, self.0, &trial.views(run, scratch.view())))
        })?;
        Ok(times[0] / trial.runs() as u32)
    }
}
