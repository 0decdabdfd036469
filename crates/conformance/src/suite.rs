//! Selects cases, runs them and counts how they ended.

use std::fmt;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};

use kernwright_tuning::Trust;
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestCaseError, TestRng, TestRunner};

use crate::trial::Trial;

/// How much a case costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Grade {
    /// Small enough for software drivers and sanitizers.
    #[default]
    Quick,
    /// For real hardware.
    Large,
    /// The few whose data and checks take the host the longest.
    Longest,
}

/// Which cases to run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Selection {
    /// Cases of this grade and below.
    pub grade: Grade,
    /// Only those whose name contains this.
    pub filter: String,
    /// Only those of this trial. Without one, no unproven kernel is run.
    pub trial: Option<Trial>,
}

impl Selection {
    /// The cases up to `grade` whose name contains `filter`.
    pub fn new(grade: Grade, filter: &str) -> Self {
        Self { grade, filter: filter.into(), trial: None }
    }

    pub(crate) fn trust(&self) -> Trust {
        self.trial.map_or(Trust::Nothing, |trial| Trust::Only(trial.unit))
    }

    /// Takes the selected `cases` through a `pass`, and returns how many there are. `observer` hears of each
    /// that is run, on the caller's thread.
    ///
    /// Each of the `workers` goes down the whole list, and runs the cases that it is the first to reach. So a case
    /// may borrow what its list has made, but the list must come out the same each time.
    pub(crate) fn walk(
        &self,
        pass: Pass,
        workers: usize,
        cases: &Cases<'_>,
        observer: &mut dyn FnMut(&str, Outcome),
    ) -> usize {
        let (claimed, (sender, endings)) = (AtomicUsize::new(0), mpsc::channel());
        std::thread::scope(|scope| {
            for endings in std::iter::repeat_n(sender, workers) {
                let mut suite = Suite { selection: self, pass, reached: 0, claimed: &claimed, endings };
                scope.spawn(move || cases(&mut suite));
            }
            endings.into_iter().for_each(|(name, outcome): (String, _)| observer(&name, outcome));
        });
        claimed.into_inner()
    }
}

/// How a case ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Every check held.
    Passed,
    /// A check did not hold, or a call failed.
    Failed(String),
    /// The device lacks something that the case needs.
    Unsupported(String),
}

/// How a run of the suite ended.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The number of cases that passed.
    pub passed: usize,
    /// Each failed case, with the reason.
    pub failed: Vec<(String, String)>,
    /// Each case that could not run, with the reason.
    pub unsupported: Vec<(String, String)>,
}

impl Report {
    /// Counts the case `name`.
    pub fn add(&mut self, name: &str, outcome: Outcome) {
        match outcome {
            Outcome::Passed => self.passed += 1,
            Outcome::Failed(reason) => self.failed.push((name.into(), reason)),
            Outcome::Unsupported(reason) => self.unsupported.push((name.into(), reason)),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} passed, {} failed, {} unsupported",
            self.passed,
            self.failed.len(),
            self.unsupported.len()
        )
    }
}

/// What a case returns. The error is never [`Outcome::Passed`].
pub(crate) type Checked<T = ()> = Result<T, Outcome>;

impl From<gpu_core::Error> for Outcome {
    fn from(error: gpu_core::Error) -> Self {
        match error {
            gpu_core::Error::Unsupported(reason) => Self::Unsupported(reason),
            other => Self::Failed(other.to_string()),
        }
    }
}

/// Fails the case with a formatted message unless a condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::suite::Outcome::Failed(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;

/// Fails the case, at the first difference, unless `found` equals `expected`.
pub(crate) fn expect_same<T: PartialEq + fmt::Debug>(what: &str, found: &[T], expected: &[T]) -> Checked {
    ensure!(found.len() == expected.len(), "{what} has {} entries, not {}", found.len(), expected.len());
    match found.iter().zip(expected).position(|(a, b)| a != b) {
        Some(at) => {
            Err(Outcome::Failed(format!("{what}[{at}] is {:x?}, not {:x?}", found[at], expected[at])))
        }
        None => Ok(()),
    }
}

