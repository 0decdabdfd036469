//! AMD's tiers: one launch multiplies on the matrix cores, from weights in any layout as they are.

use std::fmt;

use gpu_core::{ArtifactFormat, Capabilities, Kernel, MatrixUnit, Plan, Result, pieces};
use kernwright_kernels_hip::{MXFP4_GATHER, MXFP4_NATIVE, MXFP4_WIDENED};

use super::{Problem, Slots, VALUE};
use crate::kernels::{items, launch_flat, typed};

// These mirror kernels-hip/src/mxfp4/multiply.hip.
const WAVE: usize = 64;
const SIDE: usize = 16;
const STEP_BLOCKS: usize = 4;
const F32: usize = size_of::<f32>();

/// A wave's tiles along M and N, and a block's waves along N and K.
const BLOCKS: &[[usize; 4]] = &[
    [1, 1, 1, 2],
    [1, 1, 1, 4],
    [1, 1, 1, 8],
    [1, 2, 1, 4],
    [1, 2, 1, 8],
    [1, 4, 1, 4],
    [2, 2, 1, 4],
    [2, 4, 1, 4],
    [4, 4, 1, 4],
    [4, 4, 4, 1],
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    /// The scaled MFMA, with A quantised in the same kernel.
    Native,
    /// The same, with A quantised by a launch before.
    Staged,
    /// The bf16 MFMA. If A is to be quantised, a launch before does that.
    Widened,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Mfma {
    kind: Kind,
    m_tiles: usize,
    n_tiles: usize,
    n_waves: usize,
    k_waves: usize,
    /// The blocks that share K. More than one take another launch to add their parts.
    splits: usize,
}

impl fmt::Display for Mfma {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { m_tiles, n_tiles, n_waves, k_waves, splits, .. } = self;
        write!(f, "{}-m{}-n{}x{n_waves}-k{k_waves}x{splits}", self.name(), SIDE * m_tiles, SIDE * n_tiles)
    }
}

