//! The kernels of a product, and the choice of its tiles and its split of K.

use gpu_core::{Capabilities, ElementType, Region};

use crate::Strides;
use crate::kernels::{cuda, has_tensor_cores, wgsl};

/// The part of K that one stage holds. This mirrors kernels-cuda/src/dense/product_tiles.cuh, as `stage_bytes` does.
pub(super) const DEPTH: usize = 16;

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
        blocks: usize,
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

/// A block's square tile of C.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tile {
    pub(super) side: usize,
    warps: usize,
    stages: usize,
    /// The blocks on a multiprocessor.
    resident: usize,
    /// The share of the multiprocessor's rate that they reach.
    efficiency: f64,
}

// Only the ratios of these matter, and they are an H100's.
/// Multiplications and additions of a multiprocessor in a microsecond.
const RATE: f64 = 250_000.0;
/// Filling the pipeline and storing C take as long as this much of K.
const OVERHEAD_DEPTH: usize = 64;
const LAUNCH_MICROSECONDS: f64 = 3.0;
/// The partial products that the device writes and reads again in a microsecond.
const PARTIALS_RATE: f64 = 250_000.0;
/// What a device that does not say is taken to have.
const USUAL_MULTIPROCESSORS: usize = 64;

impl Tile {
    fn all(real: ElementType, caps: &Capabilities) -> Vec<Self> {
        if !has_tensor_cores(caps) {
            return vec![Self { side: 64, warps: 4, stages: 2, resident: 2, efficiency: 1.0 }];
        }
        // In f64 a large tile leaves room for one block, whose loads and stores nothing hides.
        if real == ElementType::F64 {
            return vec![Self { side: 64, warps: 4, stages: 3, resident: 3, efficiency: 0.8 }];
        }
        vec![
            Self { side: 64, warps: 4, stages: 3, resident: 4, efficiency: 0.88 },
            Self { side: 128, warps: 8, stages: 3, resident: 2, efficiency: 1.0 },
        ]
    }

    fn stage_bytes(self, k_major: bool, real: ElementType) -> usize {
        if k_major { self.side * (DEPTH + 4) * real.bytes() } else { DEPTH * (self.side * real.bytes() + 32) }
    }

    pub(super) fn kernel(
        self,
        real: ElementType,
        caps: &Capabilities,
        a_k_major: bool,
        b_k_major: bool,
    ) -> ProductKernel {
        // WGSL reads every layout in one way.
        let [a_k_major, b_k_major] =
            [a_k_major, b_k_major].map(|k_major| k_major && caps.features.dynamic_shared);
        ProductKernel {
            double: real == ElementType::F64,
            tensor_cores: has_tensor_cores(caps),
            tile: self.side,
            warps: self.warps,
            stages: self.stages,
            resident_blocks: self.resident,
            shared_bytes: self.stages
                * (self.stage_bytes(a_k_major, real) + self.stage_bytes(b_k_major, real)),
            a_k_major,
            b_k_major,
        }
    }

    pub(super) fn threads(self, caps: &Capabilities) -> usize {
        if caps.features.dynamic_shared { 32 * self.warps } else { 256 }
    }
}

pub(super) fn multiprocessors(caps: &Capabilities) -> usize {
    if caps.multiprocessors == 0 { USUAL_MULTIPROCESSORS } else { caps.multiprocessors as usize }
}

/// The tile and the depth of a split that should end soonest, for so many products of m x k by k x n at once. There is
/// `room` for so many partial entries of each.
pub(super) fn choose(
    [m, n, k]: [usize; 3],
    count: usize,
    room: usize,
    real: ElementType,
    caps: &Capabilities,
) -> (Tile, usize) {
    let mut best = None;
    for tile in Tile::all(real, caps) {
        let (slots, tiles) =
            (multiprocessors(caps) * tile.resident, count * m.div_ceil(tile.side) * n.div_ceil(tile.side));
        for splits in 1..=(room / (m * n)).min(k / OVERHEAD_DEPTH).min(4 * slots / tiles).max(1) {
            let depth = k.div_ceil(splits).next_multiple_of(DEPTH);
            // The blocks of a last round that leaves room on each multiprocessor run faster, but not in proportion.
            let blocks = tiles * splits;
            let rounds = (blocks / slots) as f64 + ((blocks % slots) as f64 / slots as f64).powf(0.25);
            let work = tile.resident * tile.side * tile.side * (depth + OVERHEAD_DEPTH);
            let reducing = LAUNCH_MICROSECONDS + (count * splits * m * n) as f64 / PARTIALS_RATE;
            let time =
                rounds * work as f64 / (RATE * tile.efficiency) + if splits > 1 { reducing } else { 0.0 };
            if best.is_none_or(|(least, _)| time < least) {
                best = Some((time, (tile, depth)));
            }
        }
    }
    best.expect("there is a tile").1
}
