//! The rank of a pivoted R. kernels-cuda/src/qr/rank.cu explains the estimate.

use gpu_core::declare::Specialise;
use gpu_core::{Region, Result};
use kernwright_dense::algorithm::{Part, Step, Wave};
use kernwright_dense::host::Memory;
use kernwright_dense::host::vector::{scaled, unit_exponent};
use kernwright_dense::kernels::{Words, cuda, dynamic_shared, wgsl};

use crate::Strides;

// These mirror the kernel. WGSL's always has the fewest threads.
const SIDE: usize = 32;
const FEWEST_THREADS: usize = 2 * SIDE;
const MOST_THREADS: usize = 512;
const SHARED_VALUES: usize = SIDE * SIDE + 2 * (4 * SIDE + 1);
/// The largest triangle whose loops stay well short of lavapipe's limit.
const SOFTWARE_ORDER: usize = 1024;

gpu_core::arguments! {
    pub(super) struct RankArguments {
        r: Region as { cuda: "const real", wgsl: "Stored" },
        marks: Region as { cuda: "real", wgsl: "Stored" },
        rank: Region as { cuda: "int", wgsl: "u32" },
        batch: usize,
        order: usize,
        r_strides: Strides,
        rcond: Words,
        paired: bool,
    }
}

gpu_core::kernel! {
    pub(super) struct RankKernel {
        double: bool = false,
    }
    entry: "qr_rank",
    sources: [cuda("qr/rank.cu"), wgsl("qr/rank.wgsl")],
    arguments: RankArguments,
}

#[derive(Clone, Copy)]
pub(crate) struct Rank {
    /// Square, and not empty.
    pub(crate) r: Part,
    /// One row, twice as long. As marks that guard, its first half keeps the columns below the rank and zeroes the
    /// others, and its second half does the opposite.
    pub(crate) marks: Part,
    /// One i32.
    pub(crate) rank: Part,
    pub(crate) rcond: f64,
    /// Whether R stands for a complex matrix. Only whole pairs of columns are then kept, and the rank counts those.
    pub(crate) paired: bool,
}

/// An estimate of an extreme singular value, with the unit vector that gives it.
struct Extreme {
    sigma: f64,
    vector: Vec<f64>,
    is_largest: bool,
}

impl Extreme {
    /// Takes in the next column, down to its diagonal.
    fn extend(&mut self, column: impl Fn(usize) -> f64) {
        let alpha: f64 = self.vector.iter().enumerate().map(|(i, x)| x * column(i)).sum();
        let gamma = column(self.vector.len());
        let most = ((self.sigma + gamma.abs()).hypot(alpha) + (self.sigma - gamma.abs()).hypot(alpha)) / 2.0;
        let half_gap = (self.sigma.powi(2) + alpha.powi(2) - gamma.powi(2)) / 2.0;
        let radius = half_gap.hypot(alpha * gamma);
        let (first, second) = match half_gap >= 0.0 {
            _ if radius == 0.0 => (1.0, 0.0),
            true => (half_gap + radius, alpha * gamma),
            false => (alpha * gamma, radius - half_gap),
        };
        let (sigma, kept, added) = if self.is_largest {
            (most, first, second)
        } else {
            (self.sigma * gamma.abs() / most, -second, first)
        };
        self.vector.iter_mut().for_each(|x| *x *= kept / first.hypot(second));
        self.vector.push(added / first.hypot(second));
        self.sigma = sigma;
    }
}

impl Step for Rank {
    fn reads(&self) -> Vec<Part> {
        vec![self.r]
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.marks, self.rank]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let (Self { r, marks, rank, rcond, paired }, batch, caps) = (*self, wave.matrices.len(), wave.caps);
        caps.expect_short_loops(r.width, SOFTWARE_ORDER)?;
        let arguments = RankArguments {
            r: wave.region(r),
            marks: wave.region(marks),
            rank: wave.region(rank),
            batch,
            order: r.width,
            r_strides: wave.strides(r),
            rcond: Words::new(rcond, wave.real),
            paired,
        };
        let most_threads = if caps.features.dynamic_shared { MOST_THREADS } else { FEWEST_THREADS };
        let threads = (r.width / 2).next_multiple_of(FEWEST_THREADS).clamp(FEWEST_THREADS, most_threads);
        let kernel = RankKernel { double: wave.is_double() }.on(caps);
        wave.plan
            .call(kernel, arguments, caps.folded_grid(batch), threads)
            .shared(dynamic_shared(caps, SHARED_VALUES * wave.real.bytes()));
        Ok(())
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let Self { r, marks, rank, rcond, paired } = *self;
        let exponent = unit_exponent(&[memory[r][r.at(0, 0)]]);
        let entry = |i, j| scaled(memory[r][r.at(i, j)], exponent);
        let [mut least, mut largest] = [false, true].map(|is_largest| Extreme {
            sigma: entry(0, 0).abs(),
            vector: vec![1.0],
            is_largest,
        });
        let mut found = usize::from(least.sigma > 0.0);
        while found > 0 && found < r.width {
            least.extend(|i| entry(i, found));
            largest.extend(|i| entry(i, found));
            if least.sigma > largest.sigma * rcond { found += 1 } else { break }
        }
        let width = 1 + usize::from(paired);
        found -= found % width;
        for (at, mark) in memory[marks].iter_mut().enumerate() {
            *mark = if (at % r.width < found) == (at < r.width) { 1.0 } else { f64::NAN };
        }
        memory[rank][0] = (found / width) as f64;
        Ok(())
    }
}
