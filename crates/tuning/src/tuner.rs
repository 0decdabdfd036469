//! Answers which candidate to run, and records what it measures.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use gpu_core::{Backend, Capabilities, Error, Result, require};

use crate::error::rule;
use crate::measure::race;
use crate::{
    Choice, Control, Key, Measurement, Mode, Origin, Record, Records, Space, Store, Subject, Trial, Trust,
    Tunable, Tuned, Verdict, proof, select,
};

/// What [`Mode::Tune`] may spend on one miss.
const MISS_BUDGET: Duration = Duration::from_secs(30);

/// A tuning cache, in memory and perhaps on disk. Clones share it.
#[derive(Clone)]
pub struct Tuner {
    mode: Mode,
    trust: Trust,
    cache: Arc<Cache>,
}

struct Cache {
    store: Option<Store>,
    /// Loaded on first use.
    records: OnceLock<RwLock<Records>>,
    warned: AtomicBool,
}

impl fmt::Debug for Tuner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tuner({:?}, {:?})", self.mode, self.cache.store)
    }
}

impl Tuner {
    /// A tuner that keeps its results in `store`, or only in memory.
    pub fn new(mode: Mode, store: Option<Store>) -> Self {
        Self {
            mode,
            trust: Trust::default(),
            cache: Arc::new(Cache { store, records: OnceLock::new(), warned: AtomicBool::new(false) }),
        }
    }

    /// The process's own tuner, on the cache in [`gpu_core::cache_dir`], in the mode that
    /// `KERNWRIGHT_TUNING` names.
    pub fn shared() -> Result<Self> {
        static SHARED: OnceLock<Result<Tuner>> = OnceLock::new();
        let make = || {
            let name = std::env::var("KERNWRIGHT_TUNING").ok().filter(|name| !name.is_empty());
            let mode = name.map_or(Ok(Mode::default()), |name| name.parse());
            let mode = mode.map_err(|error| Error::InvalidArgument(format!("KERNWRIGHT_TUNING: {error}")))?;
            Ok(Self::new(mode, gpu_core::cache_dir().map(Store::in_folder)))
        };
        SHARED.get_or_init(make).clone()
    }

    /// Its mode.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The same cache in another mode.
    #[must_use]
    pub fn with_mode(&self, mode: Mode) -> Self {
        Self { mode, ..self.clone() }
    }

    /// The same cache with another trust in unproven kernels.
    #[must_use]
    pub fn with_trust(&self, trust: Trust) -> Self {
        Self { trust, ..self.clone() }
    }

