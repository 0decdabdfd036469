//! Races candidates against each other on a device.

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gpu_core::{Backend, Capabilities, Error, Result};

use crate::{Measurement, Space, Subject};

/// Every candidate still in the race is timed once a round, so that drift affects all alike.
const ROUNDS: usize = 11;
/// A candidate whose best time is this many times the leader's is dropped.
const HOPELESS: f64 = 2.0;
/// After so many rounds the best times are surer, and this many times is enough.
const SETTLING_ROUNDS: usize = 3;
const HOPELESS_ONCE_SETTLED: f64 = 1.15;
/// The share of the budget within which compiling starts, so that some is left for measuring.
const COMPILING_SHARE: f64 = 0.5;
/// The least gain that is taken for more than noise.
const LEAST_GAIN: f64 = 0.01;

/// A problem whose candidates can be tried. A candidate is its place in the [`Space`](crate::Space).
pub trait Tunable<B: Backend>: Sync {
    /// A compiled candidate.
    type Prepared: Send;
    /// Inputs and outputs made up for the trials. The caller's own data is never used.
    type Data;

    /// The problem, and the candidates to try on a device with `caps`.
    fn subject(&self, caps: &Capabilities) -> Subject<'_>;

    /// Whether a candidate that is not on the shortlist can run this very problem. A cached winner
    /// may have won on a neighbouring shape.
    fn fits(&self, _candidate: usize, _caps: &Capabilities) -> bool {
        false
    }

    /// Compiles a candidate. It is called from several threads at once.
    fn prepare(&self, backend: &B, candidate: usize) -> Result<Self::Prepared>;

    /// Makes the data that all trials share.
    fn data(&self, backend: &B) -> Result<Self::Data>;

    /// Refills the data so that nothing is left of an earlier trial, runs once, and says whether the
    /// result is right. A candidate's time counts only after this.
    fn check(&self, backend: &B, prepared: &Self::Prepared, data: &Self::Data) -> Result<bool>;

    /// The time of one run, from [`Backend::time`] or [`Backend::time_replays`].
    fn time(&self, backend: &B, prepared: &Self::Prepared, data: &Self::Data) -> Result<Duration>;
}

/// Limits a race, and follows it.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Control<'a> {
    /// The time that compiling and measuring may take together. Once it is spent nothing new starts,
    /// except that the incumbent is always measured once, and one more candidate if an earlier race was cut short.
    pub budget: Option<Duration>,
    /// When this is set, the race is abandoned and nothing is recorded for it.
    pub stop: Option<&'a AtomicBool>,
    /// Told of each step, from any thread.
    pub progress: Option<&'a (dyn Fn(Progress) + Sync)>,
}

/// How far a race has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What it is doing: "compiling", "checking" or "timing".
    pub stage: &'static str,
    /// The steps of that which are done.
    pub done: usize,
    /// The steps that it has.
    pub total: usize,
}

/// What became of one candidate.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Trial {
    /// The candidate.
    pub candidate: usize,
    /// Whether it could be used.
    pub verdict: Verdict,
    /// Its times, from the shortest. There are none unless it was right.
    pub times: Vec<Duration>,
}

/// Whether a candidate could be used.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Verdict {
    /// It gave the right result.
    Right,
    /// It gave a wrong result.
    Wrong,
    /// It did not compile or run.
    Failed(Error),
    /// The budget was spent before its turn.
    Untried,
}

impl Trial {
    pub(crate) fn untried(candidate: usize) -> Self {
        Self { candidate, verdict: Verdict::Untried, times: Vec::new() }
    }

    /// Its median time, if it has any.
    pub fn median(&self) -> Option<Duration> {
        self.times.get(self.times.len() / 2).copied()
    }

    pub(crate) fn measurement(&self, space: &Space) -> Measurement {
        Measurement {
            kernel: space.id,
            candidate: self.candidate as u64,
            median_ns: self.median().unwrap_or_default().as_nanos() as u64,
            samples: self.times.len() as u32,
        }
    }

