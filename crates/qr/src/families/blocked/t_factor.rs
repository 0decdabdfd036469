//! The diagonal blocks of a T factor. It mirrors kernels-cuda/src/qr/t_diagonal.cu.

use gpu_core::declare::Specialise;
use gpu_core::{Region, Result};
use kernwright_dense::algorithm::{Part, Step, Wave};
use kernwright_dense::kernels::cuda;

use crate::Strides;

pub(super) const SIDE: usize = 64;
const THREADS: usize = 256;

gpu_core::arguments! {
    pub(super) struct DiagonalArguments {
        t: Region as { cuda: "real" },
        tau: Region as { cuda: "const real" },
        batch: usize,
        reflectors: usize,
        t_strides: Strides,
        tau_stride: usize,
    }
}

gpu_core::kernel! {
    pub(super) struct DiagonalKernel {
        double: bool = false,
    }
    entry: "qr_t_diagonal",
    sources: [cuda("qr/t_diagonal.cu")],
    arguments: DiagonalArguments,
}

/// `t` starts as V^T V.
#[derive(Clone, Copy)]
pub(super) struct DiagonalOfT {
    pub(super) t: Part,
    pub(super) tau: Part,
}

impl Step for DiagonalOfT {
    fn reads(&self) -> Vec<Part> {
        vec![self.tau]
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.t]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let (Self { t, tau }, batch) = (*self, wave.matrices.len());
        let arguments = DiagonalArguments {
            t: wave.region(t),
            tau: wave.region(tau),
            batch,
            reflectors: t.width,
            t_strides: wave.strides(t),
            tau_stride: wave.strides(tau).matrix,
        };
        let kernel = DiagonalKernel { double: wave.is_double() }.on(wave.caps);
        (wave.plan.call(kernel, arguments, wave.caps.folded_grid(batch * t.width.div_ceil(SIDE)), THREADS))
            .shared(SIDE * (SIDE + 1) * wave.real.bytes());
        Ok(())
    }
}
