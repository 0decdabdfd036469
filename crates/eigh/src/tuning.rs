//! Offers the sizes of leaf to the tuner, with data to try them on and a check of their results.
//!
//! Smaller leaves share warps and take fewer sweeps, but need another level of merges.

use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::time::Duration;

use gpu_core::{Backend, Buffer, Capabilities, ElementType, Result, require};
use kernwright_dense::{Operation, Shape, trial};
use kernwright_tuning::{Mode, Origin, Space, Subject, Tunable, Tuner};

use crate::steps::{KERNELS, MOST_LEAF};
use crate::{Eigh, Prepared};

/// The most rows of a leaf, for each candidate.
const LEAVES: [usize; 3] = [MOST_LEAF, MOST_LEAF / 2, MOST_LEAF / 4];
/// The orders at which two leaves in one warp, and their merge, take less time than one leaf.
const HALVED_ORDERS: RangeInclusive<usize> = 25..=MOST_LEAF;
/// The distinct matrices that a trial's batch repeats, which are the ones that are checked.
const SAMPLES: usize = 3;

/// How an [`Eigh`] is prepared.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Runs the candidate with this name. Names may change between releases.
    pub candidate: Option<String>,
    /// The tuner to ask, if not [`Tuner::shared`].
    pub tuner: Option<Tuner>,
}

impl Options {
    /// Sets [`tuner`](Self::tuner).
    #[must_use]
    pub fn with_tuner(self, tuner: Tuner) -> Self {
        Self { tuner: Some(tuner), ..self }
    }

    /// Sets [`candidate`](Self::candidate).
    #[must_use]
    pub fn with_candidate(self, name: impl ToString) -> Self {
        Self { candidate: Some(name.to_string()), ..self }
    }
}

/// An eigenproblem as a [`Tuner`] sees it. Only one in f32, with its vectors, is tuned.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    shape: Shape,
    is_tuned: bool,
}

impl Tuning {
    /// The tuning of `eigh`, and of those like it.
    pub fn new(eigh: &Eigh) -> Self {
        let (shape, outputs) = (eigh.inputs()[0].shape, eigh.outputs());
        Self {
            shape,
            is_tuned: outputs.len() == 2 && outputs[0].element == ElementType::F32 && !shape.is_empty(),
        }
    }

    /// Every candidate that the eigensolver has.
    pub fn space() -> &'static Space {
        static SPACE: LazyLock<Space> = LazyLock::new(|| {
            let texts = KERNELS.iter().flat_map(|kernel| kernel.texts());
            Space::new("eigh", texts, LEAVES.map(|rows| format!("leaves-{rows}")))
        });
        &SPACE
    }

    fn best_guess(&self) -> usize {
        usize::from(HALVED_ORDERS.contains(&self.shape.rows))
    }

    pub(crate) fn usual_leaf(&self) -> usize {
        LEAVES[self.best_guess()]
    }

    /// The most rows of a leaf that `options` ask for, with that candidate's name and why it is that one.
    pub(crate) fn choose<B: Backend>(
        &self,
        backend: &B,
        options: &Options,
    ) -> Result<(usize, (String, Origin))> {
        let tuner = options.tuner.clone().map_or_else(Tuner::shared, Ok)?;
        let tuner = if self.is_tuned { tuner } else { tuner.with_mode(Mode::Off) };
        let choice = tuner.choose(backend, self, options.candidate.as_deref())?;
        Ok((LEAVES[choice.candidate], (Self::space().candidates()[choice.candidate].clone(), choice.origin)))
    }
}

/// The buffers of a trial.
pub struct Data<B: Backend> {
    samples: Vec<f32>,
    a: Buffer<B>,
    values: Buffer<B>,
    vectors: Buffer<B>,
}

impl<B: Backend> Tunable<B> for Tuning {
    type Prepared = Prepared<B>;
    type Data = Data<B>;

