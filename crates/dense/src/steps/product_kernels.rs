//! The kernels of a product.

use gpu_core::Region;

use crate::Strides;
use crate::kernels::{cuda, wgsl};

gpu_core::choices! {
    /// Which entries of a matrix count. The others are taken to be zero, whatever they hold.
    pub enum Form {
        /// All.
        General,
        /// Those on and below the diagonal.
        Lower,
        /// Those on and above it.
        Upper,
    }
}

gpu_core::arguments! {
    /// Rows by K.
    pub(super) struct Operand {
        strides: Strides,
        form: Form,
        /// Whether its diagonal is taken to be 1.
        unit: bool,
    }
}

gpu_core::arguments! {
    pub(super) struct ProductArguments {
        a: Region as { cuda: "const real", wgsl: "real" },
        b: Region as { cuda: "const real", wgsl: "real" },
        /// C, or the partial products if K is split.
        c: Region as { cuda: "real", wgsl: "real" },
        m: usize,
        n: usize,
        k: usize,
        left: Operand,
        right: Operand,
        c_strides: Strides,
        splits: usize,
        split_depth: usize,
        split_stride: usize,
        adds: bool,
        negates: bool,
        /// The tiles of every matrix, for every split.
        jobs: usize,
    }
}

gpu_core::kernel! {
    /// WGSL has the small tile alone.
    pub(super) struct ProductKernel {
        double: bool = false,
        tensor_cores: bool = true,
        tile: usize = 128,
        warps: usize = 8,
        stages: usize = 3,
        resident_blocks: usize = 2,
        shared_bytes: usize = 61_440,
        /// Whether the operand is contiguous along K, or else along its rows.
        a_k_major: bool = true,
        b_k_major: bool = true,
    }
    entry: "dense_product",
    sources: [cuda("dense/product.cu"), wgsl("dense/product.wgsl")],
    arguments: ProductArguments,
}

/// Declares a kernel that has a producer and a ring of stages.
macro_rules! ring_kernel {
    ($name:ident, $entry:literal, $file:literal) => {
        gpu_core::kernel! {
            pub(super) struct $name {
                shared_bytes: usize = 213_056,
                a_k_major: bool = true,
                b_k_major: bool = true,
                /// These two are for the loaders that it shares.
                double: bool = false,
                tensor_cores: bool = true,
            }
            entry: $entry,
            sources: [cuda($file)],
            arguments: ProductArguments,
        }
    };
}

ring_kernel!(WgmmaProductKernel, "dense_product_wgmma", "dense/product_wgmma.cu");
ring_kernel!(Tcgen05ProductKernel, "dense_product_tcgen05", "dense/product_tcgen05.cu");

gpu_core::arguments! {
    pub(super) struct ReduceArguments {
        /// For each matrix and split, a column-major m x n.
        partials: Region as { cuda: "const real", wgsl: "real" },
        c: Region as { cuda: "real", wgsl: "real" },
        batch: usize,
        m: usize,
        n: usize,
        c_strides: Strides,
        splits: usize,
        lane_bits: u32,
        adds: bool,
        negates: bool,
    }
}

gpu_core::kernel! {
    pub(super) struct ReduceKernel {
        double: bool = false,
    }
    entry: "dense_reduce",
    sources: [cuda("dense/reduce.cu"), wgsl("dense/reduce.wgsl")],
    arguments: ReduceArguments,
}
