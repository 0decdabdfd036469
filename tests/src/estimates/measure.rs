//! Times the candidates that could be fastest, on real layers' shapes and on drawn ones, with cold weights.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use gpu_core::{Backend, Buffer, Result};
use kernwright_conformance::random::normal_bf16;
use kernwright_mxfp4::{self as mxfp4, Activations, Matmul, MatrixView, Options, Problem, Rates, Tuning};
use kernwright_tuning::{Mode, Tuner};
use rayon::prelude::*;

use super::measurements::{Measurements, Shape, problem};
use crate::inventory::RANKING;

/// N and K of layers of Llama, Qwen and gpt-oss.
const LAYERS: [[usize; 2]; 8] = [
    [6144, 4096],
    [28672, 4096],
    [4096, 14336],
    [10240, 8192],
    [1280, 8192],
    [3584, 18944],
    [5120, 8192],
    [5760, 2880],
];
const LAYER_ROWS: [usize; 6] = [1, 16, 64, 128, 512, 2048];
const DRAWN_SHAPES: usize = 108;
/// Of each kernel, so many are timed that the estimate ranks first, and so many of the next drawn at random.
const BEST: usize = 10;
const DRAWN: usize = 3;
/// A candidate is left out if its estimate is so many times the least.
const HOPELESS: f64 = 1.8;
/// All copies of the weights lie in this much, and A and C in as much each.
const POOL_BYTES: usize = 1 << 29;
const REPLAYS: usize = 2;

/// Measures on `backend` until every shape is done or `budget` is spent. `seed` draws the shapes.
pub fn measure<B: Backend>(backend: &B, seed: u64, budget: Duration) -> Result<Measurements> {
    let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(seed));
    let (pools, mut problems) = (Pools::new(backend, &mut random)?, problems(&mut random)?);
    random.shuffle(&mut problems);
    let mut shapes = Vec::new();
    // A batch has enough new kernels to keep every core compiling.
    for batch in problems.chunks(12).take_while(|_| start.elapsed() < budget) {
        let places: Vec<_> =
            batch.iter().map(|problem| worth_timing(backend, problem, &mut random)).collect();
        let prepare = |problem: &Problem, place: usize| {
            let options = Options::default().with_tuner(Tuner::new(Mode::Off, None));
            Matmul::prepare(
                backend,
                problem.clone(),
                &options.with_candidate(&Tuning::space().candidates()[place]),
            )
        };
        let mut seen = HashSet::new();
        let pairs = batch
            .iter()
            .zip(&places)
            .flat_map(|(problem, places)| places.iter().map(move |&place| (problem, place)));
        let first_uses: Vec<_> =
            pairs.filter(|&(problem, place)| seen.insert((place, problem.activations))).collect();
        first_uses
            .into_par_iter()
            .with_max_len(1)
            .try_for_each(|(problem, place)| prepare(problem, place).map(drop))?;
        for (problem, places) in batch.iter().zip(places) {
            let prepared = places
                .par_iter()
                .with_max_len(1)
                .map(|&place| prepare(problem, place))
                .collect::<Result<Vec<_>>>()?;
            // A card slows as it warms, so each time is the mean of a pass forwards and a pass back.
            let mut times = vec![0.0; prepared.len()];
            for at in (0..prepared.len()).chain((0..prepared.len()).rev()) {
                times[at] += pools.microseconds(backend, &prepared[at])? / 2.0;
            }
            shapes.push(Shape { problem: problem.clone(), times: places.into_iter().zip(times).collect() });
        }
        eprintln!("{} of {} shapes after {:.0?}", shapes.len(), problems.len(), start.elapsed());
    }
    shapes.sort_by_key(|shape| (shape.problem.weights.rows(), shape.problem.weights.columns(), shape.m()));
    Ok(Measurements { caps: backend.capabilities().clone(), shapes })
}

