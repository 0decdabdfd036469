//! A tall complex panel, some columns to a launch. It mirrors kernels-cuda/src/qr/complex_leaf.cu.

use gpu_core::declare::Specialise;
use gpu_core::{Region, Result, pieces};
use kernwright_dense::algorithm::{Part, Recipe, Step, Wave};
use kernwright_dense::kernels::{cuda, has_tensor_cores};

use crate::Strides;

const WARPS: usize = 8;
const THREADS: usize = 32 * WARPS;
const MOST_LEAF: usize = 8;
/// The fewest rows that a thread has room for, so that few kernels serve all heights.
const LEAST_ROWS_EACH: usize = 4;
/// The bytes of a leaf that a thread's registers hold, beside the block's own column.
const BYTES_EACH: usize = 512;
const LEAST_LEAF: usize = 4;
/// With more blocks than this for each multiprocessor, factoring each leaf so often costs more than launches do.
const MOST_ROUNDS: usize = 2;

gpu_core::arguments! {
    /// Both are stacked, so strides count real numbers.
    pub(crate) struct ComplexLeafArguments {
        c: Region as { cuda: "real" },
        tau: Region as { cuda: "real" },
        rows: usize,
        columns: usize,
        c_strides: Strides,
        tau_stride: usize,
        /// The first column of the leaf that is applied.
        first_of_leaf: usize,
        /// That of the first leaf that is stored, and the number of those.
        first_written: usize,
        writers: usize,
    }
}

gpu_core::kernel! {
    pub(crate) struct ComplexLeafKernel {
        double: bool = false,
        leaf: usize = MOST_LEAF,
        rows_each: usize = 8,
        shared_bytes: usize = 1296,
    }
    entry: "qr_complex_leaf",
    sources: [cuda("qr/complex_leaf.cu")],
    arguments: ComplexLeafArguments,
}

/// Factors the stacked `c`, with a reflector for each column.
pub(super) struct ComplexLeaves {
    c: Part,
    tau: Part,
    leaf: usize,
    rows_each: usize,
}

impl ComplexLeaves {
    /// The step, if the recipe's device has the kernel and should be faster with it.
    pub(super) fn new(recipe: &Recipe, c: Part, tau: Part) -> Option<Self> {
        let caps = recipe.caps.as_ref().filter(|caps| has_tensor_cores(caps))?;
        let rows_each = (c.height / 2).div_ceil(THREADS).next_power_of_two().max(LEAST_ROWS_EACH);
        let leaf = (BYTES_EACH / (rows_each * 2 * recipe.real.bytes())).min(MOST_LEAF);
        let has_room = recipe.sharing * c.width <= MOST_ROUNDS * caps.multiprocessors as usize;
        (has_room && leaf >= LEAST_LEAF && tau.height / 2 == c.width).then_some(Self {
            c,
            tau,
            leaf,
            rows_each,
        })
    }
}

impl Step for ComplexLeaves {
    fn reads(&self) -> Vec<Part> {
        Vec::new()
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.c, self.tau]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let Self { c, tau, leaf, rows_each } = *self;
        let shared_bytes = 2 * (leaf + 1) * (WARPS + 1) * 2 * wave.real.bytes();
        let kernel = ComplexLeafKernel { double: wave.is_double(), leaf, rows_each, shared_bytes };
        for matrices in pieces(wave.matrices.clone(), wave.caps.limits.grid[1] as usize) {
            wave.matrices = matrices;
            for own in pieces(0..c.width, leaf) {
                // No block needs the last leaf, so that is stored at once.
                let writers = usize::from(own.start > 0) + usize::from(own.end == c.width);
                let arguments = ComplexLeafArguments {
                    c: wave.region(c),
                    tau: wave.region(tau),
                    rows: c.height / 2,
                    columns: c.width,
                    c_strides: wave.strides(c),
                    tau_stride: wave.strides(tau).matrix,
                    first_of_leaf: own.start,
                    first_written: own.start.saturating_sub(leaf),
                    writers,
                };
                let grid = [writers + c.width - own.end, wave.matrices.len(), 1];
                wave.plan.call(kernel.on(wave.caps), arguments, grid, THREADS).shared(shared_bytes);
            }
        }
        Ok(())
    }
}
