//! The last step: the eigenvalues at the matrix's own scale, or NaN throughout.

use gpu_core::declare::Specialise;
use gpu_core::{Region, Result};
use kernwright_dense::algorithm::{Part, Step, Wave};
use kernwright_dense::host::Memory;
use kernwright_dense::host::vector::{scaled, unit_exponent};
use kernwright_dense::kernels::{cuda, wgsl};

const THREADS: usize = 256;

gpu_core::arguments! {
    pub(super) struct FinishArguments {
        found: Region as { cuda: "const real", wgsl: "Stored" },
        peak: Region as { cuda: "const real", wgsl: "Stored" },
        values: Region as { cuda: "real", wgsl: "Stored" },
        /// Contiguous, in either order.
        vectors: Option<Region> as { cuda: "real", wgsl: "Stored" },
        batch: usize,
        n: usize,
        found_stride: usize,
    }
}

gpu_core::kernel! {
    pub(super) struct FinishKernel {
        double: bool = false,
    }
    entry: "eigh_finish",
    sources: [cuda("eigh/finish.cu"), wgsl("eigh/finish.wgsl")],
    arguments: FinishArguments,
}

#[derive(Clone, Copy)]
pub(crate) struct Finish {
    /// The eigenvalues of the scaled matrix.
    pub(crate) found: Part,
    /// The matrix's largest magnitude, or NaN.
    pub(crate) peak: Part,
    pub(crate) values: Part,
    pub(crate) vectors: Option<Part>,
}

impl Step for Finish {
    fn reads(&self) -> Vec<Part> {
        vec![self.found, self.peak]
    }

    fn writes(&self) -> Vec<Part> {
        [self.values].into_iter().chain(self.vectors).collect()
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let (Self { found, peak, values, vectors }, batch) = (*self, wave.matrices.len());
        let arguments = FinishArguments {
            found: wave.region(found),
            peak: wave.region(peak),
            values: wave.region(values),
            vectors: vectors.map(|vectors| wave.region(vectors)),
            batch,
            n: values.width,
            found_stride: wave.strides(found).matrix,
        };
        let kernel = FinishKernel { double: wave.is_double() }.on(wave.caps);
        wave.plan.call(
            kernel,
            arguments,
            wave.caps.folded_grid((batch * values.width).div_ceil(THREADS)),
            THREADS,
        );
        Ok(())
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let peak = memory[self.peak][0];
        for j in 0..self.values.width {
            memory[self.values][j] = scaled(memory[self.found][j], -unit_exponent(&[peak]));
        }
        if !peak.is_finite() {
            self.writes().into_iter().for_each(|output| memory[output].fill(f64::NAN));
        }
        Ok(())
    }
}
