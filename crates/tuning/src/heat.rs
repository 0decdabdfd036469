//! Races a kernel whose trial's cases have passed against the tier below.
//!
//! Its estimate has never been fitted to hardware, and may make it the first guess where it is slower.

use std::time::Duration;

use gpu_core::{Backend, Error, MatrixUnit, Result};

use crate::measure::race;
use crate::{Control, Subject, Trial, Trust, Tunable, Verdict};

/// The first guess for one problem with a matrix unit, against the first guess without it.
#[derive(Clone, Debug)]
pub struct Heat {
    /// The problem's sizes.
    pub extents: Vec<usize>,
    /// Its settings, as [`Subject`] has them.
    pub settings: String,
    /// The median time with the unit.
    pub with_unit: Duration,
    /// And without it.
    pub without_unit: Duration,
    /// Whether the unit was clearly faster.
    pub is_won: bool,
}

impl Heat {
    /// Times both on `tunable`, unless they are the same, and fails unless both are right. It trusts `unit`, and so belongs in
    /// the process that holds the trial.
    pub fn run<B: Backend>(backend: &B, unit: MatrixUnit, tunable: &impl Tunable<B>) -> Result<Option<Self>> {
        let caps = backend.capabilities();
        let mut locked = Trust::Proven.locked(tunable.subject(caps).space, caps);
        locked.retain(|&other| other != unit);
        let permitted = caps.without(&locked);
        let Subject { space, extents, settings, shortlist, .. } = tunable.subject(&permitted);
        let lesser = tunable.subject(&permitted.without(&[unit])).shortlist;
        let guesses = lesser.first().zip(shortlist.first()).filter(|(lesser, own)| lesser != own);
        let Some((&lesser, &own)) = guesses else { return Ok(None) };
        let mut trials = [lesser, own].map(Trial::untried);
        race(backend, tunable, &mut trials, 2, Control::default())?;
        let median = |trial: &Trial| {
            let name = &space.candidates()[trial.candidate];
            trial.median().ok_or_else(|| match &trial.verdict {
                Verdict::Failed(error) => error.clone(),
                _ => Error::Driver {
                    operation: "a heat",
                    code: None,
                    message: format!("{name} is wrong on {extents:?}"),
                },
            })
        };
        let [lesser, own] = &trials;
        let (without_unit, with_unit) = (median(lesser)?, median(own)?);
        Ok(Some(Self { extents, settings, with_unit, without_unit, is_won: own.clearly_beats(lesser) }))
    }

    /// Its line in a proof.
    pub(crate) fn line(&self) -> String {
        let extents: Vec<_> = self.extents.iter().map(usize::to_string).collect();
        format!("{}\t{}\t{}\n", if self.is_won { WON } else { LOST }, extents.join("x"), self.settings)
    }
}

const WON: &str = "won";
const LOST: &str = "lost";

/// Whether the heat that is most like `subject`, among a proof's `lines`, was lost. The same settings count the most, and
/// then the ratios of the sizes.
pub(crate) fn nearest_was_lost<'a>(lines: impl Iterator<Item = &'a str>, subject: &Subject<'_>) -> bool {
    let weigh = |line: &'a str| {
        let [outcome, extents, settings] = line.split('\t').collect::<Vec<_>>().try_into().ok()?;
        let apart = |(theirs, &own): (&str, &usize)| {
            Some((theirs.parse::<f64>().ok()? / own.max(1) as f64).ln().abs())
        };
        let distance: f64 = extents.split('x').zip(&subject.extents).map(apart).sum::<Option<_>>()?;
        Some((settings != subject.settings, distance, outcome))
    };
    let nearest = lines.filter_map(weigh).min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    nearest.is_some_and(|(.., outcome)| outcome == LOST)
}
