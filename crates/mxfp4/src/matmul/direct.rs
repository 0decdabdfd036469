//! Hopper's family for A in 16 bits: one launch, persistent unless K is split, in which TMA reads A as it
//! lies. Weights in another layout are prepacked into scratch first.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, MatrixUnit, Plan, Region, Result, TensorMap, pieces};
use kernwright_kernels_cuda as cuda;
use kernwright_tuning::Family;

use super::pipeline::{MOST_COUNTED, Pipeline, slices, widening_kernel};
use super::planner::Planner;
use super::problem::Product;
use super::tiling::Tiling;
use super::walk::{Passing, Tiles};
use super::wgmma_estimate::{self, Costs};
use crate::Layout;
use crate::codec::launches::ConvertKernel;
use crate::kernels::VALUE_BYTES;

/// With fewer rows in a tile, the dearer widening always costs more than staging A.
const FEWEST_ROWS: usize = 32;
/// Rows of A that lie a multiple of this apart compete for the same parts of L2.
const ALIASED_BYTES: usize = 8 << 10;
/// TMA's limit for one copy.
const MOST_BOX_ROWS: usize = 256;
const LOWERING_THREADS: usize = 128;

gpu_core::arguments! {
    struct LowerFlagsArguments {
        flags: Region as { cuda: "u32" },
        count: usize,
    }
}

gpu_core::kernel! {
    struct LowerFlags {}
    entry: "mxfp4_lower_flags",
    sources: [cuda::source("mxfp4/lower_flags.cu")],
    arguments: LowerFlagsArguments,
}

gpu_core::arguments! {
    struct DirectArguments {
        /// Its bytes, in boxes of one K-slice.
        a: TensorMap,
        /// The same, in boxes as high as the last.
        last_of_a: TensorMap,
        codes: Region as { cuda: "const char" },
        scales: Region as { cuda: "const char" },
        tensor_scales: Option<Region> as { cuda: "const float" },
        bias: Option<Region> as { cuda: "const u16" },
        c: Region as { cuda: "u16" },
        /// If it streams, the sums that blocks pass on, and whether each warp's are there.
        passed: Option<Region> as { cuda: "float4" },
        flags: Option<Region> as { cuda: "u32" },
        m: usize,
        n: usize,
        k_blocks: usize,
        /// The bits of an f32 that multiplies the tensor scales.
        input_scale: u32,
        /// The steps of K that a block takes.
        split_steps: usize,
        /// Where in shared memory the partial sums go.
        reduction_offset: usize,
        walk: Tiles,
    }
}

widening_kernel! {
    DirectKernel,
    entry: "mxfp4_direct",
    sources: [cuda::source("mxfp4/direct.cu").with_types("mxfp4/tensor_map.cuh")],
    arguments: DirectArguments,
}

pub(super) struct Direct(Pipeline);

impl Direct {
    fn name(&self) -> &'static str {
        if self.0.streams { "directstreamk" } else { "direct" }
    }
}

impl fmt::Display for Direct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.name(), self.0)
    }
}

impl Family<Product> for Direct {
    fn candidates() -> Vec<Self> {
        Pipeline::dense()
            .filter(|pipeline| pipeline.tiling.rows() >= FEWEST_ROWS)
            .flat_map(Pipeline::and_streaming)
            .map(Self)
            .collect()
    }

    fn kernels() -> Vec<&'static Declaration> {
        vec![ConvertKernel::DECLARATION, LowerFlags::DECLARATION, DirectKernel::DECLARATION]
    }

    fn kind(&self, _: &Product, _: &Capabilities) -> &'static str {
        self.name()
    }

    fn fits(&self, product: &Product, caps: &Capabilities) -> bool {
        let Product { weights, activations, .. } = *product;
        caps.has(MatrixUnit::Wgmma)
            && caps.features.tensor_maps
            && !activations.is_quantized()
            && weights.rows().max(weights.columns() * VALUE_BYTES) <= MOST_COUNTED
            && self.0.fits(weights, caps)
    }

    fn is_reproducible(&self) -> bool {
        !self.0.streams
    }

    fn microseconds(&self, product: &Product, caps: &Capabilities) -> Option<f64> {
        let rates = &product.rates;
        let costs = Costs {
            widen: rates.direct_widen * product.weights.encoding().traits().direct_widening,
            product: rates.wgmma_product,
            step_exposed: rates.direct_step_exposed,
            round_latency: rates.direct_round_latency,
        };
        let Tiling { m_tiles, cluster, .. } = self.0.tiling;
        let is_aliased =
            cluster > 1 && (product.weights.columns() * VALUE_BYTES).is_multiple_of(ALIASED_BYTES);
        let aliasing = if is_aliased { m_tiles as f64 * rates.direct_aliased_rows } else { 0.0 };
        Some(
            product.rounding_microseconds()
                + aliasing
                + wgmma_estimate::microseconds(self.0, &costs, product, caps),
        )
    }

    fn plan(&self, product: &Product, caps: &Capabilities) -> Result<Plan> {
        let (Product { weights, activations, .. }, pipeline) = (*product, self.0);
        let tiling @ Tiling { cluster, .. } = pipeline.tiling;
        let mut planner = Planner::new(product, caps);
        planner.convert_weights(Layout::Prepacked)?;
        let kernel = DirectKernel::of(pipeline, product, caps);
        let tiles_across = weights.rows().div_ceil(tiling.columns());
        let most_down = MOST_COUNTED / (tiles_across * cluster).max(tiling.rows());
        let box_rows = tiling.rows() / tiling.rows().div_ceil(MOST_BOX_ROWS);
        let passing = Passing::take(pipeline, &mut planner.plan, &mut planner.scratch, caps);
        for rows in pieces(0..product.m, most_down * tiling.rows()) {
            let walk = Tiles::new(pipeline, weights, rows.len(), caps);
            if let Some(flags) = passing.flags {
                let arguments = LowerFlagsArguments { flags, count: passing.flag_count };
                planner.plan.call(LowerFlags {}.on(caps), arguments, [1; 3], LOWERING_THREADS).dependent =
                    true;
            }
            let arguments = DirectArguments {
                a: slices(planner.a(&rows), rows.len(), box_rows),
                last_of_a: slices(planner.a(&rows), rows.len(), (rows.len() - 1) % box_rows + 1),
                codes: planner.weights.codes,
                scales: planner.weights.scales,
                tensor_scales: planner.weights.tensor_scales,
                input_scale: activations.input_scale(),
                bias: planner.bias,
                c: planner.c(&rows),
                passed: passing.sums,
                flags: passing.flags,
                m: rows.len(),
                n: weights.rows(),
                k_blocks: weights.blocks(),
                split_steps: tiling.split_steps(weights),
                reduction_offset: pipeline.stages_bytes(weights, caps),
                walk,
            };
            let blocks = walk.blocks(pipeline, caps);
            let launch = planner.plan.call(kernel.on(caps), arguments, [blocks, 1, 1], pipeline.threads());
            launch.shared(pipeline.shared_bytes(weights, caps)).cluster = cluster as u32;
            launch.dependent = true;
        }
        Ok(planner.plan)
    }
}
