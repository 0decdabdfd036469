//! `kernwright bench aiter`: GPU MODE's AMD MXFP4 contest, from the proof of the kernels to their times.

use kernwright::Device;
use kernwright::mxfp4::{self, Activations, Layout, ScaleRule};
use kernwright_conformance::random::normal_bf16;

use super::mxfp4::{Case, Method};
use super::{Candidates, Table};
use crate::extents::{Extents, triples};
use crate::input::expect_room;
use crate::shapes::Set;
use crate::tune::{Limits, Run};

/// The microseconds that the contest's task gives for aiter on an MI355X, on each ranking shape.
const PUBLISHED: [f64; 6] = [8.198, 20.873, 9.462, 9.173, 12.738, 12.219];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Take this shape, MxNxK, instead of the contest's six
    #[arg(long)]
    shape: Vec<Extents>,
    #[command(flatten)]
    limits: Limits,
}

impl Arguments {
    pub(super) fn run(self, device: &Device, table: &mut Table<'_>) -> anyhow::Result<()> {
        let (given, ranking) = (triples(&self.shape, "MxNxK")?, Set::Ranking.shapes().1);
        let (shapes, activations) =
            (if given.is_empty() { &ranking } else { &given }, Activations::default());
        let problem = |&[m, n, k]: &[usize; 3]| Ok((m, mxfp4::Format::new(n, k, Layout::AiterShuffled)?));
        let problems = shapes.iter().map(problem).collect::<anyhow::Result<Vec<_>>>()?;
        Run { limits: &self.limits, session: table.session, device }.mxfp4(&problems, activations)?;

        let (mut times, candidates) = (Vec::new(), &Candidates { candidate: Vec::new() });
        for &[m, n, k] in shapes {
            expect_room::<f32>(m.max(n) * k)?;
            let weights = mxfp4::host::quantize(&normal_bf16(n * k, 1), n, k, ScaleRule::default())?;
            let case = Case {
                m,
                a: normal_bf16(m * k, 0),
                weights,
                activations,
                candidates,
                method: Method::Contest,
            };
            let time = table.add(&format!("{m}x{n}x{k}"), 2.0 * m as f64 * (n * k) as f64, device.run(case)?);
            if let Some(row) = ranking.iter().position(|&known| known == [m, n, k]) {
                table.compare(device, PUBLISHED[row], time);
            }
            times.push(time);
        }
        let mean = table.geomean(if given.is_empty() { "ranking" } else { "shapes" }, &times);
        if given.is_empty() {
            table.compare(device, super::geomean(&PUBLISHED), mean);
        }
        Ok(())
    }
}

impl Table<'_> {
    fn compare(&self, device: &Device, published: f64, time: f64) {
        let ratio = if device.is_software() {
            String::new()
        } else {
            format!(", {:.2} times this", published / time)
        };
        self.session
            .say(format_args!("{:<27}{published:>10.2} us as published for an MI355X{ratio}", "  aiter"));
    }
}
