//! Answers which candidate to run, and records what it measures.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use gpu_core::{Backend, Capabilities, Error, Result, debug, require};

use crate::cache::{Cache, Change, Home};
use crate::measure::race;
use crate::outcome::{drop_wrong, first_untried, invalid, new_record, winner};
use crate::{
    Choice, Control, Key, Measurement, Mode, Origin, Records, Space, Store, Subject, Trial, Trust, Tunable,
    Tuned, Verdict, proof,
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

impl fmt::Debug for Tuner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tuner({:?}, {:?})", self.mode, self.cache.home)
    }
}

impl Tuner {
    /// A tuner that keeps its results in `store`, or only in memory.
    pub fn new(mode: Mode, store: Option<Store>) -> Self {
        Self::at(mode, store.map_or(Home::Memory, Home::File))
    }

    fn at(mode: Mode, home: Home) -> Self {
        Self { mode, trust: Trust::default(), cache: Arc::new(Cache::new(home)) }
    }

    /// The process's own tuner, on the cache in [`gpu_core::cache_dir`], in the mode that
    /// `KERNWRIGHT_TUNING` names.
    pub fn shared() -> Result<Self> {
        static SHARED: OnceLock<Result<Tuner>> = OnceLock::new();
        let make = || {
            let name = std::env::var("KERNWRIGHT_TUNING").ok().filter(|name| !name.is_empty());
            let mode = name.map_or(Ok(Mode::default()), |name| name.parse());
            let mode = mode.map_err(|error| Error::InvalidArgument(format!("KERNWRIGHT_TUNING: {error}")))?;
            Ok(Self::at(mode, gpu_core::cache_dir().map(Store::in_folder).map_or(Home::Missing, Home::File)))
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
        self.permitted_for(space, caps, |caps| caps.matrix_units.len())
    }

    /// As [`permitted`](Self::permitted), but the process is told only of a unit that would change the `choice`.
    #[doc(hidden)]
    pub fn permitted_for<'a, T: PartialEq>(
        &self,
        space: &Space,
        caps: &'a Capabilities,
        choice: impl Fn(&Capabilities) -> T,
    ) -> Cow<'a, Capabilities> {
        static TOLD: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let told = || TOLD.lock().unwrap_or_else(PoisonError::into_inner);
        let locked = self.trust.locked(space, caps);
        if locked.is_empty() {
            return Cow::Borrowed(caps);
        }
        let permitted = caps.without(&locked);
        for &unit in locked.iter().filter(|_| self.trust == Trust::Proven) {
            let others: Vec<_> = locked.iter().copied().filter(|&other| other != unit).collect();
            let advice = proof::advice(space, unit, caps);
            let is_new = !told().contains(&advice);
            if is_new && choice(&caps.without(&others)) != choice(&permitted) && told().insert(advice.clone())
            {
                log::warn!("slower kernels serve, since {advice}");
            }
        }
        Cow::Owned(permitted)
    }

    /// The problem of `tunable`, and the device as it may see it. `choice` is what matters of the two.
    fn pose<'a, B: Backend, T: PartialEq>(
        &self,
        backend: &'a B,
        tunable: &'a impl Tunable<B>,
        choice: impl Fn(Subject<'_>, &Capabilities) -> T,
    ) -> (Subject<'a>, Cow<'a, Capabilities>) {
        let subject = tunable.subject(backend.capabilities());
        match self
            .permitted_for(subject.space, backend.capabilities(), |caps| choice(tunable.subject(caps), caps))
        {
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
        let (subject, caps) = self.pose(backend, tunable, |subject, caps| match pin {
            Some(name) => {
                subject.space.find(name).filter(|&candidate| usable(tunable, &subject, caps, candidate))
            }
            None => subject.shortlist.first().copied(),
        });
        let choice = self.decide(backend, tunable, &subject, &caps, pin)?;
        if debug::wants_choices() {
            let Subject { space, extents, settings, .. } = &subject;
            let shape = extents.iter().map(usize::to_string).collect::<Vec<_>>().join("x");
            let (name, reason) =
                (&space.candidates()[choice.candidate], self.reason(choice, &subject, &caps));
            debug::log_choice(format_args!(
                "{} {shape} ({settings}) takes {name}: {reason}",
                space.operation()
            ));
        }
        Ok(choice)
    }

    /// Why `choice` was made, for a person.
    fn reason(&self, choice: Choice, subject: &Subject<'_>, caps: &Capabilities) -> String {
        let (key, count) = (Key::new(subject, caps), subject.shortlist.len());
        let (bucket, cached) = (key.shape(), self.lookup(subject.space, &key));
        match (choice.origin, cached) {
            (Origin::Pin, _) => "it is pinned".into(),
            (Origin::Cache, Some(Measurement { median_ns, .. })) => {
                let unfinished = first_untried(&self.cache, subject, &key)
                    .map_or("", |_| ", in a race that was cut short");
                format!(
                    "the cache has it for {bucket}, at {:.2?}{unfinished}",
                    Duration::from_nanos(median_ns)
                )
            }
            (Origin::Shipped, _) => format!("the shipped table has it for {bucket}"),
            _ if choice.candidate != subject.shortlist[0] => {
                "in its trial, the planner's first lost a race on a problem like this".into()
            }
            _ if self.mode == Mode::Off => {
                format!("it is the planner's first of {count}, and nothing is looked up")
            }
            _ if cached.is_some() || subject.space.shipped(caps, &key).is_some() => {
                format!(
                    "it is the planner's first of {count}, and the winner for {bucket} cannot run this problem"
                )
            }
            _ => format!("it is the planner's first of {count}, and {bucket} has not been tuned"),
        }
    }

    fn decide<B: Backend>(
        &self,
        backend: &B,
        tunable: &impl Tunable<B>,
        subject: &Subject<'_>,
        caps: &Capabilities,
        pin: Option<&str>,
    ) -> Result<Choice> {
        let space = subject.space;
        let guess = match &proof::outraced(subject, backend.capabilities())[..] {
            [] => best_guess(subject)?,
            units => best_guess(&tunable.subject(&caps.without(units)))?,
        };
        if let Some(name) = pin {
            let candidate = space.find(name).filter(|&candidate| usable(tunable, subject, caps, candidate));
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
        let key = Key::new(subject, caps);
        let takes_up_a_race =
            || self.mode == Mode::Tune && first_untried(&self.cache, subject, &key).is_some();
        if let Some(hit) = self.hit(tunable, subject, caps, &key).filter(|_| !takes_up_a_race()) {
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
        let (subject, caps) = self.pose(backend, tunable, |subject, _| subject.shortlist);
        let caps = &*caps;
        let (space, key, guess) = (subject.space, Key::new(&subject, caps), best_guess(&subject)?);
        let incumbent = self.hit(tunable, &subject, caps, &key).unwrap_or(guess).candidate;
        let bookmark = first_untried(&self.cache, &subject, &key);
        let (tried, untried) = subject.shortlist.split_at(bookmark.unwrap_or(0));
        let challengers = untried.iter().chain(tried).copied().filter(|&candidate| candidate != incumbent);
        let mut trials: Vec<_> = [incumbent].into_iter().chain(challengers).map(Trial::untried).collect();
        // A race that is taken up always gets further, so that it ends however small its budget is.
        let ran_to_its_end =
            race(backend, tunable, &mut trials, 1 + usize::from(bookmark.is_some()), control);
        let generation = self.cache.next_generation(&key);
        drop_wrong(&self.cache, space, &key, &trials);
        if !ran_to_its_end? {
            return Ok(None);
        }
        let winner = winner(space, &trials)?.clone();
        let is_left =
            |trial: &&Trial| trial.verdict == Verdict::Untried && untried.contains(&trial.candidate);
        let left = trials.iter().find(is_left);
        let add = |key, measurement| new_record(space, key, &caps.identity.name, generation, measurement);
        let bookmark = match left {
            Some(left) => add(key.of_bookmark(), Measurement { samples: 1, ..left.measurement(space) }),
            None => Ok(Change::Remove(key.of_bookmark(), generation)),
        };
        let changes = [add(key.clone(), winner.measurement(space)), bookmark];
        self.cache.change(changes.into_iter().collect::<Result<Vec<_>, _>>().map_err(invalid)?);
        let default =
            trials.iter().find(|trial| trial.candidate == guess.candidate).unwrap_or(&trials[0]).clone();
        Ok(Some(Tuned { key, winner, default, is_finished: left.is_none(), trials }))
    }

    /// The cached result for `key`, under the id of the kernel that asks.
    pub fn lookup(&self, space: &Space, key: &Key) -> Option<Measurement> {
        self.cache.records().get(key).map(|record| Measurement { kernel: space.id, ..record.measurement })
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
        self.cache.change([new_record(space, key, device, generation, measurement)?]);
        Ok(())
    }

    /// A copy of all its records. [`Records::encode`] makes a file of them.
    pub fn export(&self) -> Records {
        self.cache.records().clone()
    }

    /// Adds `records`, keeping the better for each key. If the file cannot be written, they are kept in memory only.
    pub fn import(&self, records: Records) {
        self.cache.change([Change::Add(records)]);
    }

    /// Reads its file again, to see what other processes have tuned or pruned since. Results that could not be saved
    /// stay. If the file cannot be read, nothing changes.
    pub fn reload(&self) -> Result<(), crate::Error> {
        self.cache.reload()
    }

    /// Writes any results that could not be saved when they were found, or says why its file cannot be written.
    pub fn save(&self) -> Result<(), crate::Error> {
        self.cache.save()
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
        [(cached, Origin::Cache), (subject.space.shipped(caps, key), Origin::Shipped)]
            .into_iter()
            .filter_map(|(candidate, origin)| Some(Choice { candidate: candidate?, origin }))
            .find(|choice| usable(tunable, subject, caps, choice.candidate))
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
