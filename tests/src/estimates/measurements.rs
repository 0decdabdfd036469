//! The times of many candidates on one device, and their text form.
//!
//! Lines that start with `#` are comments. The first other line has the architecture, its multiprocessors, and the
//! clusters of each size that fit with one and with two blocks to a multiprocessor. Each line after that has M, N, K, the
//! activations, and then `candidate=microseconds` for each that was timed. Fields are apart by tabs.

use std::error::Error;
use std::fmt;
use std::str::FromStr;

use gpu_core::{Capabilities, profiles};
use kernwright_mxfp4::{Activations, Format, Layout, Problem, ScaleRule, Tuning};

const KINDS: [(&str, Activations); 3] =
    [("w4a16", Activations::Bf16), ("w4a8", Activations::Fp8), ("w4a4", Activations::Mxfp4(ScaleRule::Even))];

/// What was measured on one device.
pub struct Measurements {
    /// The device, as far as estimates go by it.
    pub caps: Capabilities,
    pub(super) shapes: Vec<Shape>,
}

/// One problem on prepacked weights.
pub(super) struct Shape {
    pub(super) problem: Problem,
    /// Each candidate's place in the tuner's space, with its microseconds.
    pub(super) times: Vec<(usize, f64)>,
}

pub(super) fn problem([m, n, k]: [usize; 3], activations: Activations) -> gpu_core::Result<Problem> {
    Ok(Problem::new(m..=m, Format::new(n, k, Layout::Prepacked)?).with_activations(activations))
}

impl Shape {
    pub(super) fn m(&self) -> usize {
        *self.problem.rows.end()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Problem { weights, activations, .. } = self.problem;
        let kind = KINDS.iter().find(|kind| kind.1 == activations).map_or("", |kind| kind.0);
        write!(f, "{}\t{}\t{}\t{kind}", self.m(), weights.rows(), weights.columns())?;
        self.times
            .iter()
            .try_for_each(|&(place, time)| write!(f, "\t{}={time:.2}", Tuning::space().candidates()[place]))
    }
}

impl fmt::Display for Measurements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Capabilities { identity, multiprocessors, resident_clusters, .. } = &self.caps;
        let list = |counts: &[u32]| counts.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let (one, two) = (list(&resident_clusters.one_block_each), list(&resident_clusters.two_blocks_each));
        writeln!(f, "# Made by `cargo xtask measure` on an {}, with {}.", identity.name, identity.compiler)?;
        writeln!(f, "{}\t{multiprocessors}\t{one}\t{two}", identity.architecture)?;
        self.shapes.iter().try_for_each(|shape| writeln!(f, "{shape}"))
    }
}

/// The times of candidates that no longer exist are dropped.
impl FromStr for Measurements {
    type Err = Box<dyn Error + Send + Sync>;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut lines = text
            .lines()
            .filter(|line| !line.starts_with('#'))
            .map(|line| line.split('\t').collect::<Vec<_>>());
        let [architecture, multiprocessors, one, two] = lines.next().unwrap_or_default()[..] else {
            return Err("the first line does not describe a device".into());
        };
        let is_same = |caps: &Capabilities| caps.identity.architecture == architecture;
        let mut caps =
            profiles::all().into_iter().find(is_same).ok_or(format!("{architecture} has no profile"))?;
        caps.multiprocessors = multiprocessors.parse()?;
        let clusters = &mut caps.resident_clusters;
        for (counts, list) in [(&mut clusters.one_block_each, one), (&mut clusters.two_blocks_each, two)] {
            for (count, field) in counts.iter_mut().zip(list.split(',')) {
                *count = field.parse()?;
            }
        }
        let mut shapes = Vec::new();
        for fields in lines {
            let [m, n, k, kind, ref timed @ ..] = fields[..] else {
                return Err("a line has no shape".into());
            };
            let activations =
                KINDS.iter().find(|known| known.0 == kind).ok_or(format!("`{kind}` are no activations"))?.1;
            let mut times = Vec::new();
            for field in timed {
                let (name, time) = field.split_once('=').ok_or(format!("`{field}` has no time"))?;
                times.extend(Tuning::space().find(name).zip(Some(time.parse()?)));
            }
            shapes
                .push(Shape { problem: problem([m.parse()?, n.parse()?, k.parse()?], activations)?, times });
        }
        Ok(Self { caps, shapes })
    }
}
