//! `kernwright bench`. docs/performance.md gives the method.

mod aiter;
mod eigh;
mod mxfp4;
mod qr;
mod timing;

use anyhow::{Result, ensure};
use kernwright::Device;
use kernwright::gpu_core::Capabilities;
use kernwright::tuning::{Space, Tuner};
use serde_json::{Value, json};

use crate::session::Session;
use crate::shapes::EighShapes;

/// See [`Candidates::haste`].
const HASTE_FOR_ALL: usize = 5;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Time batched QR, by default on GPU MODE's qr_v2 ranking set
    Qr(qr::Arguments),
    /// Time symmetric eigendecompositions, with their vectors
    Eigh(EighShapes),
    /// Time multiplication by 4-bit weights, quantising A included
    Mxfp4(mxfp4::Arguments),
    /// Prove, tune and time MXFP4 as GPU MODE's AMD contest does, beside aiter's published times
    Aiter(aiter::Arguments),
}

impl Command {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        let device = session.open(Device::best)?;
        let mut table = Table { session, rows: Vec::new(), geomeans: json!({}), wrong: 0 };
        session.say(&device);
        if device.is_software() {
            log::warn!("{device} runs on the CPU, so these times say nothing about a GPU");
        }
        match self {
            Self::Aiter(arguments) => arguments.run(&device, &mut table)?,
            Self::Qr(arguments) => arguments.run(&device, &mut table)?,
            Self::Eigh(shapes) => eigh::run(&shapes, &device, &mut table)?,
            Self::Mxfp4(arguments) => arguments.run(&device, &mut table)?,
        }
        session.say_json(
            json!({ "device": device.to_string(), "rows": table.rows, "geomean_us": table.geomeans }),
        );
        ensure!(table.wrong == 0, "{} results were outside their error bound", table.wrong);
        Ok(())
    }
}

/// Which candidates to time.
#[derive(clap::Args)]
struct Candidates {
    /// Time this candidate instead of the default, or every one with `all`
    #[arg(long, value_name = "NAME")]
    candidate: Vec<String>,
}

impl Candidates {
    /// How many times fewer samples are taken, and less is checked, because every candidate is timed.
    fn haste(&self) -> usize {
        if self.candidate == ["all"] { HASTE_FOR_ALL } else { 1 }
    }

    /// The names to time, of those `listed` for what `space` may use of a device. `None` is the default.
    fn select<C: ToString>(
        &self,
        space: &Space,
        caps: &Capabilities,
        listed: impl FnOnce(&Capabilities) -> Vec<C>,
    ) -> kernwright::Result<Vec<Option<String>>> {
        Ok(match &self.candidate[..] {
            [] => vec![None],
            [all] if all == "all" => listed(&Tuner::shared()?.permitted(space, caps))
                .iter()
                .map(|candidate| Some(candidate.to_string()))
                .collect(),
            names => names.iter().cloned().map(Some).collect(),
        })
    }
}

/// One timed candidate.
struct Row {
    candidate: String,
    microseconds: f64,
    passed: bool,
    /// The check, in words and as JSON.
    check: (String, Value),
}

struct Table<'a> {
    session: &'a Session,
    rows: Vec<Value>,
    geomeans: Value,
    wrong: usize,
}

impl Table<'_> {
    /// Prints the rows of one problem of so many floating-point `operations`, and returns the best time.
    fn add(&mut self, problem: &str, operations: f64, rows: Vec<Row>) -> f64 {
        let mut best = f64::INFINITY;
        for Row { candidate, microseconds, passed, check: (text, check) } in rows {
            let (rate, verdict) = (operations / microseconds / 1e6, if passed { "" } else { "FAILED: " });
            self.session.say(format_args!(
                "{problem:<27}{microseconds:>10.2} us{rate:>7.1} TFLOP/s  {candidate:<42} {verdict}{text}"
            ));
            self.rows.push(
                json!({ "problem": problem, "candidate": candidate, "us": microseconds, "check": check }),
            );
            self.wrong += usize::from(!passed);
            best = best.min(microseconds);
        }
        best
    }

    fn geomean(&mut self, set: &str, times: &[f64]) -> f64 {
        let mean = geomean(times);
        self.session.say(format_args!("{:<27}{mean:>10.2} us", format!("geomean {set}")));
        self.geomeans[set] = mean.into();
        mean
    }
}

fn geomean(times: &[f64]) -> f64 {
    (times.iter().map(|time| time.ln()).sum::<f64>() / times.len() as f64).exp()
}
