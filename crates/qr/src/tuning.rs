//! Offers the candidates to the tuner, with data to try them on and a check of their results.

use std::sync::OnceLock;
use std::time::Duration;

use gpu_core::{Backend, Buffer, Capabilities, ElementType, Error, MatrixUnit, Result, require};
use kernwright_dense::trial;
use kernwright_tuning::{Mode, Origin, Space, Subject, Tunable, Tuner};

use crate::families::FAMILIES;
use crate::{Accuracy, Array, Candidate, Geqrf, Options, Problem, Shape, Strides, candidates};

/// The distinct matrices that a trial's batch repeats, and the matrices of it that are checked.
const SAMPLES: usize = 7;
/// The error that [`Accuracy::Fast`] allows a column, over that of [`Accuracy::Full`].
const FAST_SLACK: f64 = 100.0;

impl<B: Backend> Geqrf<B> {
    /// Plans and compiles `problem`, for its batch size and every smaller one.
    pub fn prepare(backend: &B, problem: Problem, options: &Options) -> Result<Self> {
        problem.check()?;
        let (candidate, origin) = choose(backend, &problem, options)?;
        Self::compile(backend, problem, candidate, origin)
    }
}

/// A factorisation as a [`Tuner`] sees it.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Contiguous and out of place, with the caller's choice of rows or columns as the fast axis.
    problem: Problem,
    accuracy: Accuracy,
}

impl Tuning {
    /// The tuning of `problem`, and of those like it.
    pub fn new(problem: &Problem, accuracy: Accuracy) -> Self {
        let shape = problem.shape;
        let like = |strides: Strides| {
            if by_rows(strides) { Strides::row_major(shape) } else { Strides::column_major(shape) }
        };
        Self {
            problem: Problem::new(shape)
                .with_element(problem.element)
                .with_input(like(problem.input))
                .with_output(like(problem.h_strides())),
            accuracy: problem.attainable(accuracy),
        }
    }

    /// Every candidate that QR has.
    pub fn space() -> &'static Space {
        static SPACE: OnceLock<Space> = OnceLock::new();
        SPACE.get_or_init(|| {
            FAMILIES
                .space("qr", &kernwright_kernels_hip::SHIM)
                .with_unproven(&[MatrixUnit::Mfma, MatrixUnit::Tcgen05])
                .with_planner(env!("SOURCE_HASH"))
                .with_shipped(include_str!("tuned.tsv"))
        })
    }
}

/// The batch that reproducible runs are planned for. Short matrices tend to come in larger ones.
pub(crate) fn nominal_batch(rows: usize) -> usize {
    const SHORT_ROWS: usize = 256;
    if rows <= SHORT_ROWS { 192 } else { 32 }
}

fn by_rows(strides: Strides) -> bool {
    strides.column < strides.row
}

/// Checks that a pinned candidate exists, even for work that has no use for it.
pub(crate) fn expect_known(options: &Options) -> Result<()> {
    let unknown = options.candidate.as_ref().filter(|name| Tuning::space().find(name).is_none());
    unknown.map_or(Ok(()), |name| Err(Error::InvalidArgument(format!("qr has no candidate `{name}`"))))
}

/// The candidate that `options` ask for, and why it is that one.
pub(crate) fn choose<B: Backend>(
    backend: &B,
    problem: &Problem,
    options: &Options,
) -> Result<(Candidate, Origin)> {
    let mut tuner = options.tuner.clone().map_or_else(Tuner::shared, Ok)?;
    if options.reproducible || problem.shape.is_empty() || problem.element != ElementType::F32 {
        tuner = tuner.with_mode(Mode::Off);
    }
    let problem =
        if options.reproducible { problem.with_batch(nominal_batch(problem.shape.rows)) } else { *problem };
    let choice =
        tuner.choose(backend, &Tuning::new(&problem, options.accuracy), options.candidate.as_deref())?;
    Ok((Candidate(choice.candidate), choice.origin))
}

/// The buffers of a trial.
pub struct Data<B: Backend> {
    /// The distinct matrices, each in A's layout.
    samples: Vec<f32>,
    a: Buffer<B>,
    h: Buffer<B>,
    tau: Buffer<B>,
}

impl<B: Backend> Tunable<B> for Tuning {
    type Prepared = Geqrf<B>;
    type Data = Data<B>;

