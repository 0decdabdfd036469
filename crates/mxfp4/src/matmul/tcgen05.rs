//! The B200's family for W4A4: a launch quantises A into scratch, and the next multiplies FP4 by FP4 with tcgen05. Weights in
//! aiter's layout are prepacked into scratch first.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, ElementType, MatrixUnit, Plan, Region, Result, TensorMap, pieces};
use kernwright_kernels_cuda as cuda;
use kernwright_tuning::Family;

use super::nvfp4_staging::{self, StageNvfp4, Staged};
use super::planner::{MOST_STAGED_BYTES, Planner};
use super::problem::Product;
use crate::codec::launches::ConvertKernel;
use crate::format::STEP_BLOCKS;
use crate::kernels::{KernelEncoding, KernelLayout, multiprocessors};
use crate::{Encoding, Format, Layout};

// These mirror kernels-cuda/src/tcgen05_pipeline.cuh and mxfp4/tcgen05.cu.
/// A block's rows of the weights, and its worker threads.
const SIDE: usize = 128;
const THREADS: usize = SIDE + 64;
/// The codes of one step of a row.
const LINE_BYTES: usize = 64;
/// The columns of tensor memory that the scales of a step of 128 rows take, for each span of a block.
const SCALE_COLUMNS: usize = 4;
const STAGING_THREADS: usize = 128;

gpu_core::arguments! {
    struct StageArguments {
        a: Region as { cuda: "const uint4" },
        /// By a block's rows of A, and then by step.
        staged: Region as { cuda: "char" },
        m: usize,
        k_blocks: usize,
        scale_carry: u32,
    }
}

gpu_core::kernel! {
    struct StageFp4 {
        /// The rows of A that a block multiplies.
        rows: usize = 64,
    }
    entry: "mxfp4_stage_fp4",
    sources: [cuda::source("mxfp4/stage_fp4.cu")],
    arguments: StageArguments,
}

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

/// The codes and scales of one step of so many rows.
fn step_bytes(rows: usize, encoding: Encoding) -> usize {
    rows * LINE_BYTES + rows.next_multiple_of(SIDE) * STEP_BLOCKS * encoding.block_spans()
}

