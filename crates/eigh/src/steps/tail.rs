//! The unblocked reduction to tridiagonal form: of what fits in shared memory on a device, and of everything on the host.

use gpu_core::declare::Specialise;
use gpu_core::{Capabilities, ElementType, Region, Result, interrupt};
use kernwright_dense::Strides;
use kernwright_dense::algorithm::{Part, Step, Wave};
use kernwright_dense::host::vector::{add_scaled, dot};
use kernwright_dense::host::{LEAST_SHARED, Memory};
use kernwright_dense::kernels::{cuda, dynamic_shared, wgsl};
use rayon::prelude::*;

use super::Reduced;

const MOST_THREADS: usize = 256;
const WARP: usize = 32;
/// As in kernels-cuda/src/eigh/common.cuh, for f64.
const NEGLIGIBLE_SQUARES: f64 = 1e-60;

gpu_core::arguments! {
    pub(super) struct TailArguments {
        work: Region as { cuda: "real", wgsl: "real" },
        /// The column before the tail, from its first row down, unless the tail is the whole matrix.
        column: Option<Region> as { cuda: "const real", wgsl: "real" },
        tau: Region as { cuda: "real", wgsl: "real" },
        tridiagonal: Region as { cuda: "real", wgsl: "real" },
        batch: usize,
        n: usize,
        order: usize,
        /// From one row to the next in shared memory.
        pitch: usize,
        work_strides: Strides,
        column_stride: usize,
    }
}

gpu_core::kernel! {
    pub(super) struct TailKernel {
        double: bool = false,
        /// The most threads. WGSL has so many, and memory for so many rows.
        most_order: usize = MOST_THREADS,
    }
    entry: "eigh_tail",
    sources: [cuda("eigh/tail.cu"), wgsl("eigh/tail.wgsl")],
    arguments: TailArguments,
}

fn pitch(order: usize) -> usize {
    4 * (order.div_ceil(4) | 1)
}

/// For the matrix, four vectors and four scalars.
fn shared_bytes(order: usize, real: ElementType) -> usize {
    ((order + 4) * pitch(order) + 4) * real.bytes()
}

/// The largest tail that the device holds.
pub(super) fn most_order(caps: &Capabilities, real: ElementType) -> usize {
    // WGSL rounds the size of each variable up.
    let room = caps.limits.shared_bytes as usize - 16;
    let fitting = (WARP..=MOST_THREADS).step_by(4).take_while(|&order| shared_bytes(order, real) <= room);
    fitting.last().unwrap_or(WARP)
}

/// Reduces the last `order` rows and columns.
#[derive(Clone, Copy)]
pub(super) struct Tail {
    pub(super) reduced: Reduced,
    pub(super) order: usize,
    pub(super) column: Option<Part>,
}

impl Step for Tail {
    fn reads(&self) -> Vec<Part> {
        self.column.into_iter().collect()
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.reduced.work, self.reduced.tau, self.reduced.tridiagonal]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let (Self { reduced: Reduced { work, tau, tridiagonal }, order, column }, caps) = (*self, wave.caps);
        let arguments = TailArguments {
            work: wave.region(work),
            column: column.map(|column| wave.region(column)),
            tau: wave.region(tau),
            tridiagonal: wave.region(tridiagonal),
            batch: wave.matrices.len(),
            n: work.width,
            order,
            pitch: pitch(order),
            work_strides: wave.strides(work),
            column_stride: column.map_or(0, |column| wave.strides(column).matrix),
        };
        let (most_order, threads) = match caps.features.dynamic_shared {
            true => (MOST_THREADS, order.next_multiple_of(WARP)),
            false if order <= WARP => (WARP, WARP),
            false => (most_order(caps, wave.real), most_order(caps, wave.real)),
        };
        let kernel = TailKernel { double: wave.is_double(), most_order }.on(caps);
        (wave.plan.call(kernel, arguments, caps.folded_grid(wave.matrices.len()), threads))
            .shared(dynamic_shared(caps, shared_bytes(order, wave.real)));
        Ok(())
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let Reduced { work, tau, tridiagonal } = self.reduced;
        memory.update(work, |a, memory| {
            memory.update(tau, |tau, memory| reduce(a, tau, &mut memory[tridiagonal]))
        })
    }
}

/// Makes `column` the v of the reflector that leaves only its first entry. Returns that entry, and tau.
fn make_reflector(column: &mut [f64]) -> (f64, f64) {
    let (alpha, squares) = (column[0], dot(&column[1..], &column[1..]));
    let (mut beta, mut tau, mut scale) = (alpha, 0.0, 0.0);
    if squares >= NEGLIGIBLE_SQUARES {
        beta = -(alpha * alpha + squares).sqrt().copysign(alpha);
        (tau, scale) = ((beta - alpha) / beta, (alpha - beta).recip());
    }
    column.iter_mut().for_each(|x| *x *= scale);
    column[0] = 1.0;
    (beta, tau)
}

/// As the kernel does it, on both triangles, so that each column is one task.
fn reduce(a: &mut [f64], taus: &mut [f64], tridiagonal: &mut [f64]) -> Result<()> {
    let n = taus.len();
    for j in 0..n {
        (0..j).for_each(|i| a[i + j * n] = a[j + i * n]);
    }
    let [mut last_v, mut last_w, mut v, mut w] = [(); 4].map(|()| vec![0.0; n]);
    for pivot in 0..n {
        interrupt::check()?;
        let (beta, tau) = make_reflector(&mut v[pivot..]);
        let update_and_multiply = |(j, (column, product)): (usize, (&mut [f64], &mut f64))| {
            let (v_j, w_j) = (last_v[pivot + j], last_w[pivot + j]);
            for ((entry, v_i), w_i) in column[pivot..].iter_mut().zip(&last_v[pivot..]).zip(&last_w[pivot..])
            {
                *entry -= v_i * w_j + w_i * v_j;
            }
            *product = tau * dot(&column[pivot..], &v[pivot..]);
        };
        let (columns, products) = (&mut a[pivot * n..], &mut w[pivot..]);
        match products.len().pow(2) >= LEAST_SHARED {
            true => columns.par_chunks_mut(n).zip(products).enumerate().for_each(update_and_multiply),
            false => columns.chunks_mut(n).zip(products).enumerate().for_each(update_and_multiply),
        }
        let along_v = tau / 2.0 * dot(&w[pivot..], &v[pivot..]);
        add_scaled(&mut w[pivot..], -along_v, &v[pivot..]);
        std::mem::swap(&mut last_v, &mut v);
        std::mem::swap(&mut last_w, &mut w);
        for i in pivot..n {
            v[i] =
                std::mem::replace(&mut a[i + pivot * n], last_v[i]) - (last_v[i] * last_w[pivot] + last_w[i]);
        }
        (taus[pivot], tridiagonal[pivot], tridiagonal[n + pivot]) = (tau, v[pivot], beta);
    }
    Ok(())
}
