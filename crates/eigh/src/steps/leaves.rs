//! Implicit QL: on the leaves of divide and conquer on a device, and on the whole tridiagonal matrix on the host.

use gpu_core::declare::Specialise;
use gpu_core::{Error, Region, Result, interrupt};
use kernwright_dense::Strides;
use kernwright_dense::algorithm::{Part, Step, Wave};
use kernwright_dense::host::{LEAST_SHARED, Memory};
use kernwright_dense::kernels::{cuda, dynamic_shared, wgsl};
use rayon::prelude::*;

use super::approximates;

// These mirror kernels-cuda/src/eigh/leaves.cu.
pub(crate) const MOST_LEAF: usize = 32;
const MOST_SWEEPS_EACH: usize = 30;
/// The host keeps the vectors in bands of so many rows, each of which takes so many rotations while it is in cache.
const BAND: usize = 16;
const ROTATIONS_TOGETHER: usize = 1 << 15;

gpu_core::arguments! {
    pub(super) struct LeavesArguments {
        tridiagonal: Region as { cuda: "real", wgsl: "real" },
        vectors: Region as { cuda: "real", wgsl: "real" },
        batch: usize,
        n: usize,
        /// The rows of each leaf but the last.
        width: usize,
        vector_strides: Strides,
    }
}

gpu_core::kernel! {
    pub(super) struct LeavesKernel {
        double: bool = false,
        approximate: bool = true,
    }
    entry: "eigh_leaves",
    sources: [cuda("eigh/leaves.cu"), wgsl("eigh/leaves.wgsl")],
    arguments: LeavesArguments,
}

/// Replaces the diagonal of each block of `width` rows by its eigenvalues, and gives its eigenvectors in the same block
/// of `vectors`, which only the host can do without.
#[derive(Clone, Copy)]
pub(crate) struct Leaves {
    pub(crate) tridiagonal: Part,
    pub(crate) vectors: Option<Part>,
    pub(crate) width: usize,
}

impl Step for Leaves {
    fn reads(&self) -> Vec<Part> {
        Vec::new()
    }

    fn writes(&self) -> Vec<Part> {
        [self.tridiagonal].into_iter().chain(self.vectors).collect()
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let (Self { tridiagonal, vectors, width }, caps) = (*self, wave.caps);
        let vectors = vectors.expect("a device finds eigenvalues alone by bisection");
        let (batch, n) = (wave.matrices.len(), vectors.width);
        let arguments = LeavesArguments {
            tridiagonal: wave.region(tridiagonal),
            vectors: wave.region(vectors),
            batch,
            n,
            width,
            vector_strides: wave.strides(vectors),
        };
        let kernel = LeavesKernel { double: wave.is_double(), approximate: approximates(wave) }.on(caps);
        let grid = caps.folded_grid((batch * n.div_ceil(width)).div_ceil(MOST_LEAF / width));
        let shared = MOST_LEAF * (3 * width * wave.real.bytes() + size_of::<i32>());
        wave.plan.call(kernel, arguments, grid, MOST_LEAF).shared(dynamic_shared(caps, shared));
        Ok(())
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let n = self.width;
        let (diagonal, beside) = memory[self.tridiagonal].split_at_mut(n);
        beside.rotate_left(1);
        let mut bands = Bands::identity(n, if self.vectors.is_some() { n } else { 0 })?;
        if !diagonalise(diagonal, beside, &mut bands)? {
            diagonal.fill(f64::NAN);
        }
        let mut order: Vec<_> = (0..n).collect();
        order.sort_by(|&i, &j| diagonal[i].total_cmp(&diagonal[j]));
        diagonal.sort_by(f64::total_cmp);
        let Some(vectors) = self.vectors else { return Ok(()) };
        for (column, &from) in memory[vectors].chunks_mut(n).zip(&order) {
            for (rows, band) in column.chunks_mut(BAND).zip(bands.entries.chunks(n)) {
                rows.copy_from_slice(&band[from][..rows.len()]);
            }
        }
        Ok(())
    }
}

/// Of a column and the next.
struct Rotation {
    column: usize,
    cosine: f64,
    sine: f64,
}

/// The host's eigenvectors, and the rotations that they have yet to take.
struct Bands {
    n: usize,
    /// For each band, its part of each column.
    entries: Vec<[f64; BAND]>,
    pending: Vec<Rotation>,
}

impl Bands {
    fn identity(n: usize, rows: usize) -> Result<Self> {
        let count = rows.div_ceil(BAND) * n;
        let mut entries: Vec<[f64; BAND]> = bytemuck::allocation::try_zeroed_vec(count)
            .map_err(|()| Error::OutOfMemory { bytes: (count * size_of::<[f64; BAND]>()) as u64 })?;
        (0..rows).for_each(|i| entries[i / BAND * n + i][i % BAND] = 1.0);
        Ok(Self { n, entries, pending: Vec::new() })
    }

    fn catch_up(&mut self) -> Result<()> {
        let rotate = |band: &mut [[f64; BAND]]| {
            for &Rotation { column, cosine, sine } in &self.pending {
                let (left, right) = (band[column], band[column + 1]);
                band[column] = std::array::from_fn(|i| cosine * left[i] - sine * right[i]);
                band[column + 1] = std::array::from_fn(|i| sine * left[i] + cosine * right[i]);
            }
        };
        match self.pending.len() * self.n >= LEAST_SHARED {
            true => self.entries.par_chunks_mut(self.n).for_each(rotate),
            false => self.entries.chunks_mut(self.n).for_each(rotate),
        }
        self.pending.clear();
        interrupt::check()
    }
}

/// As the kernel's function of that name: `e[i]` lies between `d[i]` and `d[i + 1]`. Returns whether it converged.
fn diagonalise(d: &mut [f64], e: &mut [f64], bands: &mut Bands) -> Result<bool> {
    // The matrix's peak is 1 or more, unless it is zero.
    let is_negligible = |beside: f64| beside.abs() <= f64::EPSILON / 4.0;
    let (n, mut first) = (d.len(), 0);
    for _ in 0..MOST_SWEEPS_EACH * n {
        first += e[first..].iter().take_while(|&&beside| is_negligible(beside)).count();
        if first == n {
            return bands.catch_up().map(|()| true);
        }
        let last = first + e[first..].iter().take_while(|&&beside| !is_negligible(beside)).count();
        let ratio = (d[first + 1] - d[first]) / (2.0 * e[first]);
        let mut g = d[last] - d[first] + e[first] / (ratio + ratio.hypot(1.0).copysign(ratio));
        let (mut sine, mut cosine, mut moved) = (1.0, 1.0, 0.0);
        for i in (first..last).rev() {
            let (bulge, kept) = (sine * e[i], cosine * e[i]);
            let length = (g * g + bulge * bulge).sqrt();
            (cosine, sine) = if length > 0.0 { (g / length, bulge / length) } else { (1.0, 0.0) };
            let lower = d[i + 1] - moved;
            let turned = (d[i] - lower) * sine + 2.0 * cosine * kept;
            moved = sine * turned;
            (d[i + 1], e[i + 1], g) = (lower + moved, length, cosine * turned - kept);
            bands.pending.push(Rotation { column: i, cosine, sine });
        }
        (d[first], e[first], e[last]) = (d[first] - moved, g, 0.0);
        if bands.pending.len() >= ROTATIONS_TOGETHER {
            bands.catch_up()?;
        }
    }
    Ok(false)
}
