//! `kernwright verify`.

use anyhow::{Context, Result, ensure};
use kernwright::{Backend, BackendChoice, Device, Error, Task};
use kernwright_conformance::{self as conformance, Grade, Outcome, Progress, Report, Selection, Trial};
use serde_json::json;

use crate::meter::Meter;
use crate::session::Session;
use crate::trial::{Patience, Supervisor, Worker};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Run only the small cases, as is done anyway on the host and on software drivers
    #[arg(long)]
    quick: bool,
    /// Run the longest cases too
    #[arg(long, conflicts_with = "quick")]
    longest: bool,
    /// Run only the cases whose name contains this
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    filter: String,
    #[command(flatten)]
    patience: Patience,
    /// Be the child process of this trial
    #[arg(long, hide = true)]
    trial: Option<String>,
}

struct Suite<'a> {
    selection: Selection,
    watcher: &'a mut dyn FnMut(Progress<'_>),
}

impl Task for Suite<'_> {
    type Output = Report;

    fn on_device<B: Backend>(self, backend: &B) -> Report {
        conformance::run_watched(backend, &self.selection, self.watcher)
    }

    fn on_host(self) -> Report {
        conformance::run_on_host_watched(&self.selection, self.watcher)
    }
}

impl Arguments {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        if let Some(name) = &self.trial {
            let device = session.open(Device::best)?;
            let (mut selection, trials) = (self.selection(&device), device.capabilities().map(Trial::all));
            let trial = trials.into_iter().flatten().find(|trial| trial.to_string() == *name);
            selection.trial = Some(trial.with_context(|| format!("{device} has no trial {name}"))?);
            device.run(Worker(selection));
            return Ok(());
        }
        let devices = match (session.backend, session.device) {
            (None, None) => BackendChoice::ALL.iter().map(|&backend| Device::open(backend, 0)).collect(),
            _ => vec![Ok(session.open(Device::best)?)],
        };
        let (mut rows, mut passed, mut failed) = (Vec::new(), 0, 0);
        for device in devices {
            let device = match device {
                Err(error @ Error::NoDevice { .. }) => {
                    session.say(&error);
                    rows.push(json!({ "no_device": error.to_string() }));
                    continue;
                }
                other => other?,
            };
            let report = self.verify(session, &device)?;
            session.say(format_args!("{device}: {report}"));
            let listed = |cases: &[(String, String)]| -> Vec<_> {
                cases.iter().map(|(name, reason)| json!({ "case": name, "reason": reason })).collect()
            };
            rows.push(json!({
                "device": device.to_string(),
                "passed": report.passed,
                "failed": listed(&report.failed),
                "unsupported": listed(&report.unsupported),
            }));
            (passed, failed) = (passed + report.passed, failed + report.failed.len());
        }
        session.say_json(rows);
        ensure!(failed == 0, "{failed} cases failed");
        ensure!(passed > 0, "no case that can run here has `{}` in its name", self.filter);
        Ok(())
    }

    fn selection(&self, device: &Device) -> Selection {
        let on_hardware = device.capabilities().is_some() && !device.is_software();
        let grade = match (on_hardware && !self.quick, self.longest) {
            (false, _) => Grade::Quick,
            (true, false) => Grade::Large,
            (true, true) => Grade::Longest,
        };
        Selection::new(grade, &self.filter)
    }

    fn verify(&self, session: &Session, device: &Device) -> Result<Report> {
        let (selection, mut all) = (self.selection(device), Report::default());
        let mut watch = |meter: &mut Meter, progress: Progress<'_>| {
            meter.follow(progress);
            let Progress::Ended { name, outcome } = progress else { return };
            all.add(name, outcome.clone());
            match outcome {
                Outcome::Failed(reason) => {
                    meter.suspend(|| session.say(format_args!("FAILED {name}: {reason}")))
                }
                Outcome::Unsupported(reason) => {
                    meter.suspend(|| session.say(format_args!("unsupported {name}: {reason}")))
                }
                _ => {}
            }
        };
        let supervisor = Supervisor { session, device, patience: &self.patience };
        for trial in supervisor.trials() {
            let mut meter = Meter::new(format!("trial of {trial}"));
            let report = supervisor.hold(trial, &selection, &mut |progress| watch(&mut meter, progress))?;
            drop(meter);
            session.say(format_args!("trial of {trial}: {report}"));
        }
        let mut meter = Meter::new(device.to_string());
        device.run(Suite { selection, watcher: &mut |progress| watch(&mut meter, progress) });
        Ok(all)
    }
}