impl Mfma {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        [Kind::Native, Kind::Staged, Kind::Widened].into_iter().flat_map(|kind| {
            BLOCKS.iter().flat_map(move |&[m_tiles, n_tiles, n_waves, k_waves]| {
                [1, 2, 4, 7, 14].map(|splits| Self { kind, m_tiles, n_tiles, n_waves, k_waves, splits })
            })
        })
    }

    pub(super) fn name(self) -> &'static str {
        match self.kind {
            Kind::Native => "fp4",
            Kind::Staged => "fp4staged",
            Kind::Widened => "mfma",
        }
    }

    fn is_staged(self, problem: &Problem) -> bool {
        self.kind != Kind::Native && problem.activations.rule().is_some()
    }

    pub(super) fn fits(self, problem: &Problem, caps: &Capabilities) -> bool {
        let has_cores = match self.kind {
            Kind::Widened => caps.has(MatrixUnit::Mfma),
            _ => caps.has(MatrixUnit::ScaledMfma) && problem.activations.rule().is_some(),
        };
        let steps = problem.weights.blocks().div_ceil(STEP_BLOCKS);
        // Two steps of four tiles of A in both parts of f16 would not fit the registers.
        has_cores
            && steps > (self.splits - 1) * self.k_waves
            && self.m_tiles * problem.activations.parts() <= 4
            && self.grid(problem, 1)[0] <= caps.limits.grid[0] as usize
    }

    fn grid(self, problem: &Problem, m: usize) -> [usize; 3] {
        let columns = SIDE * self.n_tiles * self.n_waves;
        [problem.weights.rows().div_ceil(columns), m.div_ceil(SIDE * self.m_tiles), self.splits]
    }

    pub(super) fn fills(self, problem: &Problem, m: usize, caps: &Capabilities) -> bool {
        self.grid(problem, m).into_iter().fold(1, usize::saturating_mul) >= caps.multiprocessors as usize
    }

    fn kernel(self, problem: &Problem) -> Result<Kernel> {
        let (entry, source) = match self.kind {
            Kind::Widened => ("mxfp4_widened", MXFP4_WIDENED),
            _ => ("mxfp4_native", MXFP4_NATIVE),
        };
        let kernel = Kernel::from_text(ArtifactFormat::HipSource, entry, source)
            .with("LAYOUT", problem.weights.layout().code() as i32)
            .with("STAGED", self.is_staged(problem).into())
            .with("M_TILES", self.m_tiles as i32)
            .with("N_TILES", self.n_tiles as i32)
            .with("N_WAVES", self.n_waves as i32)
            .with("K_WAVES", self.k_waves as i32);
        typed(kernel, problem.activations.element())
    }

    pub(super) fn plan(
        self,
        plan: &mut Plan,
        slots: &Slots,
        problem: &Problem,
        m: usize,
        caps: &Capabilities,
    ) -> Result<()> {
        let (weights, activations) = (problem.weights, problem.activations);
        let (n, waves) = (weights.rows(), self.n_waves * self.k_waves);
        let sums = if self.k_waves > 1 { waves * self.m_tiles * self.n_tiles * SIDE * SIDE * F32 } else { 0 };
        for rows in pieces(0..m, caps.limits.grid[1] as usize * SIDE * self.m_tiles) {
            let (a, c) = (items(slots.a, &rows, weights.columns() * VALUE), items(slots.c, &rows, n * VALUE));
            let (mut operand, mut used, outputs) = ([a, a], 0, rows.len() * n);
            if let Some(rule) = activations.rule().filter(|_| self.is_staged(problem)) {
                operand = slots.quantize(plan, caps, a, rule)?;
                used = ((operand[1].offset + operand[1].bytes) as usize).next_multiple_of(F32);
            }
            let parts =
                if self.splits > 1 { slots.reserve(plan, used, self.splits * outputs * F32) } else { c };
            let regions =
                [operand[0], operand[1], plan.whole(slots.codes), plan.whole(slots.scales), c, parts];
            plan.launch(self.kernel(problem)?, self.grid(problem, rows.len()), WAVE * waves)
                .shared(sums)
                .regions(regions)
                .scalars([rows.len(), n, weights.blocks(), self.splits, activations.bias()]);
            if self.splits > 1 {
                let gather = Kernel::from_text(ArtifactFormat::HipSource, "mxfp4_gather", MXFP4_GATHER);
                let gather = typed(gather, activations.element())?;
                launch_flat(plan, caps, gather, outputs, [parts, c], [outputs, self.splits]);
            }
        }
        Ok(())
    }

    /// An estimate of the time: a compute unit's instructions, its loads and their latency, added in
    /// quadrature. The rates are an MI355X's on paper, and have not been fitted to one.
    pub(super) fn microseconds(self, problem: &Problem, m: usize, caps: &Capabilities) -> f64 {
        const CYCLES: f64 = 2400.0;
        const LATENCY: f64 = 0.6;
        const LAUNCH: f64 = 2.0;
        // In bytes a microsecond, for one compute unit.
        const FROM_MEMORY: f64 = 25e3;
        const FROM_CACHE: f64 = 120e3;
        const TILE_BYTES: f64 = 17.0 * WAVE as f64;

        let ([across, down, splits], units) = (self.grid(problem, m), f64::from(caps.multiprocessors.max(1)));
        let waves = (across as f64 * down as f64 * splits as f64 / units).ceil()
            * (self.n_waves * self.k_waves) as f64;
        let steps = problem.weights.blocks().div_ceil(STEP_BLOCKS).div_ceil(self.k_waves * splits) as f64;
        let (m_tiles, n_tiles, staged) = (self.m_tiles as f64, self.n_tiles as f64, self.is_staged(problem));
        let (widen, product) = if caps.has(MatrixUnit::ScaledMfma) { (70.0, 64.0) } else { (330.0, 128.0) };
        let cycles = match self.kind {
            Kind::Native => m_tiles * (220.0 + 16.0 * n_tiles),
            Kind::Staged => m_tiles * n_tiles * 16.0,
            Kind::Widened => {
                (n_tiles + f64::from(staged) * m_tiles) * widen
                    + m_tiles * n_tiles * product * problem.activations.parts() as f64
            }
        };
        let issue = (waves / 4.0).ceil() * steps * cycles / CYCLES;
        let a_tiles = m_tiles * if staged { 1.0 } else { 4.0 };
        let loads = waves
            * steps
            * TILE_BYTES
            * (n_tiles / down as f64 / FROM_MEMORY + (n_tiles + a_tiles) / FROM_CACHE);
        let latency = (waves / 16.0).ceil() * (steps + 1.0) / 2.0 * LATENCY;
        let pass = |bytes: f64| LAUNCH + bytes / (units * FROM_MEMORY);
        let before = if staged { pass(2.5 * m as f64 * problem.weights.columns() as f64) } else { 0.0 };
        let after = if splits > 1 {
            pass(8.0 * splits as f64 * m as f64 * problem.weights.rows() as f64)
        } else {
            0.0
        };
        before + issue.hypot(loads).hypot(latency) + after
    }
}
