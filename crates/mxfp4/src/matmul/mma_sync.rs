//! The `mma.sync` family: weights are widened to the type of A in registers.
//!
//! The *fused* kernel quantises A itself and keeps it in shared memory. The *streamed* kernel reads A from scratch,
//! where a launch before it has staged it. On sm_120a each has an FP4 form for W4A4, which widens nothing;
//! only the streamed one takes NVFP4, whose input scale needs a pass over each row.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise, Specialised};
use gpu_core::{Capabilities, MatrixUnit, Plan, Region, Result, pieces};
use kernwright_kernels_cuda as cuda;
use kernwright_tuning::Family;

use super::nvfp4_staging::{self, StageNvfp4, Staged};
use super::planner::{MOST_STAGED_BYTES, Planner};
use super::problem::Product;
use super::tiling::{BASE_REGISTERS, Counts, Load, TILE_M, Tiling, WARP, tile_step_bytes};
use crate::Format;
use crate::format::STEP_BLOCKS;
use crate::kernels::{KernelEncoding, KernelLayout, Type, multiprocessors};

// These mirror kernels-cuda/src/mxfp4/fragment_bf16.cuh, fp4_step.cuh and stage_fragments.cu.
const FRAGMENT_BYTES: usize = 2048;
const FP4_FRAGMENT_CODES_BYTES: usize = 512;
/// In NVFP4 the epilogue undoes this share, which widened weights have and FP4 products lack.
const WIDENED_SHARE: f32 = 1.0 / 128.0;
/// Half a warp stages one step of so many rows.
const STAGED_ROWS: usize = 4;
const STAGING_WARPS: usize = 4;
/// The rounds of staged A that the streamed kernel has in shared memory.
const STAGES: usize = 3;
/// More loads of A in flight would not fit the fused kernel's registers.
const MOST_LOADS: usize = 8;

/// One step of eight rows of A, widened or in `fp4`.
pub(crate) fn fragment_bytes(fp4: bool, weights: Format) -> usize {
    let scales_bytes = TILE_M * STEP_BLOCKS * weights.encoding().block_spans();
    if fp4 { FP4_FRAGMENT_CODES_BYTES + scales_bytes } else { FRAGMENT_BYTES }
}

gpu_core::arguments! {
    struct MultiplyArguments {
        /// Its rows for the fused kernel, and its fragments for the streamed one.
        a: Region as { cuda: "const uint4" },
        codes: Region as { cuda: "const uint4" },
        scales: Region as { cuda: "const u8" },
        tensor_scales: Option<Region> as { cuda: "const float" },
        bias: Option<Region> as { cuda: "const u16" },
        c: Region as { cuda: "u16" },
        m: usize,
        n: usize,
        k_blocks: usize,
        /// The bits of an f32 that multiplies the tensor scales.
        input_scale: u32,
        /// The steps of K that a block takes.
        split_steps: usize,
        /// Where in shared memory the partial sums go.
        reduction_offset: usize,
        scale_carry: u32,
        /// How many rounds ahead a warp asks L2 for its weights, from before the last launch has ended.
        prefetch_rounds: usize,
    }
}

gpu_core::kernel! {
    struct Fused {
        n_tiles: usize = 2,
        m_tiles: usize = 2,
        n_warps: usize = 4,
        k_warps: usize = 2,
        cluster: usize = 2,
        encoding: KernelEncoding = KernelEncoding::Mxfp4,
        layout: KernelLayout = KernelLayout::Prepacked,
        /// Whether both operands are multiplied in FP4.
        fp4: bool = false,
        /// Whether A is rounded to MXFP4.
        quantized: bool = true,
        a_type: Type = Type::Bf16,
        biased: bool = false,
        /// The loads of A that a thread has in flight.
        loads: usize = 2,
    }
    entry: "mxfp4_fused",
    sources: [cuda::source("mxfp4/fused.cu")],
    arguments: MultiplyArguments,
}

gpu_core::kernel! {
    struct Streamed {
        n_tiles: usize = 2,
        m_tiles: usize = 8,
        n_warps: usize = 4,
        k_warps: usize = 2,
        cluster: usize = 2,
        encoding: KernelEncoding = KernelEncoding::Mxfp4,
        layout: KernelLayout = KernelLayout::Prepacked,
        /// Whether both operands are multiplied in FP4.
        fp4: bool = false,
        a_type: Type = Type::Bf16,
        biased: bool = false,
        stages: usize = STAGES,
    }
    entry: "mxfp4_streamed",
    sources: [cuda::source("mxfp4/streamed.cu")],
    arguments: MultiplyArguments,
}

