//! The B200's family for W4A4 on few rows: a launch quantises A into scratch, and the next multiplies FP4 by FP4 with tcgen05,
//! in clusters that split K. Weights in aiter's layout are prepacked into scratch first.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, Plan, Region, Result, TensorMap};
use kernwright_kernels_cuda as cuda;
use kernwright_tuning::Family;

use super::fp4_operands::{self, SIDE, Staged, lines, step_bytes};
use super::planner::Planner;
use super::problem::Product;
use super::widening_pipeline::MULTIPROCESSOR_BYTES_PER_US;
use crate::kernels::{KernelEncoding, KernelLayout, multiprocessors};
use crate::{Encoding, Layout};

// These mirror kernels-cuda/src/mxfp4/tcgen05_pipeline.cuh and tcgen05.cu.
const THREADS: usize = SIDE + 64;
/// The columns of tensor memory that the scales of a step of 128 rows take, for each span of a block.
const SCALE_COLUMNS: usize = 4;

gpu_core::arguments! {
    struct MultiplyArguments {
        /// Tiles of 128 lines of 64 bytes, with zeros beyond the edges.
        codes: TensorMap,
        staged: Region as { cuda: "const char" },
        scales: Region as { cuda: "const u8" },
        tensor_scales: Option<Region> as { cuda: "const float" },
        /// In NVFP4, one for each row of A.
        input_scales: Option<Region> as { cuda: "const float" },
        bias: Option<Region> as { cuda: "const u16" },
        c: Region as { cuda: "u16" },
        m: usize,
        n: usize,
        k_blocks: usize,
        /// The steps of K that a block takes.
        split_steps: usize,
    }
}

gpu_core::kernel! {
    struct Multiply {
        encoding: KernelEncoding = KernelEncoding::Mxfp4,
        layout: KernelLayout = KernelLayout::Prepacked,
        biased: bool = false,
        /// A block's rows of A.
        rows: usize = EXAMPLE.rows,
        cluster: usize = EXAMPLE.cluster,
        stages: usize = EXAMPLE.stages(),
        /// The columns of tensor memory.
        columns: usize = EXAMPLE.columns(Encoding::Mxfp4),
        shared_bytes: usize = EXAMPLE.shared_bytes(Encoding::Mxfp4),
    }
    entry: "mxfp4_tcgen05",
    sources: [cuda::source("mxfp4/tcgen05.cu").with_types("mxfp4/tensor_map.cuh")],
    arguments: MultiplyArguments,
}

const EXAMPLE: Tcgen05 = Tcgen05 { rows: 64, cluster: 2 };

#[derive(Clone, Copy)]
pub(super) struct Tcgen05 {
    /// A block's rows of A.
    rows: usize,
    /// The blocks of a cluster, which split K.
    cluster: usize,
}

impl fmt::Display for Tcgen05 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tcgen05-m{}-k{}", self.rows, self.cluster)
    }
}

impl Tcgen05 {
    /// Two blocks fit a multiprocessor, and one's stores hide behind the other's products.
    fn stages(self) -> usize {
        if self.rows == 128 { 6 } else { 8 }
    }

    /// The sums, and then the scales of each stage.
    fn columns(self, encoding: Encoding) -> usize {
        let scales = SCALE_COLUMNS * encoding.block_spans() * (1 + self.rows.div_ceil(SIDE));
        (self.rows + self.stages() * scales).next_power_of_two()
    }

    fn shared_bytes(self, encoding: Encoding) -> usize {
        const STAGE_MBARRIERS_BYTES: usize = 24;
        const OTHER_SIGNALS_BYTES: usize = 32;
        let partial_sums =
            if self.cluster > 1 { (self.rows / 4).next_multiple_of(self.cluster) * SIDE * 16 } else { 0 };
        let stage = step_bytes(SIDE, encoding) + step_bytes(self.rows, encoding) + STAGE_MBARRIERS_BYTES;
        self.stages() * stage + partial_sums + self.rows * size_of::<f32>() + OTHER_SIGNALS_BYTES
    }
}

