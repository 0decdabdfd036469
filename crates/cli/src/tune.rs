//! `kernwright tune`.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use kernwright::tuning::{Control, Progress, Space, Trial, Tunable, Tuned, Tuner, Verdict, replace_file};
use kernwright::{Backend, Device, Task, mxfp4, qr};
use serde_json::{Value, json};

use crate::session::Session;
use crate::shapes::Operation;

const TABLE_HEADER: &str = "# Made by `kernwright tune --table`: architecture, multiprocessors, operation, settings, bucket, candidate.";

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    operation: Operation,
    /// Spend about this long in all, compiling included
    #[arg(long, global = true, value_name = "SECONDS", value_parser = seconds)]
    budget: Option<Duration>,
    /// Also write the winners to this file, as a table to ship with the kernels
    #[arg(long, global = true, value_name = "FILE")]
    table: Option<PathBuf>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("it must be a positive number of seconds")
}

impl Arguments {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        let device = session.open(Device::best)?;
        // The first Ctrl-C ends the race in hand. Setting a handler fails only if there is one already.
        let _ = ctrlc::set_handler(|| {
            if INTERRUPTED.swap(true, Relaxed) {
                std::process::exit(1);
            }
        });
        session.say(&device);
        device.run(Run { arguments: &self, session, device: &device })
    }
}

struct Run<'a> {
    arguments: &'a Arguments,
    session: &'a Session,
    device: &'a Device,
}

impl Task for Run<'_> {
    type Output = Result<()>;

    fn on_device<B: Backend>(self, backend: &B) -> Result<()> {
        match &self.arguments.operation {
            Operation::Qr(shapes) => {
                let tuning = |problem: &qr::Problem| {
                    (problem.shape.to_string(), qr::Tuning::new(problem, shapes.bound.accuracy))
                };
                self.tune_all(backend, qr::Tuning::space(), shapes.problems()?.iter().map(tuning).collect())
            }
            Operation::Mxfp4(shapes) => {
                let tuning = |(m, weights): (usize, mxfp4::Format)| {
                    let shape = format!("{m}x{}x{}", weights.rows(), weights.columns());
                    (shape, mxfp4::Tuning::new(m, weights, shapes.quantization.activations()))
                };
                self.tune_all(
                    backend,
                    mxfp4::Tuning::space(),
                    shapes.problems()?.into_iter().map(tuning).collect(),
                )
            }
        }
    }

    fn on_host(self) -> Result<()> {
        bail!("the host has no candidates to choose among; `kernwright devices` lists the GPUs")
    }
}

impl Run<'_> {
    fn tune_all<B: Backend>(
        &self,
        backend: &B,
        space: &Space,
        problems: Vec<(String, impl Tunable<B>)>,
    ) -> Result<()> {
        let (tuner, start, count) = (Tuner::shared()?, Instant::now(), problems.len());
        let bar = ProgressBar::new(count as u64)
            .with_style(ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {msg}")?);
        let (mut rows, mut lines) = (Vec::new(), vec![TABLE_HEADER.to_owned()]);
        for (done, (shape, tunable)) in problems.iter().enumerate() {
            let left = self.arguments.budget.map(|budget| budget.saturating_sub(start.elapsed()));
            if left.is_some_and(|left| left.is_zero()) {
                bar.suspend(|| log::warn!("the budget is spent, and {} shapes were not tuned", count - done));
                break;
            }
            let progress = |Progress { stage, done, total, .. }| {
                bar.set_message(format!("{shape}: {stage} {done}/{total}"))
            };
            let mut control = Control::default();
            // What a shape leaves of its share passes to those after it.
            control.budget = left.map(|left| left / (count - done) as u32);
            control.stop = Some(&INTERRUPTED);
            control.progress = Some(&progress);
            let Some(tuned) = tuner.tune(backend, tunable, control)? else { break };
            rows.push(bar.suspend(|| self.report(shape, space, &tuned)));
            lines.push(Space::shipped_line(&tuned.key, &space.candidates()[tuned.winner.candidate]));
            bar.inc(1);
        }
        bar.finish_and_clear();
        let tuned = rows.len();
        self.session.say_json(json!({ "device": self.device.to_string(), "rows": rows }));
        ensure!(!INTERRUPTED.load(Relaxed), "interrupted; the {tuned} shapes that were finished are kept");
        if let Some(path) = &self.arguments.table {
            replace_file(path, (lines.join("\n") + "\n").as_bytes())?;
        }
        Ok(())
    }

    fn report(&self, shape: &str, space: &Space, tuned: &Tuned) -> Value {
        let name = |trial: &Trial| &*space.candidates()[trial.candidate];
        let microseconds = |trial: &Trial| trial.median().map(|time| time.as_secs_f64() * 1e6);
        let timed = |trial| {
            format!(
                "{:<26}{:>10} us",
                name(trial),
                microseconds(trial).map_or("-".into(), |time| format!("{time:.2}"))
            )
        };
        let gain = microseconds(&tuned.default)
            .zip(microseconds(&tuned.winner))
            .map(|(default, winner)| default / winner - 1.0);
        let (default, winner) = (timed(&tuned.default), timed(&tuned.winner));
        let shown = gain.map_or("-".into(), |gain| format!("{:.1}%", 100.0 * gain));
        self.session.say(format_args!("{shape:<18} default {default}   winner {winner}   gain {shown}"));
        let trial = |trial: &Trial| {
            let verdict = match &trial.verdict {
                Verdict::Failed(error) => format!("failed: {error}"),
                other => format!("{other:?}").to_lowercase(),
            };
            json!({ "candidate": name(trial), "us": microseconds(trial), "samples": trial.times.len(), "verdict": verdict })
        };
        json!({
            "shape": shape,
            "default": trial(&tuned.default),
            "winner": trial(&tuned.winner),
            "gain": gain,
            "trials": tuned.trials.iter().map(trial).collect::<Vec<_>>(),
        })
    }
}
