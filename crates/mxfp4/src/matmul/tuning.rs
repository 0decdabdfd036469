//! Offers the candidates to the tuner, with data to try them on and a check of their results.

use std::sync::OnceLock;
use std::time::Duration;

use gpu_core::{Backend, Buffer, Capabilities, MatrixUnit, Result, require};
use half::{bf16, f16};
use kernwright_tuning::{Mode, Origin, Space, Subject, Tunable};

use super::candidates::{Candidate, FAMILIES, candidates};
use super::prepared::Matmul;
use super::problem::Problem;
use super::rungs::{first_misfit, tuned_rows};
use crate::kernels::VALUE_BYTES;
use crate::ladder::Rung;
use crate::memory::collect;
use crate::{Activations, DeviceMatrix, Element, Format, Matrix, Options, TensorScale, host, trial};

/// The M that reproducible runs are planned for.
const NOMINAL_ROWS: usize = 64;
/// The distinct rows that a trial's A repeats. Being prime, it falls out of step with every tile.
const SAMPLE_ROWS: usize = 7;

impl<B: Backend> Matmul<B> {
    /// Plans and compiles `problem` for every M in its range.
    pub fn prepare(backend: &B, problem: Problem, options: &Options) -> Result<Self> {
        let mut tuner = options.tuner()?;
        if options.reproducible && options.candidate.is_none() {
            let first = |caps: &Capabilities| {
                let mut listed = candidates(&problem, NOMINAL_ROWS, caps).into_iter();
                listed.find(|listed| FAMILIES.get(listed.0).is_reproducible()).expect("the portable one is")
            };
            let candidate = first(&tuner.permitted_for(Tuning::space(), backend.capabilities(), first));
            let only = Rung { most: usize::MAX, candidate, origin: Origin::Heuristic };
            return Self::compile(backend, &problem, |_| Ok(only));
        }
        if problem.weights.scales_bytes() == 0 {
            tuner = tuner.with_mode(Mode::Off);
        }
        let (pin, guesser) = (options.candidate.as_deref(), tuner.with_mode(Mode::Off));
        let may_guess = pin.is_none() && matches!(tuner.mode(), Mode::Off | Mode::Frozen);
        let caps = tuner.permitted_for(Tuning::space(), backend.capabilities(), |_| ());
        Self::compile(backend, &problem, |m| {
            let rung = Tuning::new(m, problem.weights, problem.activations);
            let end = rung.m.min(*problem.rows.end());
            let (most, choice) =
                match may_guess.then(|| first_misfit(&rung.problem, m..=end, &caps)).flatten() {
                    Some(tread) if tread.contains(&m) => {
                        (*tread.end(), guesser.choose(backend, &rung.at(*tread.end()), None)?)
                    }
                    later => {
                        (later.map_or(rung.m, |tread| tread.start() - 1), tuner.choose(backend, &rung, pin)?)
                    }
                };
            Ok(Rung { most, candidate: Candidate(choice.candidate), origin: choice.origin })
        })
    }
}

/// A multiplication at one M, as a [`Tuner`](kernwright_tuning::Tuner) sees it.
#[derive(Clone, Debug)]
pub struct Tuning {
    problem: Problem,
    m: usize,
}

impl Tuning {
    /// The tuning of `m` rows by such `weights`, which serves the values of M near it too.
    pub fn new(m: usize, weights: Format, activations: Activations) -> Self {
        let m = tuned_rows(m);
        // A given scale costs the same, but would spoil the trial's exact sums.
        let activations =
            activations.given_scale().map_or(activations, |_| Activations::Nvfp4(TensorScale::MEASURED));
        Self { problem: Problem::new(m..=m, weights).with_activations(activations), m }
    }

    /// The same at exactly `m` rows.
    fn at(&self, m: usize) -> Self {
        Self { problem: Problem { rows: m..=m, ..self.problem }, m }
    }

    /// The bits of `rows` as `T`, and of their product with `weights`.
    fn sample<T: Element>(&self, rows: &[f32], weights: &Matrix<'_>) -> Result<(Vec<u16>, Vec<u16>)> {
        let rows = collect(rows.len(), rows.iter().map(|&x| T::nearest(x)))?;
        let product = host::matmul(&rows, SAMPLE_ROWS, weights, self.problem.activations)?;
        Ok((bytemuck::cast_vec(rows), bytemuck::cast_vec(product)))
    }

