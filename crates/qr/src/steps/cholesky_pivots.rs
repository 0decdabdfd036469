//! The search for the pivots of an f32 matrix through its Gram matrix in f64. kernels-cuda/src/qr/cholesky.cuh explains it.

use gpu_core::declare::Specialise;
use gpu_core::{ElementType, Region, Result};
use kernwright_dense::algorithm::{Part, Recipe, Step, Wave};
use kernwright_dense::kernels::has_tensor_cores;
use kernwright_kernels_cuda::source as cuda;

use crate::Strides;

// These mirror the kernels.
const PANEL: usize = 32;
const TILE: usize = 64;
const TILE_THREADS: usize = 128;
const MOST_PANEL_THREADS: usize = 1024;
const PANEL_SHARED_BYTES: usize = 2 * 32 * 16 + PANEL * size_of::<i32>();
/// The floats that a thread loads at once.
const VECTOR: usize = 4;

/// It does not order what is left of columns below two epsilons of their length, so it serves no smaller `rcond` than this.
const LEAST_RCOND: f64 = 8.0 * f32::EPSILON as f64;
/// The Gram matrix of a matrix with more columns than this for each row would be too large.
const WIDEST: usize = 8;

gpu_core::arguments! {
    #[derive(Clone, Copy)]
    pub(super) struct CholeskyArguments {
        /// Column-major, with aligned columns.
        work: Region as { cuda: "const float" },
        values: Region as { cuda: "double" },
        lists: Region as { cuda: "int" },
        permutation: Region as { cuda: "int" },
        batch: usize,
        rows: usize,
        n: usize,
        work_strides: Strides,
        /// The pivots of earlier panels.
        taken: usize,
        paired: bool,
    }
}

gpu_core::kernel! {
    pub(super) struct CholeskyGramKernel {
        starts: bool = true,
    }
    entry: "qr_cholesky_gram",
    sources: [cuda("qr/cholesky_gram.cu")],
    arguments: CholeskyArguments,
}

gpu_core::kernel! {
    pub(super) struct CholeskyPanelKernel {}
    entry: "qr_cholesky_panel",
    sources: [cuda("qr/cholesky_panel.cu")],
    arguments: CholeskyArguments,
}

/// Finds the `permutation` of `work`, as [`search_pivots`](super::search_pivots) describes.
#[derive(Clone, Copy)]
pub(super) struct CholeskyPivots {
    work: Part,
    /// One row of f64, and one of i32, for the kernels' `Cholesky`.
    values: Part,
    lists: Part,
    permutation: Part,
    paired: bool,
}

impl CholeskyPivots {
    /// `None` where it does not serve.
    pub(super) fn new(
        recipe: &mut Recipe,
        work: Part,
        permutation: Part,
        paired: bool,
        rcond: f64,
    ) -> Option<Self> {
        let n = work.width;
        let serves = recipe.real == ElementType::F32
            && recipe.caps.as_ref().is_some_and(has_tensor_cores)
            && rcond >= LEAST_RCOND
            && n <= WIDEST * work.height
            && work.strides.column.is_multiple_of(VECTOR);
        serves.then(|| Self {
            work,
            values: recipe.temporary_of(ElementType::F64, 1, n * (n + PANEL + 2)),
            lists: recipe.temporary_of(ElementType::I32, 1, 3 * n),
            permutation,
            paired,
        })
    }
}

impl Step for CholeskyPivots {
    fn reads(&self) -> Vec<Part> {
        vec![self.work]
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.values, self.lists, self.permutation]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let (Self { work, values, lists, permutation, paired }, caps) = (*self, wave.caps);
        let (batch, rows, n, work_strides) = (wave.matrices.len(), work.height, work.width, work.strides);
        let [work, values, lists, permutation] =
            [work, values, lists, permutation].map(|part| wave.region(part));
        let after = |taken| CholeskyArguments {
            work,
            values,
            lists,
            permutation,
            batch,
            rows,
            n,
            work_strides,
            taken,
            paired,
        };
        let may_overlap = caps.features.dependent_launch;
        for taken in (0..rows).step_by(PANEL) {
            let tiles = caps.folded_grid(batch * (n - taken).div_ceil(TILE).pow(2));
            let product = CholeskyGramKernel { starts: taken == 0 }.on(caps);
            wave.plan.call(product, after(taken), tiles, TILE_THREADS).dependent = may_overlap && taken > 0;
            let threads = (n - taken).next_multiple_of(32).min(MOST_PANEL_THREADS);
            (wave.plan.call(
                CholeskyPanelKernel {}.on(caps),
                after(taken),
                caps.folded_grid(batch),
                threads,
            ))
            .shared(PANEL_SHARED_BYTES)
            .dependent = may_overlap;
        }
        Ok(())
    }
}
