//! Makes or applies complex reflectors one at a time. It mirrors kernels-cuda/src/qr/complex_panel.cu.

use gpu_core::declare::Specialise;
use gpu_core::{Region, Result, pieces};
use kernwright_dense::Complex;
use kernwright_dense::algorithm::{Part, Step, Wave};
use kernwright_dense::host::vector::{add_scaled, dot, scale, unit_exponent};
use kernwright_dense::host::{LEAST_SHARED, Memory};
use kernwright_dense::kernels::{cuda, dynamic_shared, wgsl};
use rayon::prelude::*;

use crate::Strides;

const THREADS: usize = 256;
/// The rows that a thread usually takes, and the most that it takes so that a block can have a whole matrix.
const USUAL_ROWS: usize = 8;
const MOST_ROWS: usize = 32;
/// The real numbers that a thread adds up with the others of its column.
const SUMS: usize = 4;
/// The tallest matrix whose loops stay well short of lavapipe's limit.
const SOFTWARE_ROWS: usize = 1 << 21;

gpu_core::arguments! {
    /// All are stacked, so strides count real numbers.
    pub(crate) struct ComplexPanelArguments {
        c: Region as { cuda: "real", wgsl: "real" },
        /// A factorisation has none.
        h: Option<Region> as { cuda: "real", wgsl: "real" },
        tau: Region as { cuda: "real", wgsl: "real" },
        batch: usize,
        rows: usize,
        columns: usize,
        reflectors: usize,
        c_strides: Strides,
        h_strides: Strides,
        tau_stride: usize,
        lane_bits: u32,
        /// The columns that each matrix has threads for.
        column_slots: usize,
        first_step: usize,
        end_step: usize,
        adjoint: bool,
    }
}

gpu_core::kernel! {
    pub(crate) struct ComplexPanelKernel {
        double: bool = false,
        factors: bool = true,
    }
    entry: "qr_complex_panel",
    sources: [cuda("qr/complex_panel.cu"), wgsl("qr/complex_panel.wgsl")],
    arguments: ComplexPanelArguments,
}

/// What a [`ComplexPanel`] does to its C.
#[derive(Clone, Copy)]
pub(super) enum Work {
    /// Factors it, with as many reflectors as tau has.
    Factor,
    /// Multiplies it by the Q of `h`, or by its adjoint.
    Apply { h: Part, adjoint: bool },
}

/// All its parts are stacked, and none is empty. `tau` is one column.
#[derive(Clone, Copy)]
pub(super) struct ComplexPanel {
    pub(super) c: Part,
    pub(super) tau: Part,
    pub(super) work: Work,
}

impl Step for ComplexPanel {
    fn reads(&self) -> Vec<Part> {
        match self.work {
            Work::Factor => Vec::new(),
            Work::Apply { h, .. } => vec![h, self.tau],
        }
    }

