//! Tries unproven kernels in a child process, where a fault or a hang can harm nothing else.
//!
//! The child is this command again, with the parent's runtime and compiler. It prints a line of JSON that names
//! its device, one for each step of its progress and each heat, and one when it is through. It stops at the first failure.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use kernwright::tuning::Heat;
use kernwright::{Backend, Device, Error, Task};
use kernwright_conformance::{self as conformance, Grade, Outcome, Progress, Report, Selection, Trial};
use serde_json::{Value, json};

use crate::heats;
use crate::meter::Meter;
use crate::session::{Session, seconds};

/// Marks the child's own lines: a driver may print too.
const MARK: &str = "kernwright-trial ";
/// Starting, and compiling a kernel, may take this many times as long as a case.
const START_PATIENCE: u32 = 20;
/// How long a killed child is waited for. One that is stuck in the driver may never end.
const GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Patience {
    /// Count a kernel that has never run on such hardware as hung, if one of its cases takes this long
    #[arg(long, global = true, value_name = "SECONDS", default_value = "120", value_parser = seconds)]
    patience: Duration,
}

/// Why a child's lines stopped before it was through.
#[derive(PartialEq)]
enum Cut {
    Ended,
    Hung,
    /// It opened this device, which is not the parent's.
    Elsewhere(String),
}

/// The parent's side.
pub(crate) struct Supervisor<'a> {
    pub(crate) session: &'a Session,
    pub(crate) device: &'a Device,
    pub(crate) patience: &'a Patience,
}

impl Supervisor<'_> {
    /// The trials that the device needs.
    pub(crate) fn trials(&self) -> Vec<Trial> {
        self.device.capabilities().map(Trial::all).unwrap_or_default()
    }

    /// Holds the quick trials of `operation` that have no outcome yet.
    pub(crate) fn settle(&self, operation: &str) -> Result<()> {
        let Some(caps) = self.device.capabilities() else { return Ok(()) };
        for trial in self.trials() {
            if trial.operation() == operation && trial.proof(caps).verdict().is_none() {
                let (selection, mut meter) =
                    (Selection::new(Grade::Quick, ""), Meter::new(format!("trial of {trial}")));
                let report = self.hold(trial, &selection, &mut |progress| meter.follow(progress))?;
                drop(meter);
                self.session.say(format_args!("trial of {trial}: {report}"));
            }
        }
        Ok(())
    }

    /// Runs the selected cases of `trial`, and records the outcome. Only all of them make a proof.
    pub(crate) fn hold(
        &self,
        trial: Trial,
        selection: &Selection,
        watcher: &mut dyn FnMut(Progress<'_>),
    ) -> Result<Report> {
        let words = ["verify", &format!("--trial={trial}"), &format!("--filter={}", selection.filter)];
        let mut command = self.session.child(self.device, &words)?;
        let mut child = command
            .args((selection.grade == Grade::Quick).then_some("--quick"))
            .args((selection.grade == Grade::Longest).then_some("--longest"))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {} for a trial", command.get_program().display()))?;
        let mut report = Report::default();
        let mut note = |progress: Progress<'_>| {
            watcher(progress);
            if let Progress::Ended { name, outcome } = progress {
                report.add(name, outcome.clone());
            }
        };
        let mut raced = Vec::new();
        let followed = self.follow(&mut child, &mut note, &mut raced);
        let ending = end(&mut child, matches!(followed, Err(Cut::Hung | Cut::Elsewhere(_))));
        if let Err(Cut::Elsewhere(other)) = followed {
            bail!(
                "the trial of {trial} would prove nothing about {}: its process opened {other}",
                self.device
            );
        }
        if followed.is_err() {
            // Ctrl-C reaches the child too, and says nothing about its kernels.
            anyhow::ensure!(!crate::signals::is_interrupted(), "interrupted during the trial of {trial}");
            note(Progress::Ended { name: &format!("trial of {trial}"), outcome: &Outcome::Failed(ending) });
        }
        let Some(proof) = self.device.capabilities().map(|caps| trial.proof(caps)) else { return Ok(report) };
        raced.iter().for_each(|heat| self.session.say(format_args!("{trial} {}", heats::described(heat))));
        // A software device's times mean nothing.
        raced.retain(|_| !self.device.is_software());
        match report.failed.first() {
            Some((name, reason)) => proof.record(Err(&format!("{name}: {reason}"))),
            None if selection.filter.is_empty() && report.passed > 0 => proof.record_heats(&raced),
            None => Ok(()),
        }
        .with_context(|| format!("the outcome of the trial of {trial} cannot be kept"))?;
        Ok(report)
    }

    /// Reads the child's lines until it says that it is through.
    fn follow(
        &self,
        child: &mut Child,
        note: &mut dyn FnMut(Progress<'_>),
        raced: &mut Vec<Heat>,
    ) -> Result<(), Cut> {
        let (output, (sender, lines)) = (child.stdout.take(), mpsc::channel());
        std::thread::spawn(move || {
            let parse =
                |line: Vec<u8>| serde_json::from_str(String::from_utf8_lossy(&line).split_once(MARK)?.1).ok();
            let raw = output.into_iter().flat_map(|output| BufReader::new(output).split(b'\n'));
            raw.map_while(Result::ok).filter_map(parse).try_for_each(|line: [Value; 3]| sender.send(line))
        });
        let mut wait = self.patience.patience.saturating_mul(START_PATIENCE);
        loop {
            let [kind, first, second] = lines.recv_timeout(wait).map_err(|error| match error {
                RecvTimeoutError::Timeout => Cut::Hung,
                RecvTimeoutError::Disconnected => Cut::Ended,
            })?;
            let [name, reason] = [&first, &second].map(|field| field.as_str().unwrap_or_default());
            let [count, total] = [&first, &second].map(|field| field.as_u64().unwrap_or_default() as usize);
            match kind.as_str().unwrap_or_default() {
                "device" if self.device.capabilities().is_some_and(|caps| second == caps.key_text()) => {}
                "device" => return Err(Cut::Elsewhere(name.into())),
                "compiling" => note(Progress::Compiling { done: count, total }),
                "starting" => {
                    wait = self.patience.patience;
                    note(Progress::Starting { cases: count });
                }
                "heat" => raced.extend(heats::from_json(&first)),
                "through" => return Ok(()),
                "passed" => note(Progress::Ended { name, outcome: &Outcome::Passed }),
                "unsupported" => {
                    note(Progress::Ended { name, outcome: &Outcome::Unsupported(reason.into()) })
                }
                _ => note(Progress::Ended { name, outcome: &Outcome::Failed(reason.into()) }),
            }
        }
    }
}

