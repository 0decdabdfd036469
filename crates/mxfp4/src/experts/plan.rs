//! The launches that grouped multiplications and layers are made of. They mirror kernels-cuda/src/experts.

use gpu_core::{
    ArtifactFormat, Capabilities, ElementType, Error, Kernel, MatrixUnit, Plan, Region, Result, SlotId,
    pieces,
};
use kernwright_kernels_cuda::EXPERTS_TENSOR;

use super::{Epilogue, MOST_EXPERTS};
use crate::codec::{launch_decode, launch_encode};
use crate::format::BLOCK_BYTES;
use crate::kernels::{
    PORTABLE_SHARED_BYTES, PORTABLE_SIDE, Portable, STAGED_BLOCK_BYTES, THREADS, VECTOR, WGSL_THREADS,
    WGSL_TILE, declare_weights, expect_short_loops, expect_short_products, items, launch_stage, most_items,
    type_code,
};
use crate::{Activations, BLOCK, Format};

const GROUP_BYTES: usize = 16;
const NO_TYPE: usize = 3;
/// A warp's tiles of 16 weight rows, and a block's warps.
const N_TILES: usize = 2;
const WARPS: usize = 8;
/// After the most rows that an average expert has for it: a group's tiles of 8 rows, and the warps along K.
const TILINGS: [(usize, usize, usize); 4] = [(4, 1, 4), (10, 2, 2), (24, 4, 2), (usize::MAX, 8, 1)];

/// What says where the rows go, with the words of its integers.
pub(super) enum Routing {
    Single,
    Counts(Region, usize),
    Ids(Region, usize),
}

/// A stack of weights among a plan's slots.
#[derive(Clone, Copy)]
pub(super) struct Stack {
    format: Format,
    epilogue: Epilogue,
    /// The codes, scales and bias.
    slots: [SlotId; 3],
}

impl Stack {
    pub(super) fn declare(plan: &mut Plan, format: Format, epilogue: Epilogue) -> Self {
        let size = epilogue.bias.map_or(0, ElementType::bytes);
        let [codes, scales] = declare_weights(plan, format);
        let bias = plan.input("bias", (format.experts() * format.rows() * size) as u64, size.max(1) as u64);
        Self { format, epilogue, slots: [codes, scales, bias] }
    }
}

/// The rows at which each tiling starts, and one above them all.
pub(super) fn thresholds(experts: usize) -> impl Iterator<Item = usize> {
    TILINGS.into_iter().map(move |(most, ..)| most.saturating_add(1).saturating_mul(experts))
}

/// Plans the work on some rows of C, in scratch that it takes from the start.
pub(super) struct Planner<'a> {
    plan: &'a mut Plan,
    caps: &'a Capabilities,
    activations: Activations,
    scratch: SlotId,
    used: usize,
    /// As in [`TILINGS`], unless the portable kernel serves.
    tiling: Option<(usize, usize)>,
    groups: Region,
    /// The groups, along the grid's y and z.
    group_grid: [usize; 2],
    has_multiplied: bool,
}

impl<'a> Planner<'a> {
    /// Starts with the launch that routes. Where counts leave rows out, it zeroes those of `c`.
    pub(super) fn new(
        plan: &'a mut Plan,
        caps: &'a Capabilities,
        activations: Activations,
        [rows, experts]: [usize; 2],
        routing: Routing,
        c: Option<Region>,
    ) -> Result<Self> {
        if rows > 1 << 30 {
            return Err(Error::Unsupported(format!("{rows} rows are too many for one call; split them")));
        }
        let halves = c.map_or(0, |c| c.bytes as usize / 2 / rows);
        expect_short_loops(caps, rows * (2 + halves) / THREADS + rows / WGSL_TILE[0])?;
        let has_cores = caps.has(MatrixUnit::MmaSync) && caps.accepts(ArtifactFormat::CudaSource);
        let tiling = TILINGS
            .into_iter()
            .find(|&(most, ..)| rows / experts <= most)
            .map(|(_, tiles, warps)| (tiles, warps));
        let tiling = tiling.filter(|_| has_cores && activations != Activations::F16);
        let portable_rows =
            if caps.accepts(ArtifactFormat::CudaSource) { PORTABLE_SIDE } else { WGSL_TILE[0] };
        let group_rows = tiling.map_or(portable_rows, |(tiles, _)| 8 * tiles);
        let count = rows.min(rows / group_rows + experts);
        let depth = count.div_ceil(caps.limits.grid[1] as usize);
        let (scratch, group_grid) = (SlotId(plan.slots.len() - 1), [count.div_ceil(depth), depth]);
        let groups = scratch.region(0, 0);
        let mut planner = Self {
            plan,
            caps,
            activations,
            scratch,
            used: 0,
            tiling,
            groups,
            group_grid,
            has_multiplied: false,
        };
        // Room for the smallest groups, so that scratch never shrinks as the rows grow.
        let groups = planner.reserve((rows + depth) * GROUP_BYTES + 4 * rows);
        planner.groups = groups;
        let (kind, routing, words) = match routing {
            Routing::Single => (0, groups, 1),
            Routing::Counts(counts, words) => (1, counts, words),
            Routing::Ids(ids, words) => (2, ids, words),
        };
        let kernel = Portable::Route.kernel(caps).with("MOST_EXPERTS", MOST_EXPERTS as i32);
        (planner.plan.launch(kernel, [1; 3], THREADS))
            .shared(if caps.accepts(ArtifactFormat::CudaSource) { 8 * (experts + 1) } else { 0 })
            .regions([routing, groups, c.unwrap_or(groups)])
            .scalars([kind, words, rows, experts, group_rows, group_grid[0] * depth, halves]);
        Ok(planner)
    }

