//! Eigenvalues alone, on a device.

use gpu_core::declare::Specialise;
use gpu_core::{Region, Result};
use kernwright_dense::algorithm::{Part, Step, Wave};
use kernwright_dense::kernels::{cuda, wgsl};

use super::approximates;

const THREADS: usize = 64;

gpu_core::arguments! {
    pub(super) struct BisectArguments {
        tridiagonal: Region as { cuda: "const real", wgsl: "real" },
        values: Region as { cuda: "real", wgsl: "real" },
        batch: usize,
        n: usize,
    }
}

gpu_core::kernel! {
    pub(super) struct BisectKernel {
        double: bool = false,
        approximate: bool = true,
    }
    entry: "eigh_bisect",
    sources: [cuda("eigh/bisect.cu"), wgsl("eigh/bisect.wgsl")],
    arguments: BisectArguments,
}

/// Fills the row `values`, a whole temporary, with the eigenvalues in ascending order.
pub(crate) struct Bisect {
    pub(crate) tridiagonal: Part,
    pub(crate) values: Part,
}

impl Step for Bisect {
    fn reads(&self) -> Vec<Part> {
        vec![self.tridiagonal]
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.values]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let (batch, n, caps) = (wave.matrices.len(), self.values.width, wave.caps);
        let [tridiagonal, values] = [self.tridiagonal, self.values].map(|part| wave.region(part));
        let kernel = BisectKernel { double: wave.is_double(), approximate: approximates(wave) }.on(caps);
        let grid = caps.folded_grid((batch * n).div_ceil(THREADS));
        wave.plan.call(kernel, BisectArguments { tridiagonal, values, batch, n }, grid, THREADS);
        Ok(())
    }
}
