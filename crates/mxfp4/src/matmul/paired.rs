//! The B200's family for W4A4 on many rows: a launch quantises A into scratch, and persistent pairs of blocks multiply FP4 by
//! FP4 with tcgen05. Weights in another layout are prepacked into scratch first.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, Plan, Region, Result, TensorMap};
use kernwright_kernels_cuda as cuda;
use kernwright_tuning::Family;

use super::fp4_operands::{self, Staged, lines};
use super::paired_pipeline::{MOST_ROWS, PairedPipeline, STAGES, TILE_COLUMNS};
use super::pipeline::MOST_COUNTED;
use super::planner::Planner;
use super::problem::Product;
use super::widening_pipeline::MULTIPROCESSOR_BYTES_PER_US;
use crate::Layout;
use crate::kernels::KernelEncoding;

gpu_core::arguments! {
    struct PairedArguments {
        /// Tiles of 128 lines of 64 bytes, with zeros beyond the edges.
        codes: TensorMap,
        staged: Region as { cuda: "const char" },
        scales: Region as { cuda: "const char" },
        tensor_scales: Option<Region> as { cuda: "const float" },
        /// In NVFP4, one for each row of A.
        input_scales: Option<Region> as { cuda: "const float" },
        bias: Option<Region> as { cuda: "const u16" },
        c: Region as { cuda: "u16" },
        m: usize,
        n: usize,
        k_blocks: usize,
        /// The tiles of C along M.
        tiles_down: usize,
        /// And along N.
        tiles_across: usize,
    }
}

gpu_core::kernel! {
    struct PairedKernel {
        /// The rows of A in a tile.
        rows: usize = MOST_ROWS,
        stages: usize = STAGES,
        shared_bytes: usize = 198_992,
        encoding: KernelEncoding = KernelEncoding::Mxfp4,
        biased: bool = false,
    }
    entry: "mxfp4_paired_tcgen05",
    sources: [cuda::source("mxfp4/tcgen05_paired.cu").with_types("mxfp4/tensor_map.cuh")],
    arguments: PairedArguments,
}

pub(super) struct Paired {
    /// The rows of A in a tile.
    rows: usize,
}

impl Paired {
    fn pipeline(&self, product: &Product) -> PairedPipeline {
        PairedPipeline { rows: self.rows, encoding: product.weights.encoding() }
    }
}

impl fmt::Display for Paired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tcgen05paired-m{}", self.rows)
    }
}

impl Family<Product> for Paired {
    fn candidates() -> Vec<Self> {
        [128, MOST_ROWS].map(|rows| Self { rows }).into()
    }

    fn kernels() -> Vec<&'static Declaration> {
        [&fp4_operands::KERNELS[..], &[PairedKernel::DECLARATION]].concat()
    }

    fn kind(&self, _: &Product, _: &Capabilities) -> &'static str {
        "tcgen05paired"
    }

    fn fits(&self, product: &Product, caps: &Capabilities) -> bool {
        fp4_operands::fits(product, caps) && product.weights.blocks() > 0 && self.pipeline(product).fits(caps)
    }

    /// The rates are a B200's on paper, in microseconds, and have not been fitted to one. Loads bound every step, and
    /// only the last tile's stores are not hidden.
    fn microseconds(&self, product: &Product, caps: &Capabilities) -> Option<f64> {
        const STORES_OF_A_ROW: f64 = 0.004;
        const PAIR_LATENCY: f64 = 0.8;

        let Product { m, weights, .. } = *product;
        let tile =
            (weights.steps() * self.pipeline(product).loaded_bytes()) as f64 / MULTIPROCESSOR_BYTES_PER_US;
        let tiles = m.div_ceil(self.rows) as f64 * weights.rows().div_ceil(TILE_COLUMNS) as f64;
        let waves = (tiles / PairedPipeline::pairs(caps) as f64).ceil();
        let ends = PAIR_LATENCY + self.rows.min(m) as f64 * STORES_OF_A_ROW;
        Some(
            waves * tile
                + ends
                + fp4_operands::staging_microseconds(product)
                + product.prepacking_microseconds(),
        )
    }

    fn plan(&self, product: &Product, caps: &Capabilities) -> Result<Plan> {
        let (pipeline, mut planner) = (self.pipeline(product), Planner::for_quantizing(product, caps));
        let weights = product.weights.with_layout(Layout::Prepacked)?;
        planner.convert_weights(Layout::Prepacked)?;
        let kernel = PairedKernel {
            rows: self.rows,
            stages: STAGES,
            shared_bytes: pipeline.shared_bytes(),
            encoding: pipeline.encoding.into(),
            biased: product.biased,
        };
        let tiles_across = weights.rows().div_ceil(TILE_COLUMNS);
        let tiling = (self.rows, MOST_COUNTED / tiles_across);
        fp4_operands::each_piece(
            &mut planner,
            product,
            caps,
            tiling,
            |planner, Staged { rows, tiles, input_scales }| {
                let tiles_down = rows.len().div_ceil(self.rows);
                let arguments = PairedArguments {
                    codes: lines(weights, planner.weights.codes),
                    staged: tiles,
                    scales: planner.weights.scales,
                    tensor_scales: planner.weights.tensor_scales,
                    input_scales,
                    bias: planner.bias,
                    c: planner.c(&rows),
                    m: rows.len(),
                    n: weights.rows(),
                    k_blocks: weights.blocks(),
                    tiles_down,
                    tiles_across,
                };
                pipeline.launch(
                    &mut planner.plan,
                    caps,
                    kernel.on(caps),
                    arguments,
                    tiles_down * tiles_across,
                );
            },
        );
        Ok(planner.plan)
    }
}
