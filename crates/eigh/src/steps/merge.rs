//! Divide and conquer for a tridiagonal matrix (Cuppen, 1981; Gu and Eisenstat, 1995), on a device.
//!
//! Torn at an entry e beside its diagonal, a matrix is two halves plus |e| times a matrix of rank one. In the basis of
//! the halves' eigenvectors that is D + rho z z^T, where D has their eigenvalues, rho = |e|, and z is the last row of
//! the first half's vectors beside the first row of the second's. A *merge* solves this. The entries of D are its
//! *poles*, and those of sqrt(rho) z their *weights*. Its eigenvectors, the *mixing* matrix, then multiply the halves'.
//!
//! No size depends on the data. What is deflated keeps its place in the products, so the host never waits to learn of it.

use gpu_core::declare::Specialise;
use gpu_core::{ElementType, Region, Result, pieces};
use kernwright_dense::Strides;
use kernwright_dense::algorithm::{Part, Recipe, Step, Update, Wave};
use kernwright_dense::kernels::{cuda, wgsl};

use super::approximates;
use super::leaves::Leaves;

/// As in kernels-cuda/src/eigh/merge.cuh.
const THREADS: usize = 64;

/// Replaces the diagonal of `tridiagonal` by its eigenvalues, and fills `vectors`. No leaf has more than `most_leaf` rows.
pub(crate) fn divide_and_conquer(recipe: &mut Recipe, tridiagonal: Part, vectors: Part, most_leaf: usize) {
    let n = vectors.width;
    let levels = n.div_ceil(most_leaf).next_power_of_two().ilog2();
    if levels == 0 {
        return recipe.add(Leaves { tridiagonal, vectors: Some(vectors), width: n });
    }
    // Every block then starts where the product can load whole vectors.
    let leaf = n.div_ceil(1 << levels).next_multiple_of(4);
    let (other, mixing) = (recipe.temporary(n, n), recipe.temporary(n, n).transposed());
    let reals = recipe.temporary(1, (RealColumn::Eigenvalue as usize + 1) * n);
    let integers = recipe.temporary_of(ElementType::I32, 1, (IntegerColumn::SlotByRank as usize + 1) * n);
    let (mut halves, mut merged) = if levels.is_multiple_of(2) { (vectors, other) } else { (other, vectors) };
    recipe.add(Leaves { tridiagonal, vectors: Some(halves), width: leaf });
    for width in (1..=levels).map(|level| leaf << level) {
        recipe.add(Merge { tridiagonal, halves, mixing, reals, integers, width });
        for node in pieces(0..n, width) {
            for half in pieces(node.clone(), width / 2) {
                let [target, factor] =
                    [merged, mixing].map(|all| all.rows(half.clone()).columns(node.clone()));
                recipe.multiply(
                    target,
                    Update::Assign,
                    halves.rows(half.clone()).columns(half),
                    factor,
                    None,
                );
            }
        }
        (halves, merged) = (merged, halves);
    }
}

gpu_core::choices! {
    /// The columns of a merge's table of reals, which has a row for each of the matrix's.
    #[allow(dead_code, reason = "only the kernels name them")]
    pub(super) enum RealColumn {
        /// By place in the sorted order: an entry of D, that of z, and the reflection that deflation made there.
        SortedValue,
        SortedWeight,
        Cosine,
        Sine,
        /// By slot: a pole, or a deflated eigenvalue.
        Pole,
        Weight,
        /// By slot: an eigenvalue, as the nearest pole, the distance from that, and their sum.
        Origin,
        Offset,
        Eigenvalue,
    }
}

gpu_core::choices! {
    /// The same, of integers.
    #[allow(dead_code, reason = "only the kernels name them")]
    pub(super) enum IntegerColumn {
        /// In a node's first row, the number of poles that deflation left.
        PoleCount,
        /// By place in the sorted order: the row that it came from, and the slot that its reflection joins.
        Row,
        Slot,
        /// The slot of each eigenvalue, in ascending order.
        SlotByRank,
    }
}

gpu_core::arguments! {
    /// The merges of one height in the tree.
    #[derive(Clone, Copy)]
    pub(super) struct Level {
        batch: usize,
        n: usize,
        /// The rows of each node but the last.
        width: usize,
        reals_stride: usize,
        integers_stride: usize,
    }
}

