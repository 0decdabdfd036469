//! Tries unproven kernels in a child process, where a fault or a hang can harm nothing else.
//!
//! The child is this command again. It prints a line when it has compiled, one for each case, and one when it
//! is through. It stops at the first failure.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kernwright::{Backend, Device, Task};
use kernwright_conformance::{self as conformance, Grade, Outcome, Report, Selection, Trial};
use serde_json::json;

use crate::session::{Session, seconds};

/// Marks the child's own lines: a driver may print too.
const MARK: &str = "kernwright-trial ";
/// Starting and compiling may take this many times as long as a case.
const START: u32 = 20;
/// How long a killed child is waited for. One that is stuck in the driver may never end.
const GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Patience {
    /// Count a kernel that has never run on such hardware as hung, if one of its cases takes this long
    #[arg(long, global = true, value_name = "SECONDS", default_value = "120", value_parser = seconds)]
    patience: Duration,
}

/// The parent's side.
pub(crate) struct Court<'a> {
    pub(crate) session: &'a Session,
    pub(crate) device: &'a Device,
    pub(crate) patience: &'a Patience,
}

impl Court<'_> {
    /// The trials that the device needs.
    pub(crate) fn trials(&self) -> Vec<Trial> {
        self.device.capabilities().map(Trial::all).unwrap_or_default()
    }

    /// Holds the quick trials of `operation` that have no outcome yet.
    pub(crate) fn settle(&self, operation: &str) -> Result<()> {
        let Some(caps) = self.device.capabilities() else { return Ok(()) };
        for trial in self.trials() {
            if trial.operation() == operation && trial.proof(caps).verdict().is_none() {
                let progress = indicatif::ProgressBar::new_spinner();
                let mut observer = |name: &str, _: &Outcome| progress.set_message(name.to_owned());
                let report = self.hold(trial, &Selection::new(Grade::Quick, ""), &mut observer)?;
                progress.finish_and_clear();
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
        observer: &mut dyn FnMut(&str, &Outcome),
    ) -> Result<Report> {
        let (program, arguments) =
            self.session.program.split_first().context("this program cannot find itself")?;
        let mut child = Command::new(program)
            .args(arguments)
            .args(["verify", &format!("--trial={trial}"), &format!("--filter={}", selection.filter)])
            .arg(format!("--backend={}", self.device.backend()))
            .arg(format!("--device={}", self.session.device.unwrap_or(0)))
            .args((selection.grade == Grade::Quick).then_some("--quick"))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {} for a trial", program.display()))?;
        let mut report = Report::default();
        let mut note = |name: &str, outcome: Outcome| {
            observer(name, &outcome);
            report.add(name, outcome);
        };
        let followed = self.follow(&mut child, &mut note);
        let ending = end(&mut child, followed.is_err_and(|stop| stop == RecvTimeoutError::Timeout));
        if followed.is_err() {
            // Ctrl-C reaches the child too, and says nothing about its kernels.
            anyhow::ensure!(!crate::signals::is_interrupted(), "interrupted during the trial of {trial}");
            note(&format!("trial of {trial}"), Outcome::Failed(ending));
        }
        let Some(proof) = self.device.capabilities().map(|caps| trial.proof(caps)) else { return Ok(report) };
        match report.failed.first() {
            Some((name, reason)) => proof.record(Err(&format!("{name}: {reason}"))),
            None if selection.filter.is_empty() && report.passed > 0 => proof.record(Ok(())),
            None => Ok(()),
        }
        .with_context(|| format!("the outcome of the trial of {trial} cannot be kept"))?;
        Ok(report)
    }

    /// Reads the child's lines until it says that it is through.
    fn follow(&self, child: &mut Child, note: &mut dyn FnMut(&str, Outcome)) -> Result<(), RecvTimeoutError> {
        let (output, (sender, lines)) = (child.stdout.take(), mpsc::channel());
        std::thread::spawn(move || {
            let parse =
                |line: Vec<u8>| serde_json::from_str(String::from_utf8_lossy(&line).split_once(MARK)?.1).ok();
            let raw = output.into_iter().flat_map(|output| BufReader::new(output).split(b'\n'));
            raw.map_while(Result::ok).filter_map(parse).try_for_each(|line: [String; 3]| sender.send(line))
        });
        let mut wait = self.patience.patience.saturating_mul(START);
        loop {
            let [kind, name, reason] = lines.recv_timeout(wait)?;
            wait = self.patience.patience;
            match kind.as_str() {
                "ready" => {}
                "through" => return Ok(()),
                "passed" => note(&name, Outcome::Passed),
                "unsupported" => note(&name, Outcome::Unsupported(reason)),
                _ => note(&name, Outcome::Failed(reason)),
            }
        }
    }
}

/// Makes sure that `child` ends, and says how it did.
fn end(child: &mut Child, has_hung: bool) -> String {
    let wait = |child: &mut Child| {
        let start = Instant::now();
        while start.elapsed() < GRACE && matches!(child.try_wait(), Ok(None)) {
            std::thread::sleep(Duration::from_millis(10));
        }
        child.try_wait().ok().flatten()
    };
    if let Some(status) = (!has_hung).then(|| wait(child)).flatten() {
        return format!("its process ended early ({status})");
    }
    let _ = child.kill();
    wait(child);
    "it hung, and its process was stopped".into()
}

/// The child's side.
pub(crate) struct Defendant(pub(crate) Selection);

fn tell(kind: &str, name: &str, reason: &str) {
    // With no parent to hear it there is no point in going on.
    if writeln!(std::io::stdout(), "{MARK}{}", json!([kind, name, reason])).is_err() {
        std::process::exit(1);
    }
}

impl Task for Defendant {
    type Output = ();

    fn on_device<B: Backend>(self, backend: &B) {
        conformance::compile_ahead(backend, &self.0);
        tell("ready", "", "");
        conformance::run(backend, &self.0, &mut |name, outcome| match outcome {
            Outcome::Passed => tell("passed", name, ""),
            Outcome::Unsupported(reason) => tell("unsupported", name, reason),
            failure => {
                tell("failed", name, if let Outcome::Failed(reason) = failure { reason } else { "" });
                tell("through", "", "");
                std::process::exit(1);
            }
        });
        tell("through", "", "");
    }

    fn on_host(self) {}
}