    fn subject(&self, _: &Capabilities) -> Subject<'_> {
        let mut shortlist: Vec<_> = (0..LEAVES.len()).collect();
        shortlist.swap(0, self.best_guess());
        Subject::new(Self::space(), &[self.shape.batch, self.shape.rows]).with_shortlist(shortlist)
    }

    fn prepare(&self, backend: &B, candidate: usize) -> Result<Prepared<B>> {
        let options = Options::default().with_tuner(Tuner::new(Mode::Off, None));
        Prepared::new(
            backend,
            Eigh::new(self.shape),
            &options.with_candidate(&Self::space().candidates()[candidate]),
        )
    }

    fn data(&self, backend: &B) -> Result<Data<B>> {
        let (eigh, mut random) = (Eigh::new(self.shape), fastrand::Rng::with_seed(0));
        eigh.check()?;
        require!(self.is_tuned, "only matrices of f32 that have entries are tuned, with their vectors");
        let (a, outputs) = (Buffer::new(backend, eigh.inputs()[0].bytes())?, eigh.outputs());
        let (values, vectors) =
            (Buffer::new(backend, outputs[0].bytes())?, Buffer::new(backend, outputs[1].bytes())?);
        let count = Shape { batch: SAMPLES.min(self.shape.batch), ..self.shape }.len();
        let samples: Vec<_> = (0..count).map(|_| random.f32() - 0.5).collect();
        trial::fill(&a, &samples)?;
        Ok(Data { samples, a, values, vectors })
    }

    fn check(&self, backend: &B, prepared: &Prepared<B>, data: &Data<B>) -> Result<bool> {
        data.values.clear()?;
        data.vectors.clear()?;
        self.time(backend, prepared, data)?;
        let n = self.shape.rows;
        let (mut values, mut vectors) = (vec![0.0; data.samples.len() / n], vec![0.0; data.samples.len()]);
        data.values.view().read(&mut values)?;
        data.vectors.view().read(&mut vectors)?;
        let mut matrices = data.samples.chunks(n * n).zip(values.chunks(n)).zip(vectors.chunks(n * n));
        Ok(matrices.all(|((a, values), q)| is_decomposition(a, values, q)))
    }

    fn time(&self, backend: &B, prepared: &Prepared<B>, data: &Data<B>) -> Result<Duration> {
        let scratch = Buffer::new(backend, prepared.scratch_bytes())?;
        let mut run = |stream: &mut B::Stream<'_>| {
            prepared.run(stream, &[data.a.view()], &[data.values.view(), data.vectors.view()], scratch.view())
        };
        trial::time(backend, &mut run)
    }
}

/// Whether A Q x is Q L x, and Q x as long as x, for a random x. That costs a few passes over each matrix.
fn is_decomposition(a: &[f32], values: &[f32], q: &[f32]) -> bool {
    let (n, mut random) = (values.len(), fastrand::Rng::with_seed(1));
    let times = |entry: &dyn Fn(usize, usize) -> f32, x: &[f64]| -> Vec<f64> {
        (0..n).map(|i| (0..n).map(|j| f64::from(entry(i, j)) * x[j]).sum()).collect()
    };
    let length = |x: &[f64]| x.iter().map(|entry| entry * entry).sum::<f64>().sqrt();
    let x: Vec<_> = (0..n).map(|_| if random.bool() { 1.0 } else { -1.0 }).collect();
    let q_x = times(&|i, j| q[i * n + j], &x);
    let (left, right) =
        (times(&|i, j| a[i.max(j) * n + i.min(j)], &q_x), times(&|i, j| q[i * n + j] * values[j], &x));
    let error: Vec<_> = left.iter().zip(right).map(|(left, right)| left - right).collect();
    let allowed = trial::error_bound(n) * length(&x);
    let norm = f64::from(values[0].abs().max(values[n - 1].abs()));
    (length(&q_x) - length(&x)).abs() <= allowed && length(&error) <= allowed * norm
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trial_check_rejects_one_wrong_entry() {
        let mut random = fastrand::Rng::with_seed(2);
        let a: Vec<_> = (0..20 * 20).map(|_| random.f32() - 0.5).collect();
        let right = kernwright_dense::host::perform(&Eigh::new([1, 20, 20]), &[&a]).unwrap().arrays;
        assert!(is_decomposition(&a, &right[0], &right[1]));
        for (array, at, value) in [(0, 3, 0.0), (1, 39, 0.0), (1, 0, f32::NAN)] {
            let mut wrong = right.clone();
            wrong[array][at] = value;
            assert!(!is_decomposition(&a, &wrong[0], &wrong[1]), "entry {at} of output {array}");
        }
    }
}