/// A list of cases, which it hands to [`Suite::case`] in turn.
pub(crate) type Cases<'a> = dyn Fn(&mut Suite<'_>) + Sync + 'a;

/// What is done with each case.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    Count,
    /// Runs the quick ones, and takes properties through all of their inputs, whether or not they hold.
    Rehearse,
    Run,
}

/// The cases that run at once: one for each core, up to a limit, since each holds its own data.
pub(crate) fn workers() -> usize {
    const MOST: usize = 16;
    std::thread::available_parallelism().map_or(1, NonZero::get).min(MOST)
}

/// One worker's way down a list of cases.
pub(crate) struct Suite<'a> {
    selection: &'a Selection,
    pass: Pass,
    /// The selected cases that this worker has come to.
    reached: usize,
    /// Those that any worker has.
    claimed: &'a AtomicUsize,
    endings: Sender<(String, Outcome)>,
}

impl Suite<'_> {
    pub(crate) fn wants(&self, grade: Grade) -> bool {
        // Making a large case's data twice would cost more than compiling its few kernels late.
        grade <= if self.pass == Pass::Rehearse { Grade::Quick } else { self.selection.grade }
    }

    /// Whether a case should run every listed candidate, though compiling those takes most of the suite's time. A trial does,
    /// since it answers for them.
    pub(crate) fn wants_every_candidate(&self) -> bool {
        self.selection.grade == Grade::Longest || self.selection.trial.is_some()
    }

    /// Those of the `large` and `longest` items that are wanted.
    pub(crate) fn beyond_quick<T: Copy>(&self, large: &[T], longest: &[T]) -> Vec<T> {
        let graded = [(Grade::Large, large), (Grade::Longest, longest)].into_iter();
        graded.filter(|(grade, _)| self.wants(*grade)).flat_map(|(_, items)| items).copied().collect()
    }

    pub(crate) fn case(&mut self, name: &str, body: impl FnOnce() -> Checked) {
        if !name.contains(&self.selection.filter)
            || self.selection.trial.is_some_and(|trial| !trial.has(name))
        {
            return;
        }
        self.reached += 1;
        let is_first = self.claimed.fetch_max(self.reached, Relaxed) < self.reached;
        if is_first && self.pass != Pass::Count {
            // Sending fails only if the observer has panicked.
            let _ = self.endings.send((name.into(), body().err().unwrap_or(Outcome::Passed)));
        }
    }

    /// One case that draws its inputs from a fixed seed, and shrinks any that fails.
    pub(crate) fn property<S: Strategy>(
        &mut self,
        name: &str,
        strategy: S,
        body: impl Fn(S::Value) -> Checked,
    ) {
        let cases = if self.selection.grade == Grade::Quick { 48 } else { 256 };
        let rehearsing = self.pass == Pass::Rehearse;
        self.case(name, || {
            let config =
                Config { cases, failure_persistence: None, max_shrink_iters: 200, ..Config::default() };
            TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
                .run(&strategy, |value| match body(value) {
                    Err(outcome) if !rehearsing => Err(TestCaseError::fail(format!("{outcome:?}"))),
                    _ => Ok(()),
                })
                .map_err(|error| Outcome::Failed(error.to_string()))
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_workers_run_each_selected_case_once() {
        let (selection, runs) = (Selection::new(Grade::Quick, "odd"), AtomicUsize::new(0));
        let cases = |suite: &mut Suite<'_>| {
            for index in 0..1000 {
                suite.case(&format!("{index:03} {}", ["even", "odd"][index % 2]), || {
                    runs.fetch_add(1, Relaxed);
                    ensure!(index != 7, "seven");
                    Ok(())
                });
            }
        };
        assert_eq!(selection.walk(Pass::Count, 1, &cases, &mut |name, _| panic!("{name} ran")), 500);
        let mut report = Report::default();
        assert_eq!(selection.walk(Pass::Run, 8, &cases, &mut |name, outcome| report.add(name, outcome)), 500);
        assert_eq!((runs.into_inner(), report.passed), (500, 499));
        assert_eq!(report.failed, [("007 odd".into(), "seven".into())]);
    }
}
