//! The status and the residuals of a least-squares problem, from the norms that earlier steps have left.

use gpu_core::declare::Specialise;
use gpu_core::{ElementType, Region, Result};
use kernwright_dense::algorithm::{Part, Step, Wave};
use kernwright_dense::host::Memory;
use kernwright_dense::host::vector::{guard_exponent, scaled};
use kernwright_dense::kernels::{Words, cuda, dynamic_shared, wgsl};

use crate::{Status, Strides};

/// The threads of a problem, and those of one with more right-hand sides than the latter.
const FEW_THREADS: usize = 32;
const MANY_THREADS: usize = 256;
/// The vectors that the estimate starts from. It mirrors kernels-cuda/src/qr/verdict.cu.
pub(crate) const PROBES: usize = 4;

gpu_core::choices! {
    /// A [`Status`], for the kernels.
    pub(crate) enum Code { Solved = 0, IllConditioned = 1, NotFinite = 2, Overflow = 3 }
}

gpu_core::arguments! {
    pub(crate) struct VerdictArguments {
        /// Without it there are no probes, and no problem is ill conditioned.
        r: Option<Region> as { cuda: "const real", wgsl: "Stored" },
        /// The norms of R's columns, and then those of the probes.
        a_notes: Region as { cuda: "const real", wgsl: "Stored" },
        /// The peaks of B's columns, those of X's, and the norms of the residuals, which are all scaled as B was.
        b_notes: Option<Region> as { cuda: "real", wgsl: "Stored" },
        /// What the norms of the residuals are multiplied by.
        ridge_root: Option<Region> as { cuda: "const real", wgsl: "real" },
        residuals: Option<Region> as { cuda: "real", wgsl: "Stored" },
        status: Region as { cuda: "int", wgsl: "u32" },
        batch: usize,
        n: usize,
        sides: usize,
        r_strides: Strides,
        a_notes_stride: usize,
        ridge_root_stride: usize,
        rcond: Words,
    }
}

gpu_core::kernel! {
    pub(crate) struct VerdictKernel {
        double: bool = false,
        threads: usize = FEW_THREADS,
    }
    entry: "qr_verdict",
    sources: [cuda("qr/verdict.cu"), wgsl("qr/verdict.wgsl")],
    arguments: VerdictArguments,
    enums: [Code],
}

/// Its parts are those of [`VerdictArguments`]. Where a problem is not solved, it makes the peak of B NaN.
#[derive(Clone, Copy)]
pub(crate) struct Verdict {
    /// It may have no rows, and still says how many norms there are.
    pub(crate) r: Part,
    pub(crate) a_notes: Part,
    pub(crate) b_notes: Part,
    pub(crate) ridge_root: Option<Part>,
    pub(crate) residuals: Part,
    pub(crate) status: Part,
    pub(crate) rcond: f64,
}

impl Verdict {
    fn on_a(&self, memory: &Memory) -> Status {
        let (r, (norms, probes)) = (self.r, memory[self.a_notes].split_at(self.r.width));
        let growth = |first: usize| {
            (first..first + PROBES).map(|at| probes[at + PROBES] / probes[at]).fold(0.0, f64::max)
        };
        if norms.iter().any(|norm| !norm.is_finite()) {
            Status::NotFinite
        } else if r.is_empty() {
            Status::Solved
        } else if (0..r.width).any(|j| memory[r][r.at(j, j)] == 0.0)
            || probes[..2 * PROBES].iter().any(|norm| !norm.is_finite())
            || growth(0) * self.rcond * growth(2 * PROBES).max(1.0) > 1.0
        {
            Status::IllConditioned
        } else {
            Status::Solved
        }
    }
}

impl Step for Verdict {
    fn reads(&self) -> Vec<Part> {
        [self.r, self.a_notes].into_iter().chain(self.ridge_root).collect()
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.b_notes, self.residuals, self.status]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let (Self { r, a_notes, b_notes, ridge_root, residuals, status, rcond }, batch) =
            (*self, wave.matrices.len());
        let arguments = VerdictArguments {
            r: wave.region_if_any(r),
            a_notes: wave.region(a_notes),
            b_notes: wave.region_if_any(b_notes),
            ridge_root: ridge_root.map(|root| wave.region(root)),
            residuals: wave.region_if_any(residuals),
            status: wave.region(status),
            batch,
            n: r.width,
            sides: residuals.width,
            r_strides: wave.strides(r),
            a_notes_stride: wave.strides(a_notes).matrix,
            ridge_root_stride: ridge_root.map_or(0, |root| wave.strides(root).matrix),
            rcond: Words::new(rcond, wave.real),
        };
        let threads = if residuals.width > MANY_THREADS { MANY_THREADS } else { FEW_THREADS };
        let kernel = VerdictKernel { double: wave.is_double(), threads }.on(wave.caps);
        (wave.plan.call(kernel, arguments, wave.caps.folded_grid(batch), threads))
            .shared(dynamic_shared(wave.caps, threads * size_of::<i32>()));
        Ok(())
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let Self { b_notes, ridge_root, residuals, status, .. } = *self;
        let (of_a, sides) = (self.on_a(memory), residuals.width);
        let largest = if residuals.element == ElementType::F64 { f64::MAX } else { f32::MAX.into() };
        let factor = ridge_root.map_or(1.0, |root| memory[root][0]);
        let (mut of_b, mut of_x) = (Status::Solved, Status::Solved);
        for side in 0..sides {
            let [b_peak, x_peak, residual] = [0, 1, 2].map(|kind| memory[b_notes][kind * sides + side]);
            match guard_exponent(b_peak) {
                None => of_b = Status::NotFinite,
                Some(exponent) if x_peak.is_nan() || scaled(x_peak, -exponent) > largest => {
                    of_x = Status::Overflow
                }
                Some(_) => {}
            }
            let exponent = guard_exponent(b_peak).filter(|_| of_a == Status::Solved);
            memory[residuals][side] =
                exponent.map_or(f64::NAN, |exponent| scaled(residual * factor, -exponent));
            memory[b_notes][side] = exponent.map_or(f64::NAN, |_| b_peak);
        }
        let first = [of_a, of_b, of_x].into_iter().find(|&verdict| verdict != Status::Solved);
        memory[status][0] = f64::from(first.unwrap_or(Status::Solved) as i32);
        Ok(())
    }
}
