//! Moves columns by a permutation.

use gpu_core::declare::Specialise;
use gpu_core::{Region, Result};
use kernwright_dense::algorithm::{Part, Step, Wave};
use kernwright_dense::host::{Memory, each_entry};
use kernwright_dense::kernels::{cuda, wgsl};

use crate::Strides;

/// As in kernels-cuda/src/qr/permute.cu.
const THREADS: usize = 256;

gpu_core::arguments! {
    pub(super) struct PermuteArguments {
        source: Region as { cuda: "const real", wgsl: "Stored" },
        to: Region as { cuda: "real", wgsl: "Stored" },
        permutation: Region as { cuda: "const int", wgsl: "u32" },
        batch: usize,
        rows: usize,
        n: usize,
        source_strides: Strides,
        to_strides: Strides,
        scatters: bool,
    }
}

gpu_core::kernel! {
    pub(super) struct PermuteKernel {
        double: bool = false,
    }
    entry: "qr_permute",
    sources: [cuda("qr/permute.cu"), wgsl("qr/permute.wgsl")],
    arguments: PermuteArguments,
}

/// Column j of `to` is column `permutation[j]` of `source`, or the other way round if it `scatters`. Neither is empty.
#[derive(Clone, Copy)]
pub(crate) struct Permute {
    pub(crate) source: Part,
    pub(crate) to: Part,
    pub(crate) permutation: Part,
    pub(crate) scatters: bool,
}

impl Step for Permute {
    fn reads(&self) -> Vec<Part> {
        vec![self.source, self.permutation]
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.to]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let Self { source, to, permutation, scatters } = *self;
        let arguments = PermuteArguments {
            source: wave.region(source),
            to: wave.region(to),
            permutation: wave.region(permutation),
            batch: wave.matrices.len(),
            rows: to.height,
            n: to.width,
            source_strides: wave.strides(source),
            to_strides: wave.strides(to),
            scatters,
        };
        let kernel = PermuteKernel { double: wave.is_double() }.on(wave.caps);
        wave.plan.call(
            kernel,
            arguments,
            wave.caps.folded_grid(wave.shape(to).len().div_ceil(THREADS)),
            THREADS,
        );
        Ok(())
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let Self { source, to, permutation, scatters } = *self;
        each_entry(to, |i, j| {
            let other = memory[permutation][j] as usize;
            let (taken, given) = if scatters { (j, other) } else { (other, j) };
            memory[to][to.at(i, given)] = memory[source][source.at(i, taken)];
        });
        Ok(())
    }
}