gpu_core::arguments! {
    struct StageArguments {
        a: Region as { cuda: "const uint4" },
        /// By a block's rows of A, then by step, and then by tile.
        fragments: Region as { cuda: "char" },
        m: usize,
        k_blocks: usize,
        /// The MMA tiles along M of a block that multiplies.
        m_tiles: usize,
        scale_carry: u32,
    }
}

gpu_core::kernel! {
    struct StageFragments {
        /// Whether the fragments are in FP4.
        fp4: bool = false,
        /// Whether A is rounded to MXFP4.
        quantized: bool = true,
    }
    entry: "mxfp4_stage_fragments",
    sources: [cuda::source("mxfp4/stage_fragments.cu")],
    arguments: StageArguments,
    enums: [KernelEncoding],
}

#[derive(Clone, Copy)]
pub(super) struct MmaSync {
    fused: bool,
    fp4: bool,
    tiling: Tiling,
}

impl fmt::Display for MmaSync {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.kernel_name(), self.tiling)
    }
}

impl MmaSync {
    fn widened() -> impl Iterator<Item = Self> {
        const FUSED: Counts = Counts {
            tiles: &[(1, 1), (1, 2), (1, 4), (2, 1), (2, 2), (2, 4), (4, 1), (4, 2)],
            n_warps: &[1, 2, 3, 4, 6, 8, 12, 16],
            k_warps: &[1, 2, 4, 8],
            clusters: &[1, 2, 3, 4, 6, 8],
        };
        const STREAMED: Counts =
            Counts { tiles: &[(2, 2), (1, 4), (2, 4), (1, 8), (2, 8), (2, 16)], ..FUSED };
        let has_registers = |&Self { fused, tiling, .. }: &Self| {
            let most_warps = if fused && tiling.n_tiles < 4 { 16 } else { 8 };
            // The largest tile has none to spare for a cluster.
            tiling.warps() <= most_warps && (tiling.m_tiles < 16 || tiling.cluster == 1)
        };
        let each = |fused, counts: Counts| {
            counts.tilings().into_iter().map(move |tiling| Self { fused, fp4: false, tiling })
        };
        let all = each(true, FUSED).chain(each(false, STREAMED));
        all.filter(has_registers).filter(|candidate| candidate.tiling.warps().is_multiple_of(4))
    }

    /// These are few, so that each can be assembled and run on its twins.
    fn in_fp4() -> impl Iterator<Item = Self> {
        const FUSED: Counts = Counts {
            tiles: &[(1, 1), (1, 2), (2, 4)],
            n_warps: &[1, 4],
            k_warps: &[2, 8],
            clusters: &[1, 4],
        };
        const STREAMED: Counts =
            Counts { tiles: &[(2, 4), (2, 8), (2, 16)], n_warps: &[4, 8], k_warps: &[1], clusters: &[1] };
        let each = |fused, counts: Counts| {
            counts.tilings().into_iter().map(move |tiling| Self { fused, fp4: true, tiling })
        };
        let is_kept =
            |&Self { tiling, .. }: &Self| tiling.warps() == 8 && (tiling.cluster == 1 || tiling.n_warps > 1);
        each(true, FUSED).filter(is_kept).chain(each(false, STREAMED))
    }

