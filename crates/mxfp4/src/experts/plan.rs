//! The launches that grouped multiplications and layers are made of. They mirror kernels-cuda/src/experts.

use gpu_core::{
    ArtifactFormat, Capabilities, ElementType, Error, Kernel, Plan, Region, Result, SlotId, pieces,
};
use kernwright_kernels_cuda::EXPERTS_IMAGE;

use super::tiling::{Block, MOST_SELF_ROUTED, Tiling};
use super::{Epilogue, MOST_EXPERTS};
use crate::codec::{launch_decode, launch_encode};
use crate::format::BLOCK_BYTES;
use crate::kernels::{
    Portable, STAGED_BLOCK_BYTES, THREADS, VECTOR, WGSL_TILE, bands, declare_weights, expect_short_loops,
    expect_short_products, items, launch_stage, most_items, most_iterations, type_code,
};
use crate::matmul::pipelined::ROW_STEP_BYTES;
use crate::matmul::split::steps;
use crate::{Activations, BLOCK, Format};

const GROUP_BYTES: usize = 16;
const NO_TYPE: usize = 3;

/// Fails if the kernels' 32-bit indices could not count so many `rows`.
pub(super) fn expect_countable(rows: usize) -> Result<()> {
    if rows > 1 << 30 {
        return Err(Error::Unsupported(format!("{rows} rows are too many for one call; split them")));
    }
    Ok(())
}

/// What says where the rows go, with the words of its integers.
pub(super) enum Routing {
    Single,
    /// The last is the rows that earlier pieces have taken, which only WGSL needs.
    Counts(Region, usize, usize),
    Ids(Region, usize),
}

/// The most rows that one [`Planner`] can take, where each has so many `blocks` in A and `c_bytes` in C.
pub(super) fn most_rows(caps: &Capabilities, blocks: usize, c_bytes: usize) -> usize {
    if caps.accepts(ArtifactFormat::CudaSource) {
        return usize::MAX;
    }
    // A row's group and its place in the order take less than three groups, with all padding.
    let scratch = blocks * STAGED_BLOCK_BYTES + 3 * GROUP_BYTES;
    let routed = most_iterations(caps).saturating_mul(THREADS) / routing_steps(c_bytes / 2);
    most_items(caps, scratch.max(c_bytes)).min(routed).max(1)
}

/// The loop iterations that routing a row can take, over all threads, if it has so many `halves` in C.
fn routing_steps(halves: usize) -> usize {
    2 + halves + THREADS / WGSL_TILE[0]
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

/// Plans the work on some rows of C, in scratch that it takes from the start.
pub(super) struct Planner<'a> {
    plan: &'a mut Plan,
    caps: &'a Capabilities,
    activations: Activations,
    scratch: SlotId,
    used: usize,
    rows: usize,
    tiling: Tiling,
    /// The groups, or else the ids, with their words, if blocks route by themselves.
    groups: Region,
    id_words: Option<usize>,
    /// The groups, along the grid's y and z.
    group_grid: [usize; 2],
    /// Whether the last launch lets the next one start only once the groups are there.
    groups_are_ready: bool,
}

impl<'a> Planner<'a> {
    /// Starts with the launch that routes so many `rows` for all of `stacks`, if one is needed.
    /// Where counts leave rows out, it zeroes those of `c`.
    pub(super) fn new(
        plan: &'a mut Plan,
        caps: &'a Capabilities,
        activations: Activations,
        (rows, stacks): (usize, &[Format]),
        routing: Routing,
        c: Option<Region>,
    ) -> Result<Self> {
        expect_countable(rows)?;
        let halves = c.map_or(0, |c| c.bytes as usize / 2 / rows);
        expect_short_loops(caps, rows * routing_steps(halves) / THREADS)?;
        let (tiling, experts) = (Tiling::new(rows, stacks, activations, caps), stacks[0].experts());
        let (group_rows, is_cuda) = (tiling.group_rows(caps), caps.accepts(ArtifactFormat::CudaSource));
        let own_ids = match routing {
            Routing::Ids(ids, words) if rows <= MOST_SELF_ROUTED && tiling == Tiling::Fused => {
                Some((ids, words))
            }
            _ => None,
        };
        let count = if own_ids.is_some() { rows } else { rows.min(rows / group_rows + experts) };
        let depth = count.div_ceil(caps.limits.grid[1] as usize);
        let (scratch, group_grid) = (SlotId(plan.slots.len() - 1), [count.div_ceil(depth), depth]);
        let groups = scratch.region(0, 0);
        let mut planner = Self {
            plan,
            caps,
            activations,
            scratch,
            used: 0,
            rows,
            tiling,
            groups,
            id_words: None,
            group_grid,
            groups_are_ready: false,
        };
        // Room for the smallest groups, so that scratch never shrinks as the rows grow.
        let groups = planner.reserve((rows + depth) * GROUP_BYTES + 4 * rows);
        planner.groups = groups;
        if let Some((ids, words)) = own_ids {
            return Ok(Self { groups: ids, id_words: Some(words), ..planner });
        }
        let (kind, routing, words, taken) = match routing {
            Routing::Single => (0, groups, 1, 0),
            Routing::Counts(counts, words, taken) => (1, counts, words, taken),
            Routing::Ids(ids, words) => (2, ids, words, 0),
        };
        let scalars = [kind, words, rows, experts, group_rows, group_grid[0] * depth, halves];
        let kernel = Portable::Route.kernel(caps).with("MOST_EXPERTS", MOST_EXPERTS as i32);
        (planner.plan.launch(kernel, [1; 3], if is_cuda && rows > 8 * THREADS { 1024 } else { THREADS }))
            .shared(if is_cuda { 8 * (experts + 1) } else { 0 })
            .regions([routing, groups, c.unwrap_or(groups)])
            .scalars(scalars.into_iter().chain((!is_cuda).then_some(taken)))
            .dependent = caps.features.dependent_launch;
        Ok(planner)
    }