impl Family<Product> for Tcgen05 {
    fn candidates() -> Vec<Self> {
        let clusters = |rows| [1, 2, 4, 8].map(|cluster| Self { rows, cluster });
        // Larger clusters would spend more on adding the partial sums than they save.
        [16, 32, 64, 128].into_iter().flat_map(clusters).filter(|one| one.rows * one.cluster <= 256).collect()
    }

    fn kernels() -> Vec<&'static Declaration> {
        [&fp4_operands::KERNELS[..], &[Multiply::DECLARATION]].concat()
    }

    fn kind(&self, _: &Product, _: &Capabilities) -> &'static str {
        "tcgen05"
    }

    fn fits(&self, product: &Product, caps: &Capabilities) -> bool {
        let (weights, steps) = (product.weights, product.weights.steps());
        fp4_operands::fits(product, caps)
            && self.cluster <= caps.limits.cluster as usize
            && (self.cluster - 1) * steps.div_ceil(self.cluster) < steps
            && self.shared_bytes(weights.encoding()) <= caps.limits.shared_bytes as usize
    }

    /// The rates are a B200's on paper, in microseconds, and have not been fitted to one.
    fn microseconds(&self, product: &Product, caps: &Capabilities) -> Option<f64> {
        const PRODUCTS_OF_A_ROW_STEP: f64 = 3e-4;
        const STORES_OF_A_ROW: f64 = 0.004;
        const BLOCK_LATENCY: f64 = 0.2;
        const CLUSTER_LATENCY: f64 = 0.8;

        let (Product { m, weights, ref rates, .. }, rows) = (*product, self.rows as f64);
        let blocks = (self.cluster * weights.rows().div_ceil(SIDE)) as f64 * m.div_ceil(self.rows) as f64;
        let encoding = weights.encoding();
        let loads = (step_bytes(SIDE, encoding) + step_bytes(self.rows, encoding)) as f64
            / MULTIPROCESSOR_BYTES_PER_US;
        let steps = weights.steps().div_ceil(self.cluster) as f64 * loads.max(rows * PRODUCTS_OF_A_ROW_STEP);
        let block =
            steps + rows * STORES_OF_A_ROW + if self.cluster > 1 { CLUSTER_LATENCY } else { BLOCK_LATENCY };
        let staging = fp4_operands::staging_microseconds(product);
        let is_converted = weights.layout() == Layout::AiterShuffled;
        let conversion = if is_converted { rates.conversion(weights.codes_bytes()) } else { 0.0 };
        Some((blocks / multiprocessors(caps) as f64).ceil() * block + staging + conversion)
    }

    fn plan(&self, product: &Product, caps: &Capabilities) -> Result<Plan> {
        let (given, mut planner) = (product.weights.layout(), Planner::for_quantizing(product, caps));
        let layout = if given == Layout::AiterShuffled { Layout::Prepacked } else { given };
        let weights = product.weights.with_layout(layout)?;
        planner.convert_weights(layout)?;
        let (n, k_blocks, steps) = (weights.rows(), weights.blocks(), weights.steps());
        let encoding = weights.encoding();
        let multiply = Multiply {
            encoding: encoding.into(),
            layout: layout.into(),
            biased: product.biased,
            rows: self.rows,
            cluster: self.cluster,
            stages: self.stages(),
            columns: self.columns(encoding),
            shared_bytes: self.shared_bytes(encoding),
        };
        let tiling = (self.rows, caps.limits.grid[1] as usize);
        fp4_operands::each_piece(
            &mut planner,
            product,
            caps,
            tiling,
            |planner, Staged { rows, tiles, input_scales }| {
                let arguments = MultiplyArguments {
                    codes: lines(weights, planner.weights.codes),
                    staged: tiles,
                    scales: planner.weights.scales,
                    tensor_scales: planner.weights.tensor_scales,
                    input_scales,
                    bias: planner.bias,
                    c: planner.c(&rows),
                    m: rows.len(),
                    n,
                    k_blocks,
                    split_steps: steps.div_ceil(self.cluster),
                };
                let grid = [self.cluster * n.div_ceil(SIDE), rows.len().div_ceil(self.rows), 1];
                let launch = planner.plan.call(multiply.on(caps), arguments, grid, THREADS);
                launch.shared(self.shared_bytes(encoding)).cluster = self.cluster as u32;
                launch.dependent = true;
            },
        );
        Ok(planner.plan)
    }
}
