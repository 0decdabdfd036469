//! Offers the candidates to the tuner, with data to try them on and a check of their results.

use std::sync::OnceLock;
use std::time::Duration;

use gpu_core::{Backend, Buffer, Capabilities, MatrixUnit, Result, require};
use half::{bf16, f16};
use kernwright_kernels_cuda as cuda;
use kernwright_kernels_hip as hip;
use kernwright_kernels_wgsl as wgsl;
use kernwright_tuning::{Mode, Origin, Space, Subject, Tunable, Tuner};

use super::candidates::all;
use super::{Activations, Candidate, Matmul, Options, Problem, VALUE, candidates, rung};
use crate::{DeviceMatrix, Element, Format, Matrix, host};

/// The M that reproducible runs are planned for.
const NOMINAL_ROWS: usize = 64;
/// The distinct rows that a trial's A repeats. Being prime, it falls out of step with every tile.
const SAMPLE_ROWS: usize = 7;
/// A trial walks up to this many copies of the weights, so that L2 never holds the next.
const MOST_COPIES: usize = 128;

/// A multiplication at one M, as a [`Tuner`] sees it.
#[derive(Clone, Debug)]
pub struct Tuning {
    problem: Problem,
    m: usize,
}

impl Tuning {
    /// The tuning of `m` rows by such `weights`, which serves the values of M near it too.
    pub fn new(m: usize, weights: Format, activations: Activations) -> Self {
        let m = rung(m);
        Self { problem: Problem::new(m..=m, weights).with_activations(activations), m }
    }

    /// The bits of `rows` as `T`, and of their product with `weights`.
    fn sample<T: Element>(&self, rows: &[f32], weights: &Matrix<'_>) -> Result<(Vec<u16>, Vec<u16>)> {
        let rows: Vec<_> = rows.iter().map(|&x| T::nearest(x)).collect();
        let product = host::matmul(&rows, SAMPLE_ROWS, weights, self.problem.activations)?;
        Ok((bytemuck::cast_vec(rows), bytemuck::cast_vec(product)))
    }

    /// Every candidate that multiplication has.
    pub fn space() -> &'static Space {
        static SPACE: OnceLock<Space> = OnceLock::new();
        SPACE.get_or_init(|| {
            let tensor = [
                cuda::MXFP4_FUSED,
                cuda::MXFP4_STAGE,
                cuda::MXFP4_STREAMED,
                [cuda::MXFP4_NATIVE_IMAGE, cuda::MXFP4_TCGEN05],
            ]
            .concat();
            let hopper = [cuda::MXFP4_IMAGE_BF16, cuda::MXFP4_PIPELINED];
            let portable = [
                cuda::MXFP4_QUANTIZE,
                cuda::MXFP4_MULTIPLY,
                wgsl::MXFP4_STAGE,
                wgsl::MXFP4_MULTIPLY,
                wgsl::MXFP4_IMAGE,
                wgsl::MXFP4_COOPERATIVE,
            ];
            let amd = [&hip::SHIM, hip::MXFP4_WIDENED, hip::MXFP4_NATIVE, hip::MXFP4_GATHER];
            let sources = tensor.into_iter().chain(hopper).chain(amd).chain(portable).flatten();
            Space::new("mxfp4", sources, all())
                .with_unproven(&[
                    MatrixUnit::Mfma,
                    MatrixUnit::ScaledMfma,
                    MatrixUnit::Tcgen05,
                    MatrixUnit::BlockScaledMma,
                ])
                .with_shipped(include_str!("tuned.tsv"))
        })
    }
}

/// The candidate that `options` ask for at `m` rows, and why it is that one.
pub(super) fn choose<B: Backend>(
    backend: &B,
    problem: &Problem,
    m: usize,
    options: &Options,
) -> Result<(Candidate, Origin)> {
    let mut tuner = options.tuner.clone().map_or_else(Tuner::shared, Ok)?;
    if options.reproducible && options.candidate.is_none() {
        let listed =
            candidates(problem, NOMINAL_ROWS, &tuner.permitted(Tuning::space(), backend.capabilities()));
        return Ok((listed[0], Origin::Heuristic));
    }
    if problem.weights.scales_bytes() == 0 {
        tuner = tuner.with_mode(Mode::Off);
    }
    let tuning = Tuning::new(m, problem.weights, problem.activations);
    let choice = tuner.choose(backend, &tuning, options.candidate.as_deref())?;
    Ok((all()[choice.candidate], choice.origin))
}