    /// Even what is empty must hold one vector, or wgpu would not bind it.
    pub(super) fn reserve(&mut self, bytes: usize) -> Region {
        let (start, bytes, size) =
            (self.used, bytes.max(VECTOR as usize), &mut self.plan.slots[self.scratch.0].bytes);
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
        self.groups_are_ready = false;
        Ok(values)
    }

    /// Gathers the groups' rows of `a` as wgmma reads them.
    fn image(&mut self, a: Region, sharing: usize, weights: Format) -> Region {
        // Whole lines copy fastest, and scratch is usually aligned for them.
        self.used = self.used.next_multiple_of(ROW_STEP_BYTES);
        let image = self.reserve(self.rows * steps(weights) * ROW_STEP_BYTES);
        let kernel = Kernel::from_text(ArtifactFormat::CudaSource, "experts_image", EXPERTS_IMAGE);
        let ([across, depth], quarters) =
            (self.group_grid, 4 * self.tiling.group_rows(self.caps) * steps(weights));
        self.plan
            .launch(
                kernel.with("QUANTIZED", 0).with("F16_ROWS", 0),
                [quarters.div_ceil(THREADS), across, depth],
                THREADS,
            )
            .regions([a, image, self.groups])
            .scalars([weights.blocks(), across * depth, sharing])
            .dependent = true;
        image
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
        let a = if let Tiling::Pipelined { .. } = self.tiling { self.image(a, sharing, format) } else { a };
        let Block { kernel, columns, threads, shared, staying } =
            self.tiling.block(format, self.rows, self.activations, caps)?;
        let is_portable = self.tiling == Tiling::Portable;
        let grid = |n: usize| {
            let grid = [n.div_ceil(columns), across, depth];
            match staying {
                Some(each) => {
                    [(each * caps.multiprocessors.max(1) as usize).min(grid.iter().product()), 1, 1]
                }
                None if is_portable => caps.folded_grid(grid.iter().product()),
                None => grid,
            }
        };
        let kernel = kernel
            .with("LAYOUT", format.layout().code() as i32)
            .with("QUANTIZED", 0)
            .with("SELF_ROUTED", self.id_words.is_some().into())
            .with("GATED", epilogue.swiglu.is_some().into())
            .with("C_TYPE", type_code(epilogue.output)? as i32);
        let swiglu = epilogue.swiglu.unwrap_or_default();
        let finish = [
            epilogue.bias.map_or(Ok(NO_TYPE), type_code)?,
            swiglu.alpha.to_bits() as usize,
            swiglu.limit.to_bits() as usize,
        ];
        let strides = [one.codes_bytes(), one.scales_bytes()];
        let stacks = pieces(0..format.experts(), most_items(caps, strides[0]));
        for (experts, band) in
            stacks.flat_map(|experts| bands(caps, [one]).map(move |band| (experts.clone(), band)))
        {
            // From the band of the first of these experts to that of the last.
            let [mut codes, mut scales] =
                one.band([0, 1].map(|part| items(slots[part], &experts, strides[part])), &band);
            codes.bytes += ((experts.len() - 1) * strides[0]) as u64;
            scales.bytes += ((experts.len() - 1) * strides[1]) as u64;
            // What is empty is never read, but the kernel must still be given a region.
            let regions = [a, codes, scales, self.plan.whole(slots[2]), c, self.groups];
            let own = [
                band.len(),
                format.blocks(),
                across * depth,
                experts.start,
                experts.len(),
                strides[0],
                strides[1],
                sharing,
            ];
            // Only bindings make more than one band.
            let last = match caps.accepts(ArtifactFormat::CudaSource) {
                true => [(!self.groups_are_ready).into(), self.id_words.unwrap_or(0)],
                false => [band.start, n],
            };
            let launch = self.plan.launch(kernel.clone(), grid(band.len()), threads);
            launch.shared(shared).scalars(own.into_iter().chain(finish).chain(last));
            launch.regions(regions.map(|region| if region.bytes == 0 { self.groups } else { region }));
            launch.dependent = !is_portable && caps.features.dependent_launch;
        }
        self.groups_are_ready = !is_portable;
        Ok(())
    }
}
