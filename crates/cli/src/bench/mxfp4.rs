//! `kernwright bench mxfp4`.

use kernwright::mxfp4::{
    self, Activations, DeviceMatrix, Element, Layout, Matmul, Matrix, Options, Problem, bf16, f16,
};
use kernwright::{Backend, Buffer, Device, Result, Task};
use kernwright_conformance::mxfp4::{Errors, measure_by};
use kernwright_conformance::random::{normal, normal_bf16};

use super::{Candidates, Row, Table, timing};
use crate::extents::{Extents, triples};
use crate::input::expect_room;
use crate::quantization::{Quantization, WeightsFormat};
use crate::shapes::Set;

/// A sample walks these, or enough copies of the weights to pass a larger cache. wgpu does not say how large that is.
const WALKED_BYTES: usize = 150 << 20;
const FEWEST_COPIES: usize = 6;
const MOST_COPIES: usize = 256;
/// The check takes the last rows of C, as many as make about this many products.
const CHECKED_PRODUCTS: usize = 1 << 28;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The sets of shapes to time
    #[arg(long, value_enum, value_delimiter = ',', default_value = "ranking", conflicts_with = "shape")]
    sets: Vec<Set>,
    /// Time this shape, MxNxK, instead
    #[arg(long)]
    shape: Vec<Extents>,
    #[command(flatten)]
    format: WeightsFormat,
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
                let weights = mxfp4::host::quantize_to(&layer_weights(n, k), n, k, self.format.encoding)?;
                let (activations, candidates) = (self.quantization.activations(None)?, &self.candidates);
                let rows = if activations == Activations::F16 {
                    let a = layer_inputs(m, k).map(f16::from_f32).collect();
                    device.run(Case { m, a, weights, activations, candidates, method: Method::Replayed })?
                } else {
                    device.run(Case {
                        m,
                        a: layer_inputs(m, k).map(bf16::from_f32).collect(),
                        weights,
                        activations,
                        candidates,
                        method: Method::Replayed,
                    })?
                };
                times.push(table.add(&format!("{m}x{n}x{k}"), 2.0 * m as f64 * (n * k) as f64, rows));
            }
            table.geomean(name, &times);
        }
        Ok(())
    }
}

/// Activations as a trained model has them: one channel in 100 is 100 times larger than the rest.
fn layer_inputs(m: usize, k: usize) -> impl Iterator<Item = f32> {
    normal(m * k, 0)
        .into_iter()
        .enumerate()
        .map(move |(at, x)| if (at % k).is_multiple_of(100) { 100.0 * x } else { x })
}

/// Weights as a trained model has them: about 0.02 in size, with blocks whose scales spread over several powers of two.
fn layer_weights(n: usize, k: usize) -> Vec<bf16> {
    let mut weights = normal_bf16(n * k, 1);
    for (block, exponent) in weights.chunks_mut(mxfp4::BLOCK).zip(normal((n * k).div_ceil(mxfp4::BLOCK), 2)) {
        let size = 0.02 * exponent.exp2();
        block.iter_mut().for_each(|x| *x = bf16::from_f32(size * x.to_f32()));
    }
    weights
}

#[derive(Clone, Copy)]
pub(super) enum Method {
    /// Prepacked weights, many copies of them in a graph.
    Replayed,
    /// One eager call on aiter's layout, from cold caches.
    Contest,
}

pub(super) struct Case<'a, T> {
    pub(super) m: usize,
    pub(super) a: Vec<T>,
    pub(super) weights: Matrix<'static>,
    pub(super) activations: Activations,
    pub(super) candidates: &'a Candidates,
    pub(super) method: Method,
}

impl<T: Element> Case<'_, T> {
    fn check(&self, c: &[T]) -> Errors {
        let (n, k) = (self.weights.format().rows(), self.weights.format().columns());
        let rows = (CHECKED_PRODUCTS / (n * k)).clamp(1, self.m);
        let (a, c) = (&self.a[(self.m - rows) * k..], &c[(self.m - rows) * n..]);
        measure_by(rows, a, self.activations, &self.weights, c)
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

impl<T: Element + PartialEq> Task for Case<'_, T> {
    type Output = Result<Vec<Row>>;

    fn on_device<B: Backend>(self, backend: &B) -> Self::Output {
        let (layout, count) = match self.method {
            // A software device takes seconds over one copy, and has no cache to defeat.
            Method::Replayed if backend.capabilities().identity.software => (Layout::Prepacked, 1),
            Method::Replayed => {
                let bytes = self.weights.codes().len();
                let usual = (WALKED_BYTES / bytes).clamp(FEWEST_COPIES, MOST_COPIES);
                (Layout::Prepacked, usual.max(mxfp4::cold_copies(bytes, backend.capabilities())))
            }
            Method::Contest => (Layout::AiterShuffled, 1),
        };
        let (m, packed) = (self.m, mxfp4::host::convert(&self.weights, layout)?);
        let problem = Problem::new(m..=m, packed.format()).with_activations(self.activations);
        let layers =
            (0..count).map(|_| DeviceMatrix::upload(backend, &packed)).collect::<Result<Vec<_>>>()?;
        let (a, c) = (
            Buffer::from_slice(backend, &self.a)?,
            Buffer::new(backend, (m * packed.format().rows() * size_of::<T>()) as u64)?,
        );
        // Candidates often agree to the bit, and then need checking only once.
        let mut last = (Vec::new(), Errors::default());
        let time = |candidate| {
            let mut options = Options::default();
            options.candidate = candidate;
            let matmul = Matmul::prepare(backend, problem.clone(), &options)?;
            let scratch = Buffer::new(backend, matmul.scratch_bytes())?;
            c.clear()?;
            let mut work = |stream: &mut B::Stream<'_>| {
                layers.iter().try_for_each(|layer| {
                    matmul.run(stream, m, a.view(), layer.view(), c.view(), scratch.view())
                })
            };
            let total = match self.method {
                Method::Replayed => timing::replayed(backend, self.candidates.haste(), &mut work)?,
                Method::Contest => timing::eager(backend, timing::BEYOND_L3, 1, &mut work)?,
            };
            let name = matmul
                .candidate(m)
                .zip(matmul.origin(m))
                .map(|(way, why)| format!("{way} ({why})"))
                .unwrap_or_default();
            let found = c.to_vec()?;
            if found != last.0 {
                last.1 = self.check(&found);
                last.0 = found;
            }
            Ok(row(name, total / count as f64, last.1))
        };
        self.candidates
            .select(mxfp4::Tuning::space(), backend.capabilities(), |caps| {
                mxfp4::candidates(&problem, m, caps)
            })?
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