impl Tcgen05 {
    /// Short of the largest tile, two blocks fit a multiprocessor, and one's stores hide behind the other's products.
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
        [16, 32, 64, 128, 256]
            .into_iter()
            .flat_map(clusters)
            .filter(|one| one.rows * one.cluster <= 256)
            .collect()
    }

    fn kernels() -> Vec<&'static Declaration> {
        vec![ConvertKernel::DECLARATION, StageFp4::DECLARATION, nvfp4_staging::KERNEL, Multiply::DECLARATION]
    }

    fn kind(&self, _: &Product, _: &Capabilities) -> &'static str {
        "tcgen05"
    }

    fn fits(&self, product: &Product, caps: &Capabilities) -> bool {
        let (weights, steps) = (product.weights, product.weights.steps());
        product.fp4_unit(MatrixUnit::Tcgen05, MatrixUnit::Tcgen05Nvfp4).is_some_and(|unit| caps.has(unit))
            && caps.features.tensor_maps
            // TMA's coordinates are 32 bits.
            && weights.rows().max(weights.columns()) <= i32::MAX as usize / 2
            && self.cluster <= caps.limits.cluster as usize
            && (self.cluster - 1) * steps.div_ceil(self.cluster) < steps
            && self.shared_bytes(weights.encoding()) <= caps.limits.shared_bytes as usize
    }

    /// The rates are a B200's on paper, in microseconds, and have not been fitted to one.
    fn microseconds(&self, product: &Product, caps: &Capabilities) -> Option<f64> {
        const MULTIPROCESSOR_BYTES_PER_US: f64 = 60e3;
        const PRODUCTS_OF_A_ROW_STEP: f64 = 3e-4;
        const STORES_OF_A_ROW: f64 = 0.004;
        const BLOCK_LATENCY: f64 = 0.2;
        const CLUSTER_LATENCY: f64 = 0.8;
        const LAUNCHES: f64 = 2.2;
        const STAGED_VALUES_PER_US: f64 = 2.5e6;

        let (Product { m, weights, ref rates, .. }, rows) = (*product, self.rows as f64);
        let blocks = (self.cluster * weights.rows().div_ceil(SIDE)) as f64 * m.div_ceil(self.rows) as f64;
        let encoding = weights.encoding();
        let loads = (step_bytes(SIDE, encoding) + step_bytes(self.rows, encoding)) as f64
            / MULTIPROCESSOR_BYTES_PER_US;
        let steps = weights.steps().div_ceil(self.cluster) as f64 * loads.max(rows * PRODUCTS_OF_A_ROW_STEP);
        let block =
            steps + rows * STORES_OF_A_ROW + if self.cluster > 1 { CLUSTER_LATENCY } else { BLOCK_LATENCY };
        let staging = LAUNCHES + m as f64 * weights.columns() as f64 / STAGED_VALUES_PER_US;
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
        let tile_bytes = steps * step_bytes(self.rows, encoding);
        let most_tiles = (MOST_STAGED_BYTES / tile_bytes).clamp(1, caps.limits.grid[1] as usize);
        for rows in pieces(0..product.m, most_tiles * self.rows) {
            let (m, tiles, mut scratch) = (rows.len(), rows.len().div_ceil(self.rows), planner.scratch);
            let staged = scratch.take(&mut planner.plan, tiles * tile_bytes);
            let input_scales =
                product.is_all_nvfp4().then(|| scratch.take(&mut planner.plan, m * size_of::<f32>()));
            if let Some(input_scales) = input_scales {
                let (stage, to) = (
                    StageNvfp4 { rows: self.rows, for_mma_sync: false },
                    Staged { codes_and_scales: staged, input_scales },
                );
                stage.launch(&mut planner, product, caps, &rows, to);
            } else {
                let scale_carry = product.activations.scale_carry();
                let arguments = StageArguments { a: planner.a(&rows), staged, m, k_blocks, scale_carry };
                let (stage, blocks) =
                    (StageFp4 { rows: self.rows }, (STEP_BLOCKS * m * steps).div_ceil(STAGING_THREADS));
                planner.plan.call(stage.on(caps), arguments, [blocks, 1, 1], STAGING_THREADS).dependent =
                    true;
            }

            let arguments = MultiplyArguments {
                codes: lines(weights, planner.weights.codes),
                staged,
                scales: planner.weights.scales,
                tensor_scales: planner.weights.tensor_scales,
                input_scales,
                bias: planner.bias,
                c: planner.c(&rows),
                m,
                n,
                k_blocks,
                split_steps: steps.div_ceil(self.cluster),
            };
            let grid = [self.cluster * n.div_ceil(SIDE), tiles, 1];
            let launch = planner.plan.call(multiply.on(caps), arguments, grid, THREADS);
            launch.shared(self.shared_bytes(encoding)).cluster = self.cluster as u32;
            launch.dependent = true;
        }
        Ok(planner.plan)
    }
}

/// The codes as tiles of 128 lines, each of which is one step of a row.
fn lines(weights: Format, codes: Region) -> TensorMap {
    let (line, side) = (LINE_BYTES as u64, SIDE as u32);
    let axes = if weights.layout() == Layout::Prepacked {
        // Each 64 rows have one step after another.
        let lines = 64 * weights.steps() as u64;
        vec![
            (line, 1, line as u32),
            (lines, line, 64),
            (weights.rows().div_ceil(64) as u64, lines * line, side / 64),
        ]
    } else {
        let row = weights.columns() as u64 / 2;
        vec![(row, 1, line as u32), (weights.rows() as u64, row, side), (1, codes.bytes, 1)]
    };
    let mut map = TensorMap::new(codes, ElementType::U8, axes);
    map.swizzle_bytes = line as u32;
    map
}
