//! `kernwright bench qr`.

use kernwright::qr::{self, Accuracy, Geqrf, Options, Problem, Shape};
use kernwright::{Backend, Buffer, Device, Result, Task};
use kernwright_conformance::qr::{Profile, matrices, measure_sample};

use super::{Candidates, Row, Table, timing};
use crate::extents::{Extents, triples};
use crate::input::expect_room;
use crate::qr::Bound;
use crate::shapes::QR_RANKING;

/// A sample walks enough copies of the input to fill this, and at most `MOST_COPIES`.
const WALKED_BYTES: usize = 256 << 20;
const MOST_COPIES: usize = 50;
/// The check takes up to about this many entries times reflectors, by sampling matrices and columns.
const CHECKED_WORK: usize = 1 << 31;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Time dense matrices of this shape, BATCHxMxN, instead
    #[arg(long)]
    shape: Vec<Extents>,
    #[command(flatten)]
    bound: Bound,
    #[command(flatten)]
    candidates: Candidates,
}

impl Arguments {
    pub(super) fn run(self, device: &Device, table: &mut Table<'_>) -> anyhow::Result<()> {
        let given = triples(&self.shape, "BATCHxMxN")?;
        let mut cases: Vec<_> = given.into_iter().map(|shape| (shape.into(), 1.0, Profile::Dense)).collect();
        if cases.is_empty() {
            cases.extend(
                QR_RANKING.map(|(batch, n, decades, profile)| (Shape::new(batch, n, n), decades, profile)),
            );
        }
        let mut times = Vec::new();
        for (shape, decades, profile) in cases {
            expect_room::<f32>(shape.len())?;
            let rows = device.run(Case {
                shape,
                a: &matrices(shape, profile, decades, 0),
                accuracy: self.bound.accuracy,
                candidates: &self.candidates,
            })?;
            let (k, long) = (shape.reflectors() as f64, shape.rows.max(shape.columns) as f64);
            times.push(table.add(
                &format!("{shape} {profile}"),
                shape.batch as f64 * 2.0 * k * k * (long - k / 3.0),
                rows,
            ));
        }
        table.geomean(if self.shape.is_empty() { "ranking" } else { "shapes" }, &times);
        Ok(())
    }
}

struct Case<'a> {
    shape: Shape,
    a: &'a [f32],
    accuracy: Accuracy,
    candidates: &'a Candidates,
}

impl Case<'_> {
    /// The last matrices of the batch, which are the ones checked, and one in how many of their columns.
    fn checked(&self) -> (Shape, usize) {
        let each = self.shape.rows * self.shape.columns * self.shape.reflectors();
        let work = CHECKED_WORK / self.candidates.haste().pow(2);
        (Shape { batch: (work / each).clamp(1, self.shape.batch), ..self.shape }, each.div_ceil(work) | 1)
    }

    /// `h` and `tau` end with those of the checked matrices.
    fn row(&self, candidate: String, microseconds: f64, h: &[f32], tau: &[f32]) -> Row {
        let (shape, every) = self.checked();
        let (entries, reflectors) = (shape.len(), shape.batch * shape.reflectors());
        let (a, h, tau) =
            (&self.a[self.a.len() - entries..], &h[h.len() - entries..], &tau[tau.len() - reflectors..]);
        let errors = measure_sample(shape, a, h, tau, every);
        Row {
            candidate,
            microseconds,
            passed: errors.meets(self.accuracy),
            check: (errors.to_string(), crate::qr::to_json(&errors, self.accuracy)),
        }
    }
}

impl Task for Case<'_> {
    type Output = Result<Vec<Row>>;

    fn on_device<B: Backend>(self, backend: &B) -> Self::Output {
        let (shape, problem) = (self.shape, Problem::new(self.shape));
        let (bytes, tau_bytes) = (size_of_val(self.a), shape.batch * shape.reflectors() * size_of::<f32>());
        let copy = |_| {
            Ok([
                Buffer::from_slice(backend, self.a)?,
                Buffer::new(backend, bytes as u64)?,
                Buffer::new(backend, tau_bytes as u64)?,
            ])
        };
        let most = if backend.capabilities().identity.software { 1 } else { MOST_COPIES };
        let copies = (0..(WALKED_BYTES / bytes).clamp(1, most)).map(copy).collect::<Result<Vec<_>>>()?;
        let [_, h, tau] = &copies[0];
        let evicted = timing::BEYOND_L2.max(2 * backend.capabilities().last_level_cache_bytes());
        let time = |candidate| {
            let mut options = Options::default().with_accuracy(self.accuracy);
            options.candidate = candidate;
            let qr = Geqrf::prepare(backend, problem, &options)?;
            let scratch = Buffer::new(backend, qr.scratch_bytes())?;
            h.clear()?;
            let total = timing::eager(backend, evicted, self.candidates.haste(), &mut |stream| {
                copies.iter().try_for_each(|[a, h, tau]| {
                    qr.run(stream, a.view(), h.view(), tau.view(), scratch.view())
                })
            })?;
            let mut by_columns = vec![0.0f32; self.checked().0.len()];
            h.view()
                .slice((bytes - size_of_val(&by_columns[..])) as u64..bytes as u64)?
                .read(&mut by_columns)?;
            let (m, n) = (shape.rows, shape.columns);
            let by_rows = (0..by_columns.len())
                .map(|at| by_columns[problem.h_strides().index(at / (m * n), at / n % m, at % n)]);
            Ok(self.row(
                format!("{} ({})", qr.candidate(), qr.origin()),
                total / copies.len() as f64,
                &by_rows.collect::<Vec<_>>(),
                &tau.to_vec()?,
            ))
        };
        self.candidates
            .select(qr::Tuning::space(), backend.capabilities(), |caps| {
                qr::candidates(&problem, self.accuracy, caps)
            })?
            .into_iter()
            .map(time)
            .collect()
    }

    fn on_host(self) -> Self::Output {
        let (microseconds, factors) =
            timing::on_host(|| qr::host::perform(&qr::Routine::geqrf(self.shape), &[self.a]))?;
        Ok(vec![self.row("host".into(), microseconds, &factors.arrays[0], &factors.arrays[1])])
    }
}