    /// `caps` without the matrix units that the kernels of `space` may not use yet. The process is told
    /// once how to unlock each.
    pub fn permitted<'a>(&self, space: &Space, caps: &'a Capabilities) -> Cow<'a, Capabilities> {
        static TOLD: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let locked = self.trust.locked(space, caps);
        for &unit in locked.iter().filter(|_| self.trust == Trust::Proven) {
            let advice = proof::advice(space, unit, caps);
            if TOLD.lock().unwrap_or_else(PoisonError::into_inner).insert(advice.clone()) {
                log::warn!("slower kernels serve, since {advice}");
            }
        }
        if locked.is_empty() { Cow::Borrowed(caps) } else { Cow::Owned(caps.without(&locked)) }
    }

    /// The problem of `tunable`, and the device as it may see it.
    fn pose<'a, B: Backend>(
        &self,
        backend: &'a B,
        tunable: &'a impl Tunable<B>,
    ) -> (Subject<'a>, Cow<'a, Capabilities>) {
        let subject = tunable.subject(backend.capabilities());
        match self.permitted(subject.space, backend.capabilities()) {
            Cow::Owned(caps) => (tunable.subject(&caps), Cow::Owned(caps)),
            caps => (subject, caps),
        }
    }

    /// The candidate to run: `pin` if there is one, or else as the mode says.
    pub fn choose<B: Backend>(
        &self,
        backend: &B,
        tunable: &impl Tunable<B>,
        pin: Option<&str>,
    ) -> Result<Choice> {
        let (subject, caps) = self.pose(backend, tunable);
        let caps = &*caps;
        let (space, guess) = (subject.space, best_guess(&subject)?);
        if let Some(name) = pin {
            let candidate = space.find(name).filter(|&candidate| usable(tunable, &subject, caps, candidate));
            return candidate.map(|candidate| Choice { candidate, origin: Origin::Pin }).ok_or_else(|| {
                let names: Vec<_> =
                    subject.shortlist.iter().map(|&candidate| &*space.candidates()[candidate]).collect();
                Error::InvalidArgument(format!(
                    "{} has no candidate `{name}` here; it has {}",
                    space.operation(),
                    names.join(", ")
                ))
            });
        }
        if self.mode == Mode::Off {
            return Ok(guess);
        }
        let key = Key::new(&subject, caps);
        if let Some(hit) = self.hit(tunable, &subject, caps, &key) {
            return Ok(hit);
        }
        require!(
            self.mode != Mode::RequireHit,
            "{} of shape {} has not been tuned on {}, and the tuning mode is require-hit",
            key.operation,
            key.shape(),
            caps.identity.name
        );
        let control = Control { budget: Some(MISS_BUDGET), ..Control::default() };
        let tuned = if self.mode == Mode::Tune { self.tune(backend, tunable, control)? } else { None };
        Ok(tuned.map_or(guess, |tuned| Choice { candidate: tuned.winner.candidate, origin: Origin::Cache }))
    }

    /// Measures the candidates, whatever the mode, and records the winner over any earlier one. The
    /// candidate in use until now keeps its place unless another is clearly faster.
    ///
    /// Returns `None` if [`Control::stop`] was set.
    pub fn tune<B: Backend>(
        &self,
        backend: &B,
        tunable: &impl Tunable<B>,
        control: Control<'_>,
    ) -> Result<Option<Tuned>> {
        let (subject, caps) = self.pose(backend, tunable);
        let caps = &*caps;
        let (space, key, guess) = (subject.space, Key::new(&subject, caps), best_guess(&subject)?);
        let incumbent = self.hit(tunable, &subject, caps, &key).unwrap_or(guess).candidate;
        let mut candidates = vec![incumbent];
        candidates.extend(subject.shortlist.iter().filter(|&&candidate| candidate != incumbent));
        let Some(trials) = race(backend, tunable, &candidates, control)? else { return Ok(None) };
        for trial in trials.iter().filter(|trial| trial.verdict == Verdict::Wrong) {
            log::warn!(
                "{} gave a wrong result with candidate {}",
                key.operation,
                space.candidates()[trial.candidate]
            );
        }

        let measurement = |trial: &Trial| Measurement {
            kernel: space.id,
            candidate: trial.candidate as u64,
            median_ns: trial.median().unwrap_or_default().as_nanos() as u64,
            samples: trial.times.len() as u32,
        };
        let measurements: Vec<_> = trials.iter().map(measurement).collect();
        let invalid = |error: crate::Error| Error::InvalidArgument(error.to_string());
        let fastest = select(space.id, space.candidates().len(), &[], &measurements).map_err(invalid)?;
        let trial_of = |candidate| {
            trials.iter().find(|trial| trial.candidate == candidate).unwrap_or(&trials[0]).clone()
        };
        let winner = Some(trial_of(fastest))
            .filter(|fastest| fastest.clearly_beats(&trials[0]))
            .unwrap_or(trial_of(incumbent));
        if winner.times.is_empty() {
            return Err(match &trials[0].verdict {
                Verdict::Failed(error) => error.clone(),
                _ => Error::Unsupported(format!(
                    "no candidate of {} that was tried gave a right result",
                    key.operation
                )),
            });
        }
        // Another process may have retuned since this one loaded the cache.
        let on_disk = self.cache.store.as_ref().and_then(|store| store.read().ok()).unwrap_or_default();
        let earlier =
            [&*self.records(), &on_disk].map(|records| records.get(&key).map(|record| record.generation));
        let generation =
            earlier.into_iter().flatten().max().map_or(0, |generation| generation.saturating_add(1));
        self.record(space, key.clone(), &caps.identity.name, generation, measurement(&winner))
            .map_err(invalid)?;
        Ok(Some(Tuned { key, winner, default: trial_of(guess.candidate), trials }))
    }

    /// The cached result for `key`, under the id of the kernel that asks.
    pub fn lookup(&self, space: &Space, key: &Key) -> Option<Measurement> {
        self.records().get(key).map(|record| Measurement { kernel: space.id, ..record.measurement })
    }

    /// Keeps a `measurement` of `space`'s kernel on `device`, unless `key` has a better one or one of a
    /// later generation. If the file cannot be written, it is kept in memory only.
    pub fn record(
        &self,
        space: &Space,
        key: Key,
        device: &str,
        generation: u32,
        measurement: Measurement,
    ) -> Result<(), crate::Error> {
        rule(measurement.kernel == space.id, "a result names another kernel")?;
        let candidate = space.candidates().get(measurement.candidate as usize).cloned().unwrap_or_default();
        let candidates = space.candidates().len() as u32;
        let mut new = Records::default();
        new.record(key, Record { generation, measurement, candidates, candidate, device: device.into() })?;
        self.table().write().unwrap_or_else(PoisonError::into_inner).merge(new.clone());
        // Only what is new is saved, so that nothing pruned by another process comes back.
        if let Some(Err(error)) = self.cache.store.as_ref().map(|store| store.merge(new))
            && !self.cache.warned.swap(true, Relaxed)
        {
            log::warn!("tuning results are kept in memory only: {error}");
        }
        Ok(())
    }

    /// The first answer of the cache and the shipped table that can run this very problem.
    fn hit<B: Backend>(
        &self,
        tunable: &impl Tunable<B>,
        subject: &Subject<'_>,
        caps: &Capabilities,
        key: &Key,
    ) -> Option<Choice> {
        let cached = self.lookup(subject.space, key).map(|found| found.candidate as usize);
        [(cached, Origin::Cache), (subject.space.shipped(key), Origin::Shipped)]
            .into_iter()
            .filter_map(|(candidate, origin)| Some(Choice { candidate: candidate?, origin }))
            .find(|choice| usable(tunable, subject, caps, choice.candidate))
    }

    fn table(&self) -> &RwLock<Records> {
        self.cache
            .records
            .get_or_init(|| RwLock::new(self.cache.store.as_ref().map(Store::load).unwrap_or_default()))
    }

    fn records(&self) -> RwLockReadGuard<'_, Records> {
        self.table().read().unwrap_or_else(PoisonError::into_inner)
    }
}

fn best_guess(subject: &Subject<'_>) -> Result<Choice> {
    let (space, shortlist) = (subject.space, &subject.shortlist);
    let valid =
        !shortlist.is_empty() && shortlist.iter().all(|&candidate| candidate < space.candidates().len());
    require!(
        valid,
        "the shortlist of {} is empty, or names a candidate that does not exist",
        space.operation()
    );
    Ok(Choice { candidate: shortlist[0], origin: Origin::Heuristic })
}

fn usable<B: Backend>(
    tunable: &impl Tunable<B>,
    subject: &Subject<'_>,
    caps: &Capabilities,
    candidate: usize,
) -> bool {
    subject.shortlist.contains(&candidate)
        || (candidate < subject.space.candidates().len() && tunable.fits(candidate, caps))
}
