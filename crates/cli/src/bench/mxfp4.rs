//! `kernwright bench mxfp4`.

use kernwright::mxfp4::{
    self, Activations, DeviceMatrix, Layout, Matmul, Matrix, Options, Problem, ScaleRule, bf16,
};
use kernwright::{Backend, Buffer, Device, Result, Task};
use kernwright_conformance::mxfp4::{Errors, measure};
use kernwright_conformance::random::normal_bf16;

use super::{Candidates, Row, Table, timing, triples};
use crate::input::{Extents, expect_room};
use crate::matmul::Quantization;

/// A sample walks enough copies of the weights to fill three times an H100's L2, within these bounds.
const WALKED_BYTES: usize = 150 << 20;
const COPIES: (usize, usize) = (6, 256);
/// The check takes the last rows of C, as many as make about this many products.
const CHECKED_PRODUCTS: usize = 1 << 28;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Set {
    /// The shapes of GPU MODE's AMD MXFP4 leaderboard
    Ranking,
    /// A few rows by large weights
    Decode,
    /// Large square products
    Prefill,
}

impl Set {
    /// Its name, and each M, N and K.
    fn shapes(self) -> (&'static str, Vec<[usize; 3]>) {
        match self {
            Self::Ranking => (
                "ranking",
                vec![
                    [4, 2880, 512],
                    [16, 2112, 7168],
                    [32, 4096, 512],
                    [32, 2880, 512],
                    [64, 7168, 2048],
                    [256, 3072, 1536],
                ],
            ),
            Self::Decode => ("decode", vec![[1, 28672, 8192], [16, 28672, 8192], [8, 5760, 2880]]),
            Self::Prefill => ("prefill", vec![[4096; 3], [8192; 3]]),
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The sets of shapes to time
    #[arg(long, value_enum, value_delimiter = ',', default_value = "ranking", conflicts_with = "shape")]
    sets: Vec<Set>,
    /// Time this shape, MxNxK, instead
    #[arg(long)]
    shape: Vec<Extents>,
    #[command(flatten)]
    quantization: Quantization,
    #[command(flatten)]
    candidates: Candidates,
}

impl Arguments {
    pub(super) fn run(self, device: &Device, table: &mut Table<'_>) -> anyhow::Result<()> {
        let sets = match triples(&self.shape, "MxNxK")? {
            shapes if shapes.is_empty() => self.sets.iter().map(|set| set.shapes()).collect(),
            shapes => vec![("shapes", shapes)],
        };
        for (name, shapes) in sets {
            let mut times = Vec::new();
            for [m, n, k] in shapes {
                expect_room::<f32>(m.max(n) * k)?;
                let weights = mxfp4::host::quantize(&normal_bf16(n * k, 1), n, k, ScaleRule::default())?;
                let (a, activations) = (normal_bf16(m * k, 0), self.quantization.activations());
                let rows = device.run(Case { m, a, weights, activations, candidates: &self.candidates })?;
                times.push(table.add(&format!("{m}x{n}x{k}"), 2.0 * m as f64 * (n * k) as f64, rows));
            }
            table.geomean(name, &times);
        }
        Ok(())
    }
}

struct Case<'a> {
    m: usize,
    a: Vec<bf16>,
    weights: Matrix<'static>,
    activations: Activations,
    candidates: &'a Candidates,
}

impl Case<'_> {
    fn check(&self, c: &[bf16]) -> Errors {
        let (n, k) = (self.weights.format().rows(), self.weights.format().columns());
        let rows = (CHECKED_PRODUCTS / (n * k)).clamp(1, self.m);
        let (a, c) = (&self.a[(self.m - rows) * k..], &c[(self.m - rows) * n..]);
        measure(rows, a, self.activations, self.weights.codes(), self.weights.scales(), c)
    }
}

fn row(candidate: String, microseconds: f64, errors: Errors) -> Row {
    Row {
        candidate,
        microseconds,
        passed: errors.wrong == 0,
        check: (errors.to_string(), crate::matmul::to_json(&errors)),
    }
}

impl Task for Case<'_> {
    type Output = Result<Vec<Row>>;

    fn on_device<B: Backend>(self, backend: &B) -> Self::Output {
        let (m, packed) = (self.m, mxfp4::host::convert(&self.weights, Layout::Prepacked)?);
        let problem = Problem::new(m..=m, packed.format()).with_activations(self.activations);
        let count = (WALKED_BYTES / self.weights.codes().len()).clamp(COPIES.0, COPIES.1);
        let layers =
            (0..count).map(|_| DeviceMatrix::upload(backend, &packed)).collect::<Result<Vec<_>>>()?;
        let (a, c) = (
            Buffer::from_slice(backend, &self.a)?,
            Buffer::new(backend, (2 * m * packed.format().rows()) as u64)?,
        );
        // Candidates often agree to the bit, and then need checking only once.
        let mut last = (Vec::new(), Errors::default());
        let time = |candidate| {
            let mut options = Options::default();
            options.candidate = candidate;
            let matmul = Matmul::prepare(backend, problem.clone(), &options)?;
            let scratch = Buffer::new(backend, matmul.scratch_bytes())?;
            c.clear()?;
            let total = timing::replayed(backend, self.candidates.haste(), &mut |stream| {
                layers.iter().try_for_each(|layer| {
                    matmul.run(stream, m, a.view(), layer.view(), c.view(), scratch.view())
                })
            })?;
            let name = matmul.candidate(m).map(|candidate| candidate.to_string()).unwrap_or_default();
            let found = c.to_vec()?;
            if found != last.0 {
                last.1 = self.check(&found);
                last.0 = found;
            }
            Ok(row(name, total / count as f64, last.1))
        };
        self.candidates
            .select(|| mxfp4::candidates(&problem, m, backend.capabilities()))
            .into_iter()
            .map(time)
            .collect()
    }

    fn on_host(self) -> Self::Output {
        let (microseconds, c) =
            timing::on_host(|| mxfp4::host::matmul(&self.a, self.m, &self.weights, self.activations))?;
        Ok(vec![row("host".into(), microseconds, self.check(&c))])
    }
}