    fn kernel_name(self) -> &'static str {
        match (self.fp4, self.fused) {
            (false, true) => "fused",
            (false, false) => "streamed",
            (true, true) => "fp4fused",
            (true, false) => "fp4streamed",
        }
    }

    /// The shared memory that holds A.
    fn a_bytes(self, weights: Format) -> usize {
        let steps = if self.fused { self.tiling.split_steps(weights) } else { STAGES * self.tiling.k_warps };
        steps * self.tiling.m_tiles * fragment_bytes(self.fp4, weights)
    }

    /// Blocks that start while the launch before is ending may land two to a multiprocessor, and leave others idle. So where
    /// each could have its own, they are kept apart.
    fn stays_apart(self, weights: Format, [across, down, _]: [usize; 3], caps: &Capabilities) -> bool {
        /// With fewer weights, the early start gains more than the crowding costs.
        const FEWEST_APART_BYTES: usize = 6 << 20;
        let cluster = self.tiling.cluster;
        self.fused
            && caps.features.dependent_launch
            && weights.codes_bytes() >= FEWEST_APART_BYTES
            && across.saturating_mul(down) <= cluster * caps.clusters_at_once(cluster, 1)
    }

    /// The shared memory that a launch asks for. To stay apart, it is more than two blocks can have.
    fn claimed_bytes(self, weights: Format, grid: [usize; 3], caps: &Capabilities) -> usize {
        let least =
            if self.stays_apart(weights, grid, caps) { caps.limits.shared_bytes as usize / 2 + 1 } else { 0 };
        self.shared_bytes(weights).max(least)
    }

    fn shared_bytes(self, weights: Format) -> usize {
        self.a_bytes(weights) + self.tiling.reduction_bytes()
    }

    /// The rounds of weights, for all running warps, that take an eighth of L2. More would evict each other.
    fn prefetch_rounds(self, weights: Format, grid: [usize; 3], caps: &Capabilities) -> usize {
        let warps = (grid[0] * self.tiling.warps()).min(16 * multiprocessors(caps));
        (caps.l2_bytes as usize / 8 / (warps * self.tiling.n_tiles * tile_step_bytes(weights))).clamp(2, 16)
    }

    fn kernel(self, product: &Product, caps: &Capabilities) -> Specialised<MultiplyArguments> {
        let Self { fused, fp4, tiling: tiling @ Tiling { n_tiles, m_tiles, n_warps, k_warps, cluster } } =
            self;
        let (layout, a_type) = (product.weights.layout().into(), product.activations.a_type());
        let encoding = product.weights.encoding().into();
        if !fused {
            return Streamed {
                n_tiles,
                m_tiles,
                n_warps,
                k_warps,
                cluster,
                encoding,
                layout,
                fp4,
                a_type,
                biased: product.biased,
                stages: STAGES,
            }
            .on(caps);
        }
        // Half a warp loads a step of a row.
        let loads = (tiling.split_steps(product.weights) * tiling.rows())
            .div_ceil(2 * tiling.warps())
            .min(MOST_LOADS);
        let quantized = product.activations.is_quantized();
        Fused {
            n_tiles,
            m_tiles,
            n_warps,
            k_warps,
            cluster,
            encoding,
            layout,
            fp4,
            quantized,
            a_type,
            biased: product.biased,
            loads,
        }
        .on(caps)
    }
}

impl Family<Product> for MmaSync {
    fn candidates() -> Vec<Self> {
        Self::widened().chain(Self::in_fp4()).collect()
    }