    fn subject(&self, caps: &Capabilities) -> Subject<'_> {
        let Shape { batch, rows, columns } = self.problem.shape;
        let shortlist = candidates(&self.problem, self.accuracy, caps);
        // The layout does not change which candidate wins, nor does an accuracy that brings no other.
        let is_full = shortlist.iter().all(|candidate| candidate.fits(&self.problem, Accuracy::Full, caps));
        Subject::new(Self::space(), &[batch, rows, columns])
            .with_settings(if is_full { Accuracy::Full } else { self.accuracy }.to_string())
            .with_shortlist(shortlist.iter().map(|candidate| candidate.0).collect())
    }

    fn fits(&self, candidate: usize, caps: &Capabilities) -> bool {
        Candidate(candidate).fits(&self.problem, self.accuracy, caps)
    }

    fn prepare(&self, backend: &B, candidate: usize) -> Result<Geqrf<B>> {
        Geqrf::compile(backend, self.problem, Candidate(candidate), Origin::Pin)
    }

    fn data(&self, backend: &B) -> Result<Data<B>> {
        let shape = self.problem.shape;
        self.problem.check()?;
        require!(self.problem.element == ElementType::F32, "only f32 is tuned");
        require!(!shape.is_empty(), "there is nothing to tune in {shape} matrices");
        let buffer = |array: Array| Buffer::new(backend, array.bytes());
        let (a, h, tau) = (buffer(self.problem.a())?, buffer(self.problem.h())?, buffer(self.problem.tau())?);
        let mut random = fastrand::Rng::with_seed(0);
        let count = SAMPLES.min(shape.batch) * shape.rows * shape.columns;
        let samples: Vec<_> = (0..count).map(|_| random.f32() - 0.5).collect();
        trial::fill(&a, &samples)?;
        Ok(Data { samples, a, h, tau })
    }

    fn check(&self, backend: &B, qr: &Geqrf<B>, data: &Data<B>) -> Result<bool> {
        data.h.clear()?;
        data.tau.clear()?;
        self.time(backend, qr, data)?;
        let shape = self.problem.shape;
        let (mut h, mut tau) = (vec![0.0; shape.rows * shape.columns], vec![0.0; shape.reflectors()]);
        let samples = SAMPLES.min(shape.batch);
        for matrix in (0..samples).map(|sample| sample * (shape.batch - 1) / (samples - 1).max(1)) {
            for (buffer, values) in [(&data.h, &mut h), (&data.tau, &mut tau)] {
                buffer
                    .view()
                    .slice((matrix * values.len() * size_of::<f32>()) as u64..buffer.bytes())?
                    .read(values)?;
            }
            if !self.is_factorisation(&data.samples[matrix % samples * h.len()..], &h, &tau) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn time(&self, backend: &B, qr: &Geqrf<B>, data: &Data<B>) -> Result<Duration> {
        let scratch = Buffer::new(backend, qr.scratch_bytes())?;
        let mut run = |stream: &mut B::Stream<'_>| {
            qr.run(stream, data.a.view(), data.h.view(), data.tau.view(), scratch.view())
        };
        trial::time(backend, &mut run)
    }
}

impl Tuning {
    /// Whether Q^T (A x) is R x, and as long as A x, for a random x. That costs one pass over each matrix.
    fn is_factorisation(&self, a: &[f32], h: &[f32], tau: &[f32]) -> bool {
        let Shape { rows, columns, .. } = self.problem.shape;
        let a = |row, column| f64::from(a[self.problem.input.index(0, row, column)]);
        let h = |row, column| f64::from(h[self.problem.h_strides().index(0, row, column)]);
        let mut random = fastrand::Rng::with_seed(1);
        let x: Vec<_> = (0..columns).map(|_| if random.bool() { 1.0 } else { -1.0 }).collect();
        let length = |y: &[f64]| y.iter().map(|value| value * value).sum::<f64>().sqrt();
        let mut y: Vec<f64> = (0..rows).map(|i| (0..columns).map(|j| a(i, j) * x[j]).sum()).collect();
        let before = length(&y);
        for (j, &tau) in tau.iter().enumerate() {
            let v = |i| if i == j { 1.0 } else { h(i, j) };
            let weight = f64::from(tau) * (j..rows).map(|i| v(i) * y[i]).sum::<f64>();
            (j..rows).for_each(|i| y[i] -= weight * v(i));
        }
        let drift = (length(&y) - before).abs();
        (0..columns).for_each(|j| (0..rows.min(j + 1)).for_each(|i| y[i] -= h(i, j) * x[j]));
        // The entries are below 1/2, which bounds A's Frobenius norm.
        let most_norm = 0.5 * ((rows * columns) as f64).sqrt();
        let slack = if self.accuracy == Accuracy::Fast { FAST_SLACK } else { 1.0 };
        let allowed = slack * trial::error_bound(rows) * most_norm;
        drift <= allowed && length(&y) <= allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_table_names_only_candidates_that_exist() {
        let space = Tuning::space();
        assert!(space.shipped_names().count() > 0);
        assert_eq!(space.shipped_names().find(|name| space.find(name).is_none()), None);
    }

    #[test]
    fn what_was_tuned_serves_any_layout_and_fast_where_that_is_the_same_work() {
        fn key(problem: Problem, accuracy: Accuracy, caps: &Capabilities) -> kernwright_tuning::Key {
            let tuning = Tuning::new(&problem, accuracy);
            kernwright_tuning::Key::new(&Tunable::<kernwright_cuda::Cuda>::subject(&tuning, caps), caps)
        }
        let (problem, [h100, mi355x]) =
            (Problem::new([8, 512, 512]), [gpu_core::profiles::h100(), gpu_core::profiles::mi355x()]);
        let tuned = key(problem, Accuracy::Full, &h100);
        assert_eq!(key(problem.in_place(), Accuracy::Full, &h100), tuned);
        assert_eq!(key(problem, Accuracy::Fast, &h100), tuned);
        assert_ne!(key(problem, Accuracy::Fast, &mi355x), key(problem, Accuracy::Full, &mi355x));
    }

    #[test]
    fn the_trial_check_rejects_one_wrong_entry() {
        let shape = Shape::new(1, 50, 40);
        let mut random = fastrand::Rng::with_seed(2);
        let a: Vec<_> = (0..shape.len()).map(|_| random.f32() - 0.5).collect();
        let (right, tuning) = (
            crate::host::perform(&crate::Routine::geqrf(shape), &[&a]).unwrap().arrays,
            Tuning::new(&Problem::new(shape).in_place(), Accuracy::Full),
        );
        assert!(tuning.is_factorisation(&a, &right[0], &right[1]));
        for (at, value) in [(39, 0.0), (49 * 40 + 39, 0.0), (0, f32::NAN)] {
            let mut h = right[0].clone();
            h[at] = value;
            assert!(!tuning.is_factorisation(&a, &h, &right[1]), "entry {at}");
        }
    }
}
