//! `kernwright tune`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use kernwright::dense::Operation as _;
use kernwright::mxfp4::experts::{self, LayerProblem};
use kernwright::tuning::{Control, Progress, Space, Trial, Tunable, Tuned, Tuner, Verdict, replace_file};
use kernwright::{Backend, Device, Task, eigh, mxfp4, qr};
use serde_json::{Value, json};

use crate::session::{Session, seconds};
use crate::shapes::Operation;
use crate::signals::{INTERRUPTED, catch_interrupt, is_interrupted};
use crate::trial::{Patience, Supervisor};

const TABLE_HEADER: &str = "# Made by `kernwright tune --table`: architecture, multiprocessors, operation, settings, bucket, candidate.";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    operation: Operation,
    #[command(flatten)]
    limits: Limits,
    /// Also write the winners to this file, as a table to ship with the kernels
    #[arg(long, global = true, value_name = "FILE")]
    table: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Limits {
    /// Spend about this long on tuning, compiling included
    #[arg(long, global = true, value_name = "SECONDS", value_parser = seconds)]
    budget: Option<Duration>,
    #[command(flatten)]
    patience: Patience,
}

impl Arguments {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        let device = session.open(Device::best)?;
        session.say(&device);
        // Results are of use only if they are kept, in the cache or in a table. That is tried before the work too.
        let expect_kept = || match self.table {
            Some(_) => Ok(()),
            None => Tuner::shared()?.save().context("the results cannot be kept"),
        };
        expect_kept()?;
        let run = Run { limits: &self.limits, session, device: &device };
        let (rows, lines): (Vec<_>, Vec<_>) = match &self.operation {
            Operation::Qr(shapes) => run.qr(&shapes.problems()?, shapes.bound.accuracy)?,
            Operation::Eigh(shapes) => run.eigh(&shapes.operations()?)?,
            Operation::Mxfp4(shapes) => {
                run.mxfp4(&shapes.problems()?, shapes.quantization.activations(None)?)?
            }
            Operation::Experts(shapes) => run.experts(&shapes.problems()?)?,
        }
        .into_iter()
        .unzip();
        session.say_json(json!({ "device": device.to_string(), "rows": rows }));
        if let Some(path) = &self.table {
            replace_file(path, format!("{TABLE_HEADER}\n{}\n", lines.join("\n")).as_bytes())?;
        }
        expect_kept()
    }
}

/// For each shape that was tuned, its result as JSON and its line of a shipped table.
type Winners = Vec<(Value, String)>;

#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub(crate) limits: &'a Limits,
    pub(crate) session: &'a Session,
    pub(crate) device: &'a Device,
}

/// The problems of one operation, each after its shape.
enum Problems {
    Qr(Vec<(String, qr::Tuning)>),
    Eigh(Vec<(String, eigh::Tuning)>),
    Mxfp4(Vec<(String, mxfp4::Tuning)>),
    Experts(Vec<(String, experts::Tuning)>),
}

struct Job<'a>(Run<'a>, Problems);

impl Task for Job<'_> {
    type Output = Result<Winners>;

    fn on_device<B: Backend>(self, backend: &B) -> Self::Output {
        match self.1 {
            Problems::Qr(problems) => self.0.tune_all(backend, qr::Tuning::space(), problems),
            Problems::Eigh(problems) => self.0.tune_all(backend, eigh::Tuning::space(), problems),
            Problems::Mxfp4(problems) => self.0.tune_all(backend, mxfp4::Tuning::space(), problems),
            Problems::Experts(problems) => self.0.tune_all(backend, experts::Tuning::space(), problems),
        }
    }

    fn on_host(self) -> Self::Output {
        bail!("the host has no candidates to choose among; `kernwright devices` lists the GPUs")
    }
}

impl Run<'_> {
    fn qr(self, problems: &[qr::Problem], accuracy: qr::Accuracy) -> Result<Winners> {
        let tuning = |problem: &qr::Problem| (problem.shape.to_string(), qr::Tuning::new(problem, accuracy));
        self.device.run(Job(self, Problems::Qr(problems.iter().map(tuning).collect())))
    }

    fn eigh(self, problems: &[eigh::Eigh]) -> Result<Winners> {
        let tuning = |eigh: &eigh::Eigh| (eigh.inputs()[0].shape.to_string(), eigh::Tuning::new(eigh));
        self.device.run(Job(self, Problems::Eigh(problems.iter().map(tuning).collect())))
    }

    /// `problems` are each an M with its weights.
    pub(crate) fn mxfp4(
        self,
        problems: &[(usize, mxfp4::Format)],
        activations: mxfp4::Activations,
    ) -> Result<Winners> {
        let tuning = |&(m, weights): &(usize, mxfp4::Format)| {
            (
                format!("{m}x{}x{}", weights.rows(), weights.columns()),
                mxfp4::Tuning::new(m, weights, activations),
            )
        };
        self.device.run(Job(self, Problems::Mxfp4(problems.iter().map(tuning).collect())))
    }

    fn experts(self, problems: &[LayerProblem]) -> Result<Winners> {
        let tunings = |problem: &LayerProblem| {
            let (hidden, inner) = (problem.up.columns(), problem.down.columns());
            let named =
                move |tuning: experts::Tuning| (format!("{}x{hidden}x{inner}", tuning.size()), tuning);
            experts::Tuning::layer(problem).into_iter().map(named)
        };
        self.device.run(Job(self, Problems::Experts(problems.iter().flat_map(tunings).collect())))
    }

    fn tune_all<B: Backend>(
        &self,
        backend: &B,
        space: &Space,
        problems: Vec<(String, impl Tunable<B>)>,
    ) -> Result<Winners> {
        catch_interrupt();
        Supervisor { session: self.session, device: self.device, patience: &self.limits.patience }
            .settle(space.operation())?;
        let (tuner, start, count) = (Tuner::shared()?, Instant::now(), problems.len());
        let bar = ProgressBar::new(count as u64)
            .with_style(ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {msg}")?);
        let mut winners = Vec::new();
        for (done, (shape, tunable)) in problems.iter().enumerate() {
            let left = self.limits.budget.map(|budget| budget.saturating_sub(start.elapsed()));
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
            let winner = &space.candidates()[tuned.winner.candidate];
            let line = Space::shipped_line_on(backend.capabilities(), &tuned.key, winner);
            let mut row = bar.suspend(|| self.report(shape, space, &tuned));
            row["table_line"] = line.as_str().into();
            winners.push((row, line));
            bar.inc(1);
        }
        bar.finish_and_clear();
        ensure!(!is_interrupted(), "interrupted; the {} shapes that were finished are kept", winners.len());
        Ok(winners)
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
        if !tuned.is_finished {
            log::warn!(
                "the budget cut the race for {shape} short; tuning it again starts with the candidates left"
            );
        }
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
            "finished": tuned.is_finished,
            "trials": tuned.trials.iter().map(trial).collect::<Vec<_>>(),
        })
    }
}
