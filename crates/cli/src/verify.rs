//! `kernwright verify`.

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use kernwright::{Backend, BackendChoice, Device, Error, Task};
use kernwright_conformance::{self as conformance, Grade, Outcome, Report, Selection, Trial};
use serde_json::json;

use crate::session::Session;
use crate::trial::{Court, Defendant, Patience};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Run only the small cases, as is done anyway on the host and on software drivers
    #[arg(long)]
    quick: bool,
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
    observer: &'a mut dyn FnMut(&str, &Outcome),
}

impl Task for Suite<'_> {
    type Output = Report;

    fn on_device<B: Backend>(self, backend: &B) -> Report {
        conformance::run(backend, &self.selection, self.observer)
    }

    fn on_host(self) -> Report {
        conformance::run_on_host(&self.selection, self.observer)
    }
}

impl Arguments {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        if let Some(name) = &self.trial {
            let device = session.open(Device::best)?;
            let (mut selection, trials) = (self.selection(&device), device.capabilities().map(Trial::all));
            let trial = trials.into_iter().flatten().find(|trial| trial.to_string() == *name);
            selection.trial = Some(trial.with_context(|| format!("{device} has no trial {name}"))?);
            device.run(Defendant(selection));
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
        Selection::new(if on_hardware && !self.quick { Grade::Large } else { Grade::Quick }, &self.filter)
    }

    fn verify(&self, session: &Session, device: &Device) -> Result<Report> {
        let (selection, progress, mut all) =
            (self.selection(device), ProgressBar::new_spinner(), Report::default());
        let mut observer = |name: &str, outcome: &Outcome| {
            all.add(name, outcome.clone());
            progress.set_message(name.to_owned());
            match outcome {
                Outcome::Failed(reason) => {
                    progress.suspend(|| session.say(format_args!("FAILED {name}: {reason}")))
                }
                Outcome::Unsupported(reason) => {
                    progress.suspend(|| session.say(format_args!("unsupported {name}: {reason}")))
                }
                _ => {}
            }
        };
        let court = Court { session, device, patience: &self.patience };
        for trial in court.trials() {
            let report = court.hold(trial, &selection, &mut observer)?;
            progress.suspend(|| session.say(format_args!("trial of {trial}: {report}")));
        }
        device.run(Suite { selection, observer: &mut observer });
        progress.finish_and_clear();
        Ok(all)
    }
}
