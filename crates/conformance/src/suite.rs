//! Selects cases, runs them and counts how they ended.

use std::fmt;

use kernwright_tuning::Trust;
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestCaseError, TestRng, TestRunner};

use crate::Trial;

/// How much a case costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Grade {
    /// Small enough for software drivers and sanitizers.
    #[default]
    Quick,
    /// For real hardware.
    Large,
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
            return Err($crate::Outcome::Failed(format!($($message)+)));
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

pub(crate) struct Suite<'a> {
    selection: &'a Selection,
    observer: &'a mut dyn FnMut(&str, &Outcome),
    report: Report,
    rehearsing: bool,
}

impl<'a> Suite<'a> {
    pub(crate) fn new(selection: &'a Selection, observer: &'a mut dyn FnMut(&str, &Outcome)) -> Self {
        Self { selection, observer, report: Report::default(), rehearsing: false }
    }

    /// Makes properties go through all of their inputs, whether or not they hold.
    pub(crate) fn rehearsing(self) -> Self {
        Self { rehearsing: true, ..self }
    }

    pub(crate) fn wants(&self, grade: Grade) -> bool {
        grade <= self.selection.grade
    }

    pub(crate) fn case(&mut self, name: &str, body: impl FnOnce() -> Checked) {
        if !name.contains(&self.selection.filter)
            || self.selection.trial.is_some_and(|trial| !name.starts_with(trial.prefix))
        {
            return;
        }
        let outcome = body().err().unwrap_or(Outcome::Passed);
        (self.observer)(name, &outcome);
        self.report.add(name, outcome);
    }

    /// One case that draws its inputs from a fixed seed, and shrinks any that fails.
    pub(crate) fn property<S: Strategy>(
        &mut self,
        name: &str,
        strategy: S,
        body: impl Fn(S::Value) -> Checked,
    ) {
        let (cases, rehearsing) = (if self.wants(Grade::Large) { 256 } else { 48 }, self.rehearsing);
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

    pub(crate) fn finish(self) -> Report {
        self.report
    }
}