    fn kernels() -> Vec<&'static Declaration> {
        vec![Fused::DECLARATION, Streamed::DECLARATION, StageFragments::DECLARATION, nvfp4_staging::KERNEL]
    }

    fn kind(&self, _: &Product, _: &Capabilities) -> &'static str {
        self.kernel_name()
    }

    fn fits(&self, product: &Product, caps: &Capabilities) -> bool {
        let fp4_unit = product.fp4_unit(MatrixUnit::BlockScaledMma, MatrixUnit::BlockScaledMmaNvfp4);
        let has_fp4 = fp4_unit.is_some_and(|unit| caps.has(unit)) && !(self.fused && product.is_all_nvfp4());
        caps.has(MatrixUnit::MmaSync)
            && (!self.fp4 || has_fp4)
            && self.tiling.fits(product.weights, caps)
            && self.shared_bytes(product.weights) <= caps.limits.shared_bytes as usize
    }

    /// Instruction issue, one warp's latency and memory overlap in part, so they are added as norms are.
    fn microseconds(&self, product: &Product, caps: &Capabilities) -> Option<f64> {
        /// The registers of a multiprocessor, for each lane of a warp.
        const REGISTERS: usize = 2048;
        const SCHEDULERS: f64 = 4.0;
        /// In FP4 a step has a quarter of the products and of the copying, and some shuffles.
        const FP4_STEP: f64 = 0.3;
        let Self { fused, fp4, tiling: tiling @ Tiling { n_tiles, m_tiles, n_warps, k_warps, cluster } } =
            *self;
        let Product { m, weights, activations, ref rates, .. } = *product;

        let by_registers = REGISTERS / (BASE_REGISTERS + n_tiles * (4 * m_tiles + 16)) / tiling.warps();
        let by_shared = caps.blocks_in_shared(self.claimed_bytes(weights, tiling.grid(weights, m), caps));
        let room = by_shared.min(by_registers).max(1);
        let load @ Load { waves, blocks } = tiling.load(weights, m, room, caps);

        let steps = tiling.split_steps(weights);
        let rounds = steps.div_ceil(k_warps) as f64;
        let copy = if fused { 0.0 } else { rates.mma_copy_issue * m_tiles as f64 / n_warps as f64 };
        let tile_step = rates.mma_widen_issue * weights.encoding().traits().widening
            + rates.mma_product_issue * m_tiles as f64;
        let step = (n_tiles as f64 * tile_step + copy) * if fp4 { FP4_STEP } else { 1.0 };
        let loads =
            if fused { (steps * m.min(tiling.rows())).div_ceil(TILE_M * tiling.warps()) as f64 } else { 0.0 };

        let quantize = if activations.is_quantized() { rates.mma_quantize_issue } else { 0.0 };
        let warp_issue = rounds * step + loads * (rates.mma_load_a_issue + quantize) + rates.mma_warp_issue;
        let reduction = tiling.reduction_bytes() as f64 / rates.mma_reduction_bytes_per_us;
        let issue = blocks * (tiling.warps() as f64 / SCHEDULERS * warp_issue + reduction);
        let round = rates.mma_step_stretch * step + rates.mma_round_latency;
        let latency = waves * (rounds * round + loads * rates.mma_load_a_latency);
        let memory = weights.codes_bytes() as f64 / rates.memory_bytes_per_us;
        let clusters = if cluster > 1 { waves * rates.mma_cluster_latency } else { 0.0 };
        let launches = if fused { rates.fused_launch } else { rates.streamed_launches };
        let crowding = if load.may_crowd(room) { rates.mma_crowding } else { 1.0 };
        Some(
            crowding * (issue.powi(3) + latency.powi(3)).cbrt().hypot(memory)
                + clusters
                + (k_warps * cluster) as f64 * rates.mma_split_latency
                + launches
                + if fp4 { 0.0 } else { product.rounding_microseconds() },
        )
    }

    fn plan(&self, product: &Product, caps: &Capabilities) -> Result<Plan> {
        let (Product { weights, activations, .. }, tiling) = (*product, self.tiling);
        let mut planner =
            if self.fp4 { Planner::for_quantizing(product, caps) } else { Planner::new(product, caps) };
        let (multiply, is_native_nvfp4) = (self.kernel(product, caps), self.fp4 && product.is_all_nvfp4());
        let (k_blocks, scale_carry) = (weights.blocks(), activations.scale_carry());
        let block_fragments = weights.steps() * tiling.m_tiles;
        let most_blocks =
            (MOST_STAGED_BYTES / FRAGMENT_BYTES / block_fragments).clamp(1, caps.limits.grid[1] as usize);
        for rows in pieces(0..product.m, most_blocks * tiling.rows()) {
            let m = rows.len();
            let (grid, mut a, mut scratch) = (tiling.grid(weights, m), planner.a(&rows), planner.scratch);
            let fragments_bytes = grid[1] * block_fragments * fragment_bytes(self.fp4, weights);
            if is_native_nvfp4 {
                // The input scales follow the fragments.
                let scales_bytes = grid[1] * tiling.rows() * size_of::<f32>();
                a = scratch.take(&mut planner.plan, fragments_bytes + scales_bytes);
                let part = |start: usize, bytes: usize| a.slot.region(a.offset + start as u64, bytes as u64);
                let to = Staged {
                    codes_and_scales: part(0, fragments_bytes),
                    input_scales: part(fragments_bytes, scales_bytes),
                };
                StageNvfp4 { rows: tiling.rows(), for_mma_sync: true }.launch(
                    &mut planner,
                    product,
                    caps,
                    &rows,
                    to,
                );
            } else if !self.fused {
                let fragments = scratch.take(&mut planner.plan, fragments_bytes);
                let stage = StageFragments { fp4: self.fp4, quantized: activations.is_quantized() }.on(caps);
                let arguments =
                    StageArguments { a, fragments, m, k_blocks, m_tiles: tiling.m_tiles, scale_carry };
                let blocks = (m.div_ceil(STAGED_ROWS) * weights.steps()).div_ceil(2 * STAGING_WARPS);
                let launch = planner.plan.call(stage, arguments, [blocks, 1, 1], WARP * STAGING_WARPS);
                launch.dependent = caps.features.dependent_launch;
                a = fragments;
            }
            let arguments = MultiplyArguments {
                a,
                codes: planner.weights.codes,
                scales: planner.weights.scales,
                tensor_scales: planner.weights.tensor_scales,
                input_scale: if is_native_nvfp4 {
                    WIDENED_SHARE.to_bits()
                } else {
                    activations.input_scale()
                },
                bias: planner.bias,
                c: planner.c(&rows),
                m,
                n: weights.rows(),
                k_blocks,
                split_steps: tiling.split_steps(weights),
                reduction_offset: self.a_bytes(weights),
                scale_carry,
                prefetch_rounds: self.prefetch_rounds(weights, grid, caps),
            };
            let launch = planner.plan.call(multiply.clone(), arguments, grid, WARP * tiling.warps());
            launch.shared(self.claimed_bytes(weights, grid, caps)).cluster = tiling.cluster as u32;
            launch.dependent = caps.features.dependent_launch;
        }
        Ok(planner.plan)
    }
}
