//! The B200's family for A in bf16: one persistent launch, which widens the weights into tensor memory and multiplies with
//! tcgen05. Weights in another layout are prepacked into scratch first.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, Plan, Region, Result, TensorMap, pieces};
use kernwright_kernels_cuda as cuda;
use kernwright_tuning::Family;

use super::pipeline::{MOST_COUNTED, slices};
use super::planner::Planner;
use super::problem::Product;
use super::tiling::ROW_STEP_BYTES;
use super::widening_pipeline::{MULTIPROCESSOR_BYTES_PER_US, WideningPipeline};
use crate::Layout;
use crate::codec::launches::ConvertKernel;
use crate::kernels::{KernelEncoding, Type, VALUE_BYTES, multiprocessors};

/// The heights of tiles are multiples of this.
const ROWS_STEP: usize = 32;

gpu_core::arguments! {
    struct WidenedArguments {
        /// Its bytes, in tiles of one K-slice.
        a: TensorMap,
        codes: Region as { cuda: "const char" },
        scales: Region as { cuda: "const char" },
        tensor_scales: Option<Region> as { cuda: "const float" },
        bias: Option<Region> as { cuda: "const u16" },
        c: Region as { cuda: "u16" },
        m: usize,
        n: usize,
        k_blocks: usize,
        /// The bits of an f32 that multiplies the tensor scales.
        input_scale: u32,
        /// The rows of A in a tile.
        tile_rows: usize,
        /// The tiles of C along M.
        tiles_down: usize,
        /// And along N.
        tiles_across: usize,
    }
}

gpu_core::kernel! {
    struct WidenedKernel {
        weight_tiles: usize = WideningPipeline::WIDE.weight_tiles,
        /// The most rows of A in a tile.
        rows: usize = WideningPipeline::WIDE.rows,
        stages: usize = WideningPipeline::WIDE.stages,
        shared_bytes: usize = 203_872,
        encoding: KernelEncoding = KernelEncoding::Mxfp4,
        biased: bool = false,
    }
    entry: "mxfp4_widened_tcgen05",
    sources: [cuda::source("mxfp4/tcgen05_widened.cu").with_types("mxfp4/tensor_map.cuh")],
    arguments: WidenedArguments,
}

/// Candidates that differ only in their `tile_rows` share a kernel.
pub(super) struct Widened {
    pipeline: WideningPipeline,
    tile_rows: usize,
}

impl fmt::Display for Widened {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tcgen05bf16-m{}-n{}", self.tile_rows, self.pipeline.columns())
    }
}

impl Family<Product> for Widened {
    fn candidates() -> Vec<Self> {
        let heights = |pipeline: WideningPipeline| {
            (ROWS_STEP..=pipeline.rows).step_by(ROWS_STEP).map(move |tile_rows| Self { pipeline, tile_rows })
        };
        [WideningPipeline::NARROW, WideningPipeline::WIDE].into_iter().flat_map(heights).collect()
    }

    fn kernels() -> Vec<&'static Declaration> {
        vec![ConvertKernel::DECLARATION, WidenedKernel::DECLARATION]
    }

    fn kind(&self, _: &Product, _: &Capabilities) -> &'static str {
        "tcgen05bf16"
    }

    fn fits(&self, product: &Product, caps: &Capabilities) -> bool {
        let Product { weights, activations, .. } = *product;
        self.pipeline.fits(weights, caps)
            && caps.features.tensor_maps
            && activations.a_type() == Type::Bf16
            && !activations.is_quantized()
            && weights.rows().max(weights.columns() * VALUE_BYTES) <= MOST_COUNTED
    }

    /// The rates are a B200's on paper, in microseconds, and have not been fitted to one.
    fn microseconds(&self, product: &Product, caps: &Capabilities) -> Option<f64> {
        /// These three are for each weight tile. The first comes from 2.25 PFLOP/s on 148 multiprocessors.
        const PRODUCTS_OF_A_ROW_STEP: f64 = 2.2e-3;
        const WIDENING_OF_A_STEP: f64 = 0.3;
        const STORES_OF_A_ROW: f64 = 0.003;
        const TILE_LATENCY: f64 = 0.6;
        const LAUNCH: f64 = 3.0;

        let (Product { m, weights, .. }, pipeline) = (*product, self.pipeline);
        let (rows, weight_tiles) = (self.tile_rows.min(m) as f64, pipeline.weight_tiles as f64);
        let loads = (self.tile_rows * ROW_STEP_BYTES + pipeline.weights_bytes(weights)) as f64;
        let step = (loads / MULTIPROCESSOR_BYTES_PER_US)
            .max(weight_tiles * WIDENING_OF_A_STEP.max(rows * PRODUCTS_OF_A_ROW_STEP));
        let tile = weights.steps() as f64 * step + weight_tiles * rows * STORES_OF_A_ROW + TILE_LATENCY;
        let tiles = m.div_ceil(self.tile_rows) as f64 * weights.rows().div_ceil(pipeline.columns()) as f64;
        let waves = (tiles / multiprocessors(caps) as f64).ceil();
        Some(waves * tile + LAUNCH + product.prepacking_microseconds() + product.rounding_microseconds())
    }

    fn plan(&self, product: &Product, caps: &Capabilities) -> Result<Plan> {
        let (Product { weights, activations, biased, .. }, &Self { pipeline, tile_rows }) = (*product, self);
        let mut planner = Planner::new(product, caps);
        planner.convert_weights(Layout::Prepacked)?;
        let (WideningPipeline { weight_tiles, rows, stages }, shared_bytes) =
            (pipeline, pipeline.shared_bytes(weights));
        let encoding = weights.encoding().into();
        let kernel = WidenedKernel { weight_tiles, rows, stages, shared_bytes, encoding, biased };
        let tiles_across = weights.rows().div_ceil(pipeline.columns());
        let most_down = MOST_COUNTED / tiles_across.max(tile_rows);
        for rows in pieces(0..product.m, most_down * tile_rows) {
            let tiles_down = rows.len().div_ceil(tile_rows);
            let arguments = WidenedArguments {
                a: slices(planner.a(&rows), rows.len(), tile_rows),
                codes: planner.weights.codes,
                scales: planner.weights.scales,
                tensor_scales: planner.weights.tensor_scales,
                bias: planner.bias,
                c: planner.c(&rows),
                m: rows.len(),
                n: weights.rows(),
                k_blocks: weights.blocks(),
                input_scale: activations.input_scale(),
                tile_rows,
                tiles_down,
                tiles_across,
            };
            let blocks = (tiles_down * tiles_across).min(multiprocessors(caps));
            let launch = planner.plan.call(kernel.on(caps), arguments, [blocks, 1, 1], pipeline.threads());
            launch.shared(shared_bytes).dependent = true;
        }
        Ok(planner.plan)
    }
}