fn problems(random: &mut fastrand::Rng) -> Result<Vec<Problem>> {
    let layers = LAYERS.iter().flat_map(|&[n, k]| LAYER_ROWS.map(|m| [m, n, k]));
    let real =
        layers.flat_map(|shape| [Activations::Bf16, Activations::Fp8].map(|kind| problem(shape, kind)));
    let ranking = RANKING.map(|shape| problem(shape, Activations::default()));
    let drawn = (0..DRAWN_SHAPES).map(|index| {
        let mut between = |least: f64, most: f64, step: usize| {
            (least * (most / least).powf(random.f64()) / step as f64).round() as usize * step
        };
        let shape = [between(1.0, 3000.0, 1), between(1024.0, 32768.0, 64), between(512.0, 16384.0, 32)];
        problem(
            shape,
            match index % 6 {
                0 => Activations::default(),
                1 | 2 => Activations::Fp8,
                _ => Activations::Bf16,
            },
        )
    });
    real.chain(ranking).chain(drawn).collect()
}

/// Places in the tuner's space.
fn worth_timing<B: Backend>(backend: &B, problem: &Problem, random: &mut fastrand::Rng) -> Vec<usize> {
    let caps = Tuner::new(Mode::Off, None).permitted(Tuning::space(), backend.capabilities());
    let (names, rates, m) = (Tuning::space().candidates(), Rates::of(&caps), *problem.rows.end());
    let estimated = |place| Some((mxfp4::estimate(problem, m, &caps, place, rates)?, place));
    let mut ranked: Vec<_> = (0..names.len()).filter_map(estimated).collect();
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    let least = ranked.first().map_or(0.0, |best| best.0);
    ranked.retain(|&(time, _)| time <= HOPELESS * least);
    let kernel = |&(_, place): &(f64, usize)| names[place].split('-').next();
    ranked.sort_by_key(kernel);
    let some_of = |same: &[(f64, usize)]| {
        let (best, rest) = same.split_at(BEST.min(same.len()));
        let drawn = random.choose_multiple(rest.iter().take(4 * BEST), DRAWN);
        best.iter().chain(drawn).map(|&(_, place)| place).collect::<Vec<_>>()
    };
    ranked.chunk_by(|a, b| kernel(a) == kernel(b)).flat_map(some_of).collect()
}

/// Random operands for every shape. The results are not looked at, so padding need not be zero.
struct Pools<B: Backend> {
    a: Buffer<B>,
    codes: Buffer<B>,
    scales: Buffer<B>,
    c: Buffer<B>,
    scratch: Buffer<B>,
}

impl<B: Backend> Pools<B> {
    fn new(backend: &B, random: &mut fastrand::Rng) -> Result<Self> {
        const PATTERN_BYTES: usize = 1 << 22;
        let filled = |pattern: &[u8]| {
            let pool = Buffer::new(backend, POOL_BYTES as u64)?;
            for start in (0..pool.bytes()).step_by(PATTERN_BYTES) {
                pool.view().slice(start..pool.bytes())?.write(pattern)?;
            }
            Result::<_>::Ok(pool)
        };
        let codes: Vec<_> = (0..PATTERN_BYTES).map(|_| random.u8(..)).collect();
        let scales: Vec<_> = (0..PATTERN_BYTES).map(|_| random.u8(118..=122)).collect();
        Ok(Self {
            a: filled(bytemuck::cast_slice(&normal_bf16(PATTERN_BYTES / 2, 0)))?,
            codes: filled(&codes)?,
            scales: filled(&scales)?,
            c: Buffer::new(backend, POOL_BYTES as u64)?,
            scratch: Buffer::new(backend, POOL_BYTES as u64)?,
        })
    }

    fn microseconds(&self, backend: &B, matmul: &Matmul<B>) -> Result<f64> {
        let (m, weights) = (*matmul.problem().rows.end(), matmul.problem().weights);
        let copies = mxfp4::cold_copies(weights.codes_bytes(), backend.capabilities()).max(3);
        let times = backend.time_replays(REPLAYS, &mut |stream| {
            (0..copies).try_for_each(|copy| {
                let start = |bytes: usize| (copy % (POOL_BYTES / bytes) * bytes) as u64;
                let codes = self.codes.view().slice(start(weights.codes_bytes())..self.codes.bytes())?;
                let scales = self.scales.view().slice(start(weights.scales_bytes())..self.scales.bytes())?;
                matmul.run(
                    stream,
                    m,
                    self.a.view(),
                    MatrixView::new(codes, scales),
                    self.c.view(),
                    self.scratch.view(),
                )
            })
        })?;
        Ok(times.iter().min().map_or(f64::NAN, Duration::as_secs_f64) * 1e6 / copies as f64)
    }
}