    /// Whether `self` is faster by more than the noise in either's times.
    pub(crate) fn clearly_beats(&self, other: &Self) -> bool {
        let (Some(own), Some(theirs)) = (self.median(), other.median()) else {
            return other.times.is_empty();
        };
        own.as_secs_f64() < theirs.as_secs_f64() * (1.0 - LEAST_GAIN)
            && self.times[self.times.len() * 3 / 4] < other.times[other.times.len() / 4]
    }
}

struct Race<'a> {
    control: Control<'a>,
    start: Instant,
    /// How many candidates get their turn whatever the budget.
    least: usize,
}

/// Tries the candidates of `trials`, of which the first is the incumbent, and at `least` so many of them. What has been
/// found stays in `trials` even if the race is stopped or fails. Returns whether it ran to its end.
pub(crate) fn race<B: Backend, T: Tunable<B>>(
    backend: &B,
    tunable: &T,
    trials: &mut [Trial],
    least: usize,
    control: Control<'_>,
) -> Result<bool> {
    let race = Race { control, start: Instant::now(), least };
    let candidates: &[_] = &trials.iter().map(|trial| trial.candidate).collect::<Vec<_>>();
    let compiled = race.compile(backend, tunable, candidates);
    let data = tunable.data(backend)?;
    let mut running = Vec::new();
    for (place, prepared) in compiled {
        race.report("checking", place, candidates.len());
        if race.stopped() || (race.spent(1.0) && place >= least && !running.is_empty()) {
            break;
        }
        let first_time = |prepared: T::Prepared| match tunable.check(backend, &prepared, &data)? {
            true => Ok(Some((tunable.time(backend, &prepared, &data)?, prepared))),
            false => Ok(None),
        };
        trials[place].verdict = match prepared.and_then(first_time) {
            Ok(Some((time, prepared))) => {
                trials[place].times.push(time);
                running.push((place, prepared));
                Verdict::Right
            }
            Ok(None) => Verdict::Wrong,
            Err(error) => Verdict::Failed(error),
        };
    }
    for round in 1..ROUNDS {
        race.report("timing", round, ROUNDS);
        let best = |place: usize| trials[place].times[0].as_secs_f64();
        let leader = running.iter().map(|&(place, _)| best(place)).fold(f64::INFINITY, f64::min);
        let hopeless = if round < SETTLING_ROUNDS { HOPELESS } else { HOPELESS_ONCE_SETTLED };
        // The incumbent stays, since the gain is measured against it.
        running.retain(|&(place, _)| place == 0 || best(place) <= leader * hopeless);
        for (place, prepared) in &running {
            if race.stopped() || race.spent(1.0) {
                break;
            }
            let times = &mut trials[*place].times;
            times.push(tunable.time(backend, prepared, &data)?);
            times.sort_unstable();
        }
    }
    Ok(!race.stopped())
}

impl Race<'_> {
    /// Compiles on every core, and returns each with its place among the `candidates`.
    fn compile<B: Backend, T: Tunable<B>>(
        &self,
        backend: &B,
        tunable: &T,
        candidates: &[usize],
    ) -> Vec<(usize, Result<T::Prepared>)> {
        let (next, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let work = || -> Vec<_> {
            let wanted = |&place: &usize| {
                place < candidates.len()
                    && (place < self.least || !(self.stopped() || self.spent(COMPILING_SHARE)))
            };
            let compile = |place: usize| {
                let prepared = tunable.prepare(backend, candidates[place]);
                self.report("compiling", done.fetch_add(1, Relaxed) + 1, candidates.len());
                (place, prepared)
            };
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(wanted).map(compile).collect()
        };
        let threads = std::thread::available_parallelism().map_or(1, NonZero::get).min(candidates.len());
        let mut compiled: Vec<_> = std::thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .flat_map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        });
        compiled.sort_by_key(|&(place, _)| place);
        compiled
    }

    /// Whether this `share` of the budget has gone.
    fn spent(&self, share: f64) -> bool {
        self.control
            .budget
            .is_some_and(|budget| self.start.elapsed().as_secs_f64() >= budget.as_secs_f64() * share)
    }

    fn stopped(&self) -> bool {
        self.control.stop.is_some_and(|stop| stop.load(Relaxed))
    }

    fn report(&self, stage: &'static str, done: usize, total: usize) {
        if let Some(progress) = self.control.progress {
            progress(Progress { stage, done, total });
        }
    }
}