    pub(super) fn reserve(&mut self, bytes: usize) -> Region {
        let (start, bytes, size) = (self.used, bytes.max(1), &mut self.plan.slots[self.scratch.0].bytes);
        self.used += bytes.next_multiple_of(VECTOR as usize);
        *size = (*size).max(self.used as u64);
        self.scratch.region(start as u64, bytes as u64)
    }

    /// `a` as the kernels multiply it: itself, the bf16 values of its codes, or in WGSL staged.
    fn rounded(&mut self, a: Region, row_blocks: usize) -> Result<Region> {
        if !self.caps.accepts(ArtifactFormat::CudaSource) {
            let staged = self.reserve(a.bytes as usize / (2 * BLOCK) * STAGED_BLOCK_BYTES);
            return launch_stage(self.plan, self.caps, self.activations, row_blocks, [a, staged])
                .map(|()| staged);
        }
        let (Activations::Mxfp4(rule), blocks @ 1..) = (self.activations, a.bytes as usize / (2 * BLOCK))
        else {
            return Ok(a);
        };
        let [values, codes, scales] = [2 * BLOCK, BLOCK_BYTES, 1].map(|size| self.reserve(blocks * size));
        launch_encode(self.plan, self.caps, ElementType::Bf16, rule, blocks, [a, codes, scales])?;
        launch_decode(self.plan, self.caps, ElementType::Bf16, blocks, [values, codes, scales])?;
        self.has_multiplied = false;
        Ok(values)
    }

    /// Each row of `a` serves `sharing` consecutive rows of `c`.
    pub(super) fn multiply(
        &mut self,
        a: Region,
        sharing: usize,
        Stack { format, epilogue, slots }: Stack,
        c: Region,
    ) -> Result<()> {
        let (a, caps, one) = (self.rounded(a, format.blocks())?, self.caps, format.with_experts(1)?);
        let (n, [across, depth]) = (format.rows(), self.group_grid);
        expect_short_products(caps, format.blocks())?;
        let (kernel, grid, threads, shared) = match self.tiling {
            Some((m_tiles, k_warps)) => {
                let kernel = Kernel::from_text(ArtifactFormat::CudaSource, "experts_tensor", EXPERTS_TENSOR);
                let constants = [
                    ("N_TILES", N_TILES),
                    ("M_TILES", m_tiles),
                    ("N_WARPS", WARPS / k_warps),
                    ("K_WARPS", k_warps),
                    ("TEAM", 1),
                    ("F16_ROWS", 0),
                    ("FP4", 0),
                ];
                let kernel = constants
                    .into_iter()
                    .fold(kernel, |kernel, (name, value)| kernel.with(name, value as i32));
                // Two rounds of fragments, and then the warps' sums.
                let shared = m_tiles * (2 * k_warps * 2048).max(WARPS * N_TILES * 512);
                (kernel, [n.div_ceil(16 * N_TILES * WARPS / k_warps), across, depth], THREADS, shared)
            }
            None if caps.accepts(ArtifactFormat::CudaSource) => {
                let kernel = Portable::Grouped
                    .typed(caps, self.activations.element())?
                    .with("SHARED_BYTES", PORTABLE_SHARED_BYTES as i32);
                (
                    kernel,
                    caps.folded_grid(n.div_ceil(PORTABLE_SIDE) * across * depth),
                    THREADS,
                    PORTABLE_SHARED_BYTES,
                )
            }
            None => (
                Portable::Grouped.kernel(caps),
                caps.folded_grid(n.div_ceil(WGSL_TILE[1]) * across * depth),
                WGSL_THREADS,
                0,
            ),
        };
        let kernel = kernel.with("LAYOUT", format.layout().code() as i32).with("QUANTIZED", 0);
        let swiglu = epilogue.swiglu.unwrap_or_default();
        let finish = [
            epilogue.bias.map_or(Ok(NO_TYPE), type_code)?,
            type_code(epilogue.output)?,
            epilogue.swiglu.is_some().into(),
            swiglu.alpha.to_bits() as usize,
            swiglu.limit.to_bits() as usize,
        ];
        let strides = [one.codes_bytes(), one.scales_bytes()];
        for experts in pieces(0..format.experts(), most_items(caps, strides[0])) {
            let [codes, scales] = [0, 1].map(|part| items(slots[part], &experts, strides[part]));
            // What is empty is never read, but the kernel must still be given a region.
            let regions = [a, codes, scales, self.plan.whole(slots[2]), c, self.groups];
            let own = [
                n,
                format.blocks(),
                across * depth,
                experts.start,
                experts.len(),
                strides[0],
                strides[1],
                sharing,
            ];
            let launch = self.plan.launch(kernel.clone(), grid, threads);
            launch.shared(shared).scalars(own.into_iter().chain(finish));
            launch.regions(regions.map(|region| if region.bytes == 0 { self.groups } else { region }));
            launch.dependent = self.has_multiplied && self.tiling.is_some() && caps.features.dependent_launch;
        }
        self.has_multiplied = true;
        Ok(())
    }
}