    /// Every candidate that multiplication has.
    pub fn space() -> &'static Space {
        const UNPROVEN: &[MatrixUnit] = &[
            MatrixUnit::Mfma,
            MatrixUnit::ScaledMfma,
            MatrixUnit::ScaledMfmaFp8,
            MatrixUnit::Tcgen05,
            MatrixUnit::Tcgen05Nvfp4,
            MatrixUnit::Tcgen05Bf16,
            MatrixUnit::BlockScaledMma,
            MatrixUnit::BlockScaledMmaNvfp4,
        ];
        static SPACE: OnceLock<Space> = OnceLock::new();
        SPACE.get_or_init(|| {
            FAMILIES
                .space("mxfp4", &kernwright_kernels_hip::SHIM)
                .with_unproven(UNPROVEN)
                .with_planner(env!("SOURCE_HASH"))
                .with_shipped(include_str!("tuned.tsv"))
        })
    }
}

/// The buffers of a trial.
pub struct Data<B: Backend> {
    a: Buffer<B>,
    /// Enough copies to keep them cold.
    weights: Vec<DeviceMatrix<B>>,
    c: Buffer<B>,
    /// The rows of C that A's distinct rows give.
    expected: Vec<u16>,
}

impl<B: Backend> Tunable<B> for Tuning {
    type Prepared = Matmul<B>;
    type Data = Data<B>;

    fn subject(&self, caps: &Capabilities) -> Subject<'_> {
        let Problem { weights, activations, .. } = self.problem;
        Subject::new(Self::space(), &[self.m, weights.rows(), weights.columns()])
            .with_settings(
                format!("{}, {:?}{}", activations.setting(), weights.layout(), weights.encoding().setting())
                    .to_lowercase(),
            )
            .with_shortlist(
                candidates(&self.problem, self.m, caps).iter().map(|candidate| candidate.0).collect(),
            )
    }

    fn fits(&self, candidate: usize, caps: &Capabilities) -> bool {
        FAMILIES.get(candidate).fits(&self.problem.at(self.m, caps), caps)
    }

    fn prepare(&self, backend: &B, candidate: usize) -> Result<Matmul<B>> {
        let only = Rung { most: self.m, candidate: Candidate(candidate), origin: Origin::Pin };
        Matmul::compile(backend, &self.problem, |_| Ok(only))
    }

    fn data(&self, backend: &B) -> Result<Data<B>> {
        let format = self.problem.weights;
        let (m, n, k) = (self.m, format.rows(), format.columns());
        self.problem.check(m)?;
        require!(n > 0 && k > 0, "there is nothing to tune in weights of {format}");
        let a = Buffer::new(backend, (m * k * VALUE_BYTES) as u64)?;
        let c = Buffer::new(backend, (m * n * VALUE_BYTES) as u64)?;
        // Small integers times halves add up exactly in any order, so every candidate must give the same bits.
        let mut random = fastrand::Rng::with_seed(0);
        let rows = collect(SAMPLE_ROWS * k, std::iter::repeat_with(|| f32::from(random.i8(-4..=4))))?;
        let weights = trial::weights(format, 0, &mut random)?;
        let (rows, expected) = match self.problem.activations {
            Activations::F16 => self.sample::<f16>(&rows, &weights)?,
            _ => self.sample::<bf16>(&rows, &weights)?,
        };
        a.view().write(&collect(m * k, rows.iter().copied().cycle())?)?;
        let copies = trial::cold_copies(format.codes_bytes(), backend.capabilities());
        let weights = (0..copies).map(|_| DeviceMatrix::upload(backend, &weights)).collect::<Result<_>>()?;
        Ok(Data { a, weights, c, expected })
    }

    fn check(&self, backend: &B, matmul: &Matmul<B>, data: &Data<B>) -> Result<bool> {
        let Data { a, weights, c, expected } = data;
        let scratch = Buffer::new(backend, matmul.scratch_bytes())?;
        c.clear()?;
        matmul.run(&mut backend.stream(), self.m, a.view(), weights[0].view(), c.view(), scratch.view())?;
        Ok(c.to_vec::<u16>()?.chunks(expected.len()).all(|rows| *rows == expected[..rows.len()]))
    }

    fn time(&self, backend: &B, matmul: &Matmul<B>, data: &Data<B>) -> Result<Duration> {
        let scratch = Buffer::new(backend, matmul.scratch_bytes())?;
        let times = backend.time_replays(1, &mut |stream| {
            let run = |weights: &DeviceMatrix<B>| {
                matmul.run(stream, self.m, data.a.view(), weights.view(), data.c.view(), scratch.view())
            };
            data.weights.iter().try_for_each(run)
        })?;
        Ok(times[0] / data.weights.len() as u32)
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
}