/// Makes sure that `child` ends, and says how it did.
fn end(child: &mut Child, at_once: bool) -> String {
    let wait = |child: &mut Child| {
        let start = Instant::now();
        while start.elapsed() < GRACE && matches!(child.try_wait(), Ok(None)) {
            std::thread::sleep(Duration::from_millis(10));
        }
        child.try_wait().ok().flatten()
    };
    if let Some(status) = (!at_once).then(|| wait(child)).flatten() {
        return format!("its process ended early ({status})");
    }
    let _ = child.kill();
    wait(child);
    "it hung, and its process was stopped".into()
}

/// The child's side.
pub(crate) struct Worker(pub(crate) Selection);

fn tell(kind: &str, first: impl Into<Value>, second: impl Into<Value>) {
    // With no parent to hear it there is no point in going on.
    if writeln!(std::io::stdout(), "{MARK}{}", json!([kind, first.into(), second.into()])).is_err() {
        std::process::exit(1);
    }
}

impl Task for Worker {
    type Output = ();

    fn on_device<B: Backend>(self, backend: &B) {
        let (caps, identity) = (backend.capabilities(), &backend.capabilities().identity);
        tell(
            "device",
            format!("{} with {} and {}", identity.name, identity.driver, identity.compiler),
            caps.key_text(),
        );
        conformance::run_watched(backend, &self.0, &mut |progress| match progress {
            Progress::Compiling { done, total } => tell("compiling", done, total),
            Progress::Starting { cases } => tell("starting", cases, ""),
            Progress::Ended { name, outcome: Outcome::Passed } => tell("passed", name, ""),
            Progress::Ended { name, outcome: Outcome::Unsupported(reason) } => {
                tell("unsupported", name, &**reason)
            }
            Progress::Ended { name, outcome } => {
                tell("failed", name, if let Outcome::Failed(reason) = outcome { reason } else { "" });
                tell("through", "", "");
                std::process::exit(1);
            }
            _ => {}
        });
        if let Some(trial) = self.0.trial.filter(|_| self.0.filter.is_empty()) {
            match trial.heats(backend, &mut |heat| tell("heat", heats::to_json(heat), "")) {
                // A full card says nothing about the kernels.
                Ok(()) | Err(Error::OutOfMemory { .. }) => {}
                Err(error) => tell("failed", format!("heats of {trial}"), error.to_string()),
            }
        }
        tell("through", "", "");
    }

    fn on_host(self) {}
}