/// The buffers of a trial.
pub struct Data<B: Backend> {
    a: Buffer<B>,
    weights: Vec<DeviceMatrix<B>>,
    c: Buffer<B>,
    /// The rows of C that A's distinct rows give.
    expected: Vec<u16>,
}

impl<B: Backend> Tunable<B> for Tuning {
    type Prepared = Matmul<B>;
    type Data = Data<B>;

    fn subject(&self, caps: &Capabilities) -> Subject<'_> {
        let weights = self.problem.weights;
        let kind = match self.problem.activations {
            Activations::Mxfp4(_) => "w4a4",
            Activations::Bf16 => "w4a16",
            Activations::F16 => "w4a16 f16",
        };
        let place = |candidate: &Candidate| all().iter().position(|known| known == candidate);
        Subject::new(Self::space(), &[self.m, weights.rows(), weights.columns()])
            .with_settings(format!("{kind}, {:?}", weights.layout()).to_lowercase())
            .with_shortlist(candidates(&self.problem, self.m, caps).iter().filter_map(place).collect())
    }

    fn fits(&self, candidate: usize, caps: &Capabilities) -> bool {
        all()[candidate].fits(&self.problem, caps)
    }

    fn prepare(&self, backend: &B, candidate: usize) -> Result<Matmul<B>> {
        Matmul::compile(backend, self.problem.clone(), |_, _| Ok((all()[candidate], Origin::Pin)))
    }

    fn data(&self, backend: &B) -> Result<Data<B>> {
        let format = self.problem.weights;
        let (n, k) = (format.rows(), format.columns());
        self.problem.check(self.m)?;
        require!(n > 0 && k > 0, "there is nothing to tune in weights of {format}");
        let (a, c) = (
            Buffer::new(backend, (self.m * k * VALUE) as u64)?,
            Buffer::new(backend, (self.m * n * VALUE) as u64)?,
        );
        // Small integers times halves add up exactly in any order, so every candidate must give the same bits.
        let mut random = fastrand::Rng::with_seed(0);
        let rows: Vec<_> = (0..SAMPLE_ROWS * k).map(|_| f32::from(random.i8(-4..=4))).collect();
        let mut codes = vec![0; format.codes_bytes()];
        random.fill(&mut codes);
        let scales: Vec<_> = (0..format.scales_bytes()).map(|_| random.u8(126..=128)).collect();
        // The conversion zeroes the padding.
        let weights = host::convert(&Matrix::new(format, codes, scales)?, format.layout())?;
        let (rows, expected) = match self.problem.activations {
            Activations::F16 => self.sample::<f16>(&rows, &weights)?,
            _ => self.sample::<bf16>(&rows, &weights)?,
        };
        a.view().write(&rows.iter().copied().cycle().take(self.m * k).collect::<Vec<_>>())?;
        let copies = (2 * backend.capabilities().l2_bytes as usize)
            .div_ceil(format.codes_bytes())
            .clamp(1, MOST_COPIES);
        let weights = (0..copies).map(|_| DeviceMatrix::upload(backend, &weights)).collect::<Result<_>>()?;
        Ok(Data { a, weights, c, expected })
    }

    fn check(&self, backend: &B, matmul: &Matmul<B>, data: &Data<B>) -> Result<bool> {
        let scratch = Buffer::new(backend, matmul.scratch_bytes())?;
        data.c.clear()?;
        matmul.run(
            &mut backend.stream(),
            self.m,
            data.a.view(),
            data.weights[0].view(),
            data.c.view(),
            scratch.view(),
        )?;
        Ok(data
            .c
            .to_vec::<u16>()?
            .chunks(data.expected.len())
            .all(|rows| *rows == data.expected[..rows.len()]))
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