gpu_core::arguments! {
    pub(super) struct DeflateArguments {
        reals: Region as { cuda: "real", wgsl: "real" },
        integers: Region as { cuda: "int", wgsl: "u32" },
        tridiagonal: Region as { cuda: "const real", wgsl: "real" },
        /// Their eigenvectors, as blocks on its diagonal.
        halves: Region as { cuda: "const real", wgsl: "real" },
        level: Level,
        half_strides: Strides,
    }
}

gpu_core::kernel! {
    pub(super) struct DeflateKernel {
        double: bool = false,
    }
    entry: "eigh_deflate",
    sources: [cuda("eigh/deflate.cu"), wgsl("eigh/deflate.wgsl")],
    arguments: DeflateArguments,
    enums: [RealColumn, IntegerColumn],
}

gpu_core::arguments! {
    pub(super) struct RootArguments {
        reals: Region as { cuda: "real", wgsl: "real" },
        integers: Region as { cuda: "int", wgsl: "u32" },
        tridiagonal: Region as { cuda: "real", wgsl: "real" },
        level: Level,
    }
}

gpu_core::kernel! {
    pub(super) struct SecularKernel {
        double: bool = false,
        approximate: bool = true,
    }
    entry: "eigh_secular",
    sources: [cuda("eigh/secular.cu"), wgsl("eigh/secular.wgsl")],
    arguments: RootArguments,
    enums: [RealColumn, IntegerColumn],
}

gpu_core::kernel! {
    pub(super) struct WeightsKernel {
        double: bool = false,
        approximate: bool = true,
    }
    entry: "eigh_weights",
    sources: [cuda("eigh/weights.cu"), wgsl("eigh/weights.wgsl")],
    arguments: RootArguments,
    enums: [RealColumn, IntegerColumn],
}

gpu_core::arguments! {
    pub(super) struct VectorsArguments {
        reals: Region as { cuda: "real", wgsl: "real" },
        integers: Region as { cuda: "int", wgsl: "u32" },
        /// Row-major, so that neighbouring threads write together.
        mixing: Region as { cuda: "real", wgsl: "real" },
        level: Level,
        mixing_strides: Strides,
    }
}

gpu_core::kernel! {
    pub(super) struct VectorsKernel {
        double: bool = false,
        approximate: bool = true,
    }
    entry: "eigh_vectors",
    sources: [cuda("eigh/vectors.cu"), wgsl("eigh/vectors.wgsl")],
    arguments: VectorsArguments,
    enums: [RealColumn, IntegerColumn],
}

/// Merges the halves of each node of `width` rows, as far as its eigenvalues and its block of `mixing`.
#[derive(Clone, Copy)]
struct Merge {
    tridiagonal: Part,
    halves: Part,
    mixing: Part,
    reals: Part,
    integers: Part,
    width: usize,
}

impl Step for Merge {
    fn reads(&self) -> Vec<Part> {
        vec![self.halves]
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.tridiagonal, self.mixing, self.reals, self.integers]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let Self { tridiagonal, halves, mixing, reals, integers, width } = *self;
        let (batch, n, caps) = (wave.matrices.len(), halves.width, wave.caps);
        let level = Level { batch, n, width, reals_stride: reals.width, integers_stride: integers.width };
        let (half_strides, mixing_strides) = (wave.strides(halves), wave.strides(mixing));
        let [tridiagonal, halves, mixing, reals, integers] =
            [tridiagonal, halves, mixing, reals, integers].map(|part| wave.region(part));
        let (double, approximate) = (wave.is_double(), approximates(wave));
        let (nodes, rows) =
            (caps.folded_grid(batch * n.div_ceil(width)), caps.folded_grid((batch * n).div_ceil(THREADS)));

        let deflate = DeflateArguments { reals, integers, tridiagonal, halves, level, half_strides };
        wave.plan.call(DeflateKernel { double }.on(caps), deflate, nodes, THREADS);
        for kernel in
            [SecularKernel { double, approximate }.on(caps), WeightsKernel { double, approximate }.on(caps)]
        {
            wave.plan.call(kernel, RootArguments { reals, integers, tridiagonal, level }, rows, THREADS);
        }
        let vectors = VectorsArguments { reals, integers, mixing, level, mixing_strides };
        wave.plan.call(VectorsKernel { double, approximate }.on(caps), vectors, rows, THREADS);
        Ok(())
    }
}
