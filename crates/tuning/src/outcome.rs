//! What a race's trials come to: a winner, and changes to the cache.

use gpu_core::{Error, Result};

use crate::cache::{Cache, Change};
use crate::error::rule;
use crate::{Key, Measurement, Record, Records, Space, Subject, Trial, Verdict, select};

/// The place in the shortlist of the first candidate that had no turn, if the race for `key` was cut short.
pub(crate) fn first_untried(cache: &Cache, subject: &Subject<'_>, key: &Key) -> Option<usize> {
    let records = cache.records();
    let (winner, bookmark) = (records.get(key)?, records.get(&key.of_bookmark())?);
    let is_marked = |&candidate: &usize| candidate as u64 == bookmark.measurement.candidate;
    // A neighbour in the same bucket may have had another shortlist.
    (bookmark.generation == winner.generation)
        .then(|| subject.shortlist.iter().position(is_marked).unwrap_or(0))
}

/// Warns of each candidate that gave a wrong result, and drops the record of `key` if it names one.
pub(crate) fn drop_wrong(cache: &Cache, space: &Space, key: &Key, trials: &[Trial]) {
    for trial in trials.iter().filter(|trial| trial.verdict == Verdict::Wrong) {
        log::warn!(
            "{} gave a wrong result with candidate {}",
            key.operation,
            space.candidates()[trial.candidate]
        );
        let cached = cache.records().get(key).map(|record| (record.measurement.candidate, record.generation));
        if let Some((_, generation)) = cached.filter(|&(candidate, _)| candidate == trial.candidate as u64) {
            cache.change([key.clone(), key.of_bookmark()].map(|key| Change::Remove(key, generation)));
        }
    }
}

pub(crate) fn new_record(
    space: &Space,
    key: Key,
    device: &str,
    generation: u32,
    measurement: Measurement,
) -> Result<Change, crate::Error> {
    rule(measurement.kernel == space.id, "a result names another kernel")?;
    let candidate = space.candidates().get(measurement.candidate as usize).cloned().unwrap_or_default();
    let (candidates, mut new) = (space.candidates().len() as u32, Records::default());
    new.record(key, Record { generation, measurement, candidates, candidate, device: device.into() })?;
    Ok(Change::Add(new))
}

/// The fastest of `trials` if it clearly beats the incumbent, which is the first, and otherwise that.
pub(crate) fn winner<'a>(space: &Space, trials: &'a [Trial]) -> Result<&'a Trial> {
    let measurements: Vec<_> = trials.iter().map(|trial| trial.measurement(space)).collect();
    let fastest = select(space.id, space.candidates().len(), &[], &measurements).map_err(invalid)?;
    let incumbent = &trials[0];
    let challenger = trials.iter().find(|trial| trial.candidate == fastest && trial.clearly_beats(incumbent));
    match (challenger.unwrap_or(incumbent), &incumbent.verdict) {
        (winner, _) if !winner.times.is_empty() => Ok(winner),
        (_, Verdict::Failed(error)) => Err(error.clone()),
        _ => Err(Error::Unsupported(format!(
            "no candidate of {} that was tried gave a right result",
            space.operation()
        ))),
    }
}

pub(crate) fn invalid(error: crate::Error) -> Error {
    Error::InvalidArgument(error.to_string())
}
