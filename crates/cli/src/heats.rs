//! Races the kernels of a trial that has passed against the tier below, and keeps the outcome in its proof.

use std::time::Duration;

use anyhow::{Context, Result};
use kernwright::tuning::Heat;
use kernwright::{Backend, Device, Task};
use kernwright_conformance::Trial;

use crate::session::Session;

struct Heats(Trial);

impl Task for Heats {
    type Output = kernwright::Result<Vec<Heat>>;

    fn on_device<B: Backend>(self, backend: &B) -> Self::Output {
        self.0.heats(backend)
    }

    fn on_host(self) -> Self::Output {
        Ok(Vec::new())
    }
}

/// A software device's times would mean nothing, so it has no heats.
pub(crate) fn hold(session: &Session, device: &Device, trial: Trial) -> Result<()> {
    let Some(caps) = device.capabilities().filter(|_| !device.is_software()) else { return Ok(()) };
    let heats = device.run(Heats(trial)).with_context(|| format!("{trial} passed, but cannot be timed"))?;
    let shown = |time: Option<Duration>| time.map_or("no right result".into(), |time| format!("{time:.1?}"));
    for Heat { extents, settings, with_unit, without_unit, is_won, .. } in &heats {
        let (outcome, own, lesser) =
            (if *is_won { "won" } else { "lost" }, shown(*with_unit), shown(*without_unit));
        session.say(format_args!("{trial} {outcome} on {extents:?} ({settings}): {own} against {lesser}"));
    }
    trial.proof(caps).record_heats(&heats).with_context(|| format!("the races of {trial} cannot be kept"))
}