    fn writes(&self) -> Vec<Part> {
        match self.work {
            Work::Factor => vec![self.c, self.tau],
            Work::Apply { .. } => vec![self.c],
        }
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let (Self { c, tau, work }, batch, caps) = (*self, wave.matrices.len(), wave.caps);
        let (rows, columns, reflectors) = (c.height / 2, c.width, tau.height / 2);
        caps.expect_short_loops(rows, SOFTWARE_ROWS)?;
        let (h, adjoint, steps) = match work {
            Work::Factor => (None, true, reflectors + usize::from(columns > reflectors)),
            Work::Apply { h, adjoint } => (Some(h), adjoint, reflectors),
        };
        let usual_lanes = rows.div_ceil(USUAL_ROWS).next_power_of_two().min(THREADS);
        let lanes_if_whole = THREADS / columns.next_power_of_two();
        let (lanes, column_slots, steps_each) = match work {
            Work::Apply { .. } => (usual_lanes, columns, steps),
            Work::Factor if rows <= MOST_ROWS * lanes_if_whole => {
                (usual_lanes.min(lanes_if_whole), columns.next_power_of_two(), steps)
            }
            Work::Factor => (usual_lanes, columns, 1),
        };
        let kernel = ComplexPanelKernel { double: wave.is_double(), factors: h.is_none() }.on(caps);
        for own in pieces(0..steps, steps_each) {
            let arguments = ComplexPanelArguments {
                c: wave.region(c),
                h: h.map(|h| wave.region(h)),
                tau: wave.region(tau),
                batch,
                rows,
                columns,
                reflectors,
                c_strides: wave.strides(c),
                h_strides: wave.strides(h.unwrap_or(c)),
                tau_stride: wave.strides(tau).matrix,
                lane_bits: lanes.ilog2(),
                column_slots,
                first_step: own.start,
                end_step: own.end,
                adjoint,
            };
            let grid = caps.folded_grid((batch * column_slots * lanes).div_ceil(THREADS));
            (wave.plan.call(kernel.clone(), arguments, grid, THREADS))
                .shared(dynamic_shared(caps, THREADS * SUMS * wave.real.bytes()));
        }
        Ok(())
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let (Self { c, tau, work }, height) = (*self, self.c.height);
        memory.update(c, |columns, memory| match work {
            Work::Factor => memory.update(tau, |taus, _| {
                for (j, tau) in bytemuck::cast_slice_mut::<_, Complex<f64>>(taus).iter_mut().enumerate() {
                    let (own, rest) = columns[j * height..].split_at_mut(height);
                    *tau = make_reflector(&mut own[2 * j..]);
                    reflect(&own[2 * j..], tau.conj(), rest, height);
                }
                Ok(())
            }),
            Work::Apply { h, adjoint } => {
                let (h, taus) = (memory.columns(h)?, memory.columns(tau)?);
                let taus: &[Complex<f64>] = bytemuck::cast_slice(&taus);
                for step in 0..taus.len() {
                    let j = if adjoint { step } else { taus.len() - 1 - step };
                    let tau = if adjoint { taus[j].conj() } else { taus[j] };
                    reflect(&h[j * height..][2 * j..height], tau, columns, height);
                }
                Ok(())
            }
        })
    }
}

/// Turns the stacked `x` into beta and v, and returns tau, as LAPACK's `zlarfg` does.
fn make_reflector(x: &mut [f64]) -> Complex<f64> {
    if x[1..].iter().all(|&part| part == 0.0) {
        return Complex::ZERO;
    }
    let exponent = unit_exponent(x);
    scale(x, exponent);
    let beta = -dot(x, x).sqrt().copysign(x[0]);
    let gap = Complex::new(x[0] - beta, x[1]);
    let inverse = gap.inv();
    bytemuck::cast_slice_mut::<_, Complex<f64>>(x).iter_mut().for_each(|x| *x *= inverse);
    (x[0], x[1]) = (beta, 0.0);
    scale(&mut x[..1], -exponent);
    -gap / beta
}

/// Applies I - tau v v^H to the last rows of each stacked column of `c`. The first entry of `v` stands for 1.
fn reflect(v: &[f64], tau: Complex<f64>, c: &mut [f64], height: usize) {
    let (length, v) = (v.len(), &v[2..]);
    let i_v: Vec<_> = v.as_chunks().0.iter().flat_map(|&[re, im]| [-im, re]).collect();
    let one = |column: &mut [f64]| {
        let (top, below) = column[height - length..].split_at_mut(2);
        let weight = -tau * Complex::new(top[0] + dot(v, below), top[1] + dot(&i_v, below));
        (top[0], top[1]) = (top[0] + weight.re, top[1] + weight.im);
        add_scaled(below, weight.re, v);
        add_scaled(below, weight.im, &i_v);
    };
    if c.len() >= LEAST_SHARED {
        c.par_chunks_exact_mut(height).for_each(one)
    } else {
        c.chunks_exact_mut(height).for_each(one)
    }
}
