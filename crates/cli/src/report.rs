//! `kernwright report`: all that we would like to know about a card, in one file.
//!
//! Each step is this command again, in a child process, so that a fault in one loses none of the others.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kernwright::Device;
use kernwright::tuning::replace_file;
use serde_json::{Value, json};

use crate::session::{Session, seconds};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The JSON file to write
    #[arg(short, long, value_name = "FILE", default_value = "kernwright-report.json")]
    output: PathBuf,
    /// Spend about this long on each of the four kinds of work that are tuned
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds)]
    budget: Duration,
    /// Verify only the cases whose name contains this
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    filter: String,
}

/// Something to tune and time.
struct Work {
    name: &'static str,
    /// The arguments of `tune` and `bench`.
    operation: &'static str,
    shapes: &'static str,
    /// A software device would take hours over those.
    small_shapes: &'static str,
    /// Whether `bench` takes it. Otherwise the tuner's times stand.
    has_bench: bool,
    /// Other libraries' figures in microseconds, to hold the times against. Kernwright's own are in docs/performance.md.
    published: &'static [&'static str],
}

const WORK: [Work; 4] = [
    Work {
        name: "QR",
        operation: "qr",
        shapes: "",
        small_shapes: "--shape=1x8x8",
        has_bench: true,
        published: &["geomean 1,221 for the winner of qr_v2, on a B200"],
    },
    Work {
        name: "W4A4",
        operation: "mxfp4",
        shapes: "--shape=4x2880x512 --shape=16x2112x7168 --shape=256x3072x1536 --shape=4096x4096x4096 \
                 --shape=8192x8192x8192",
        small_shapes: "--shape=4x32x256",
        has_bench: true,
        published: &[
            "8.2, 20.9, 12.2 and 38 on the first four for aiter on an MI355X, the first three as eager calls",
            "193 on the last for DeepGEMM on a B200, from its 5.7 PFLOP/s",
        ],
    },
    Work {
        name: "W4A16",
        operation: "mxfp4 --activations=bf16",
        shapes: "--shape=1x28672x4096 --shape=16x28672x4096 --shape=128x28672x4096 --shape=2048x28672x4096",
        small_shapes: "--shape=4x32x256",
        has_bench: true,
        published: &["about 80, 80, 85 and 590 for cuBLAS on an H100, on bf16 weights"],
    },
    Work {
        name: "experts",
        operation: "experts",
        shapes: "--shape=4096x2880x2880",
        small_shapes: "--shape=1x32x32 --experts=2 --top-k=1",
        has_bench: false,
        published: &[
            "25 and about 650 at 1 and 4,096 tokens for aiter on an MI355X, with 128 experts where this has 32",
        ],
    },
];

/// The report so far.
struct Steps<'a> {
    arguments: &'a Arguments,
    session: &'a Session,
    device: &'a Device,
    report: Value,
    failed: Vec<String>,
}

impl Arguments {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        let device = session.open(Device::best)?;
        ensure!(
            device.capabilities().is_some(),
            "a report is about a GPU; `kernwright devices` says why none is found"
        );
        session.say(&device);
        let report = json!({ "version": env!("CARGO_PKG_VERSION"), "device": device.to_string() });
        let mut steps = Steps { arguments: &self, session, device: &device, report, failed: Vec::new() };
        steps.report["devices"] = steps.take(["devices"])?;
        // A path that cannot be written is found out before the long work.
        steps.save()?;
        let verified = steps.take(["verify", &format!("--filter={}", self.filter)])?;
        if let (Some(passed), Some(failed)) =
            (verified[0]["passed"].as_u64(), verified[0]["failed"].as_array())
        {
            session.say(format_args!("verify: {passed} passed, {} failed", failed.len()));
        }
        steps.report["verify"] = verified;
        steps.save()?;
        for work in &WORK {
            steps.measure(work)?;
            steps.save()?;
        }
        session.say(format_args!("wrote {}", self.output.display()));
        session.say_json(steps.report);
        ensure!(steps.failed.is_empty(), "these steps failed: {}", steps.failed.join("; "));
        Ok(())
    }
}

impl Steps<'_> {
    fn measure(&mut self, work: &Work) -> Result<()> {
        let is_real = !self.device.is_software();
        let shapes = if is_real { work.shapes } else { work.small_shapes };
        let words = || work.operation.split_whitespace().chain(shapes.split_whitespace());
        let budget = format!("--budget={}", self.arguments.budget.as_secs_f64());
        let tuned = self.take(["tune"].into_iter().chain(words()).chain([&*budget]))?;
        let timed =
            if work.has_bench { self.take(["bench"].into_iter().chain(words()))? } else { Value::Null };

        let rows = |result: &Value| result["rows"].as_array().cloned().unwrap_or_default();
        let times: Vec<_> = match work.has_bench {
            true => rows(&timed).iter().map(|row| (row["problem"].clone(), row["us"].as_f64())).collect(),
            false => {
                rows(&tuned).iter().map(|row| (row["shape"].clone(), row["winner"]["us"].as_f64())).collect()
            }
        };
        self.session.say(work.name);
        for (problem, time) in times {
            let (problem, time) = (problem.as_str().unwrap_or_default(), time.unwrap_or(f64::NAN));
            self.session.say(format_args!("  {problem:<27}{time:>10.2} us"));
        }
        if let Some(mean) = timed["geomean_us"]["ranking"].as_f64() {
            self.session.say(format_args!("  {:<27}{mean:>10.2} us", "geomean"));
        }
        let published = if is_real { work.published } else { &[] };
        published.iter().for_each(|figure| self.session.say(format_args!("  published: {figure}")));
        self.report[work.name] = json!({ "tuned": tuned, "timed": timed, "published_us": published });
        Ok(())
    }

    /// The result of the command with these `words`, or null if it gave none. Its progress and errors show as they come.
    fn take<'w>(&mut self, words: impl IntoIterator<Item = &'w str>) -> Result<Value> {
        let words: Vec<_> = words.into_iter().collect();
        let mut command = self.session.child(self.device, &words)?;
        command.arg("--json").stderr(Stdio::inherit());
        let ran =
            command.output().with_context(|| format!("cannot start {}", command.get_program().display()))?;
        if !ran.status.success() {
            self.failed.push(format!("{} ({})", words.join(" "), ran.status));
        }
        Ok(serde_json::from_slice(&ran.stdout).unwrap_or_default())
    }

    fn save(&mut self) -> Result<()> {
        self.report["failed"] = json!(self.failed);
        Ok(replace_file(&self.arguments.output, format!("{:#}\n", self.report).as_bytes())?)
    }
}
