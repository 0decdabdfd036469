//! The launches that sort rows by their experts, and multiply them in groups. They mirror kernels-cuda/src/experts.

use gpu_core::{ArtifactFormat, Capabilities, Error, Kernel, Region, Result, pieces};
use kernwright_kernels_cuda::EXPERTS_IMAGE;

use super::MOST_EXPERTS;
use super::plan::{Planner, Stack};
use super::tiling::{Block, Tiling};
use crate::kernels::{
    MOST_ITERATIONS, Portable, STAGED_BLOCK_BYTES, THREADS, WGSL_TILE, bands, expect_short_products, items,
    most_items,
};
use crate::matmul::split::steps;
use crate::{Activations, Format};

const GROUP_BYTES: usize = 16;
/// A row of a plane of the image, which has two blocks.
const LINE_BYTES: usize = 128;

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

/// The most rows that can be sorted at once, where each has so many `blocks` in A and `c_bytes` in C.
pub(super) fn most_rows(caps: &Capabilities, blocks: usize, c_bytes: usize) -> usize {
    if caps.accepts(ArtifactFormat::CudaSource) {
        return usize::MAX;
    }
    // A row's group and its place in the order take less than three groups, with all padding.
    let scratch = blocks * STAGED_BLOCK_BYTES + 3 * GROUP_BYTES;
    let routed = if caps.cuts_loops_short() {
        MOST_ITERATIONS * THREADS / routing_steps(c_bytes / 2)
    } else {
        usize::MAX
    };
    most_items(caps, scratch.max(c_bytes)).min(routed).max(1)
}

/// The loop iterations that routing a row can take, over all threads, if it has so many `halves` in C.
fn routing_steps(halves: usize) -> usize {
    2 + halves + THREADS / WGSL_TILE[0]
}

/// Some rows of C, in groups of one expert each.
pub(super) struct Sorted {
    rows: usize,
    tiling: Tiling,
    groups: Region,
    /// The groups, along the grid's y and z.
    grid: [usize; 2],
    /// The products that have been planned.
    products: usize,
}

impl Sorted {
    /// Launches the routing of so many `rows` for all of `stacks`. Where counts leave rows out, it zeroes those of `c`.
    pub(super) fn new(
        planner: &mut Planner<'_>,
        (rows, stacks): (usize, &[Format]),
        routing: Routing,
        c: Option<Region>,
    ) -> Result<Self> {
        expect_countable(rows)?;
        let (caps, halves) = (planner.caps, c.map_or(0, |c| c.bytes as usize / 2 / rows));
        caps.expect_short_loops(rows * routing_steps(halves) / THREADS, MOST_ITERATIONS)?;
        let (tiling, experts) = (Tiling::new(rows, stacks, planner.activations, caps), stacks[0].experts());
        let (group_rows, is_cuda) = (tiling.group_rows(caps), caps.accepts(ArtifactFormat::CudaSource));
        // Each of a layer's pipelined products counts its tiles in a group of its own.
        let count = rows.min(rows / group_rows + experts).max(1 + usize::from(tiling.is_pipelined()));
        let depth = count.div_ceil(caps.limits.grid[1] as usize);
        let grid = [count.div_ceil(depth), depth];
        // Room for the smallest groups, so that scratch never shrinks as the rows grow.
        let groups = planner.reserve((rows + depth) * GROUP_BYTES + 4 * rows);
        let (kind, routing, words, taken) = match routing {
            Routing::Single => (0, groups, 1, 0),
            Routing::Counts(counts, words, taken) => (1, counts, words, taken),
            Routing::Ids(ids, words) => (2, ids, words, 0),
        };
        let scalars = [kind, words, rows, experts, group_rows, grid[0] * depth, halves];
        let kernel = Portable::Route.kernel(caps).with("MOST_EXPERTS", MOST_EXPERTS as i32);
        let (blocks, threads) =
            if is_cuda && rows > 4 * THREADS { (rows.div_ceil(1024).min(32), 1024) } else { (1, THREADS) };
        (planner.plan.launch(kernel, [blocks, 1, 1], threads))
            .shared(if is_cuda { 12 * (experts + 1) } else { 0 })
            .regions([routing, groups, c.unwrap_or(groups)])
            .scalars(scalars.into_iter().chain((!is_cuda).then_some(taken)))
            .dependent = caps.features.dependent_launch;
        Ok(Self { rows, tiling, groups, grid, products: 0 })
    }

    fn reserve_image(&self, planner: &mut Planner<'_>, weights: Format) -> Region {
        // Whole lines copy fastest, and scratch is usually aligned for them.
        planner.reserve_aligned(self.rows * weights.blocks().div_ceil(2) * LINE_BYTES, LINE_BYTES)
    }

    /// Gathers the groups' rows of `a` as wgmma reads them.
    fn image(&self, planner: &mut Planner<'_>, a: Region, sharing: usize, weights: Format) -> Region {
        let image = self.reserve_image(planner, weights);
        let kernel = Kernel::from_text(ArtifactFormat::CudaSource, "experts_image", EXPERTS_IMAGE);
        let ([across, depth], quarters) =
            (self.grid, 4 * self.tiling.group_rows(planner.caps) * steps(weights));
        let grid = [quarters.div_ceil(THREADS) * across * depth, 1, 1];
        (planner.plan.launch(kernel, grid, THREADS))
            .regions([a, image, self.groups])
            .scalars([weights.blocks(), across * depth, sharing])
            .dependent = true;
        image
    }

    /// `a` as the kernel reads it. Each of its rows serves `sharing` consecutive rows of C.
    fn operand(
        &self,
        planner: &mut Planner<'_>,
        a: Region,
        sharing: usize,
        weights: Format,
    ) -> Result<Region> {
        let a = planner.rounded(a, weights.blocks())?;
        Ok(if self.tiling.is_pipelined() { self.image(planner, a, sharing, weights) } else { a })
    }

    /// Multiplies `a`, which has a row for each of `c`.
    pub(super) fn multiply(
        &mut self,
        planner: &mut Planner<'_>,
        a: Region,
        stack: Stack,
        c: Region,
    ) -> Result<()> {
        let a = self.operand(planner, a, 1, stack.format)?;
        self.product(planner, (a, 1), stack, (c, false))
    }

    /// Takes each token of `x` through both stacks, for each of its `top_k` choices.
    pub(super) fn multiply_twice(
        &mut self,
        planner: &mut Planner<'_>,
        (x, top_k): (Region, usize),
        [up, down]: [Stack; 2],
        c: Region,
    ) -> Result<()> {
        // Unless its result must be rounded again, the first product writes the second's image.
        let is_imaged = self.tiling.is_pipelined() && planner.activations == Activations::Bf16;
        let hidden = match is_imaged {
            true => self.reserve_image(planner, down.format),
            false => planner.reserve(2 * self.rows * down.format.columns()),
        };
        if up.format.rows() > 0 {
            let x = self.operand(planner, x, top_k, up.format)?;
            self.product(planner, (x, top_k), up, (hidden, is_imaged))?;
        }
        if is_imaged {
            self.product(planner, (hidden, 1), down, (c, false))
        } else {
            self.multiply(planner, hidden, down, c)
        }
    }

    fn product(
        &mut self,
        planner: &mut Planner<'_>,
        (a, sharing): (Region, usize),
        stack @ Stack { format, slots, .. }: Stack,
        (c, is_imaged): (Region, bool),
    ) -> Result<()> {
        let (caps, one, n, [across, depth]) =
            (planner.caps, format.with_experts(1)?, format.rows(), self.grid);
        expect_short_products(caps, format.blocks())?;
        let Block { kernel, columns, threads, shared, staying } =
            self.tiling.block(format, planner.activations, caps)?;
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
        let (kernel, finish) = stack.finishing(
            kernel
                .with("LAYOUT", format.layout().code() as i32)
                .with("QUANTIZED", 0)
                .with("IMAGED", is_imaged.into()),
        )?;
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
            let regions = [a, codes, scales, planner.plan.whole(slots[2]), c, self.groups];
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
                true => vec![(!planner.routing_is_ready).into(), self.products],
                false => vec![band.start, n],
            };
            let launch = planner.plan.launch(kernel.clone(), grid(band.len()), threads);
            launch.shared(shared).scalars(own.into_iter().chain(finish).chain(last));
            launch.regions(regions.map(|region| if region.bytes == 0 { self.groups } else { region }));
            launch.dependent = !is_portable && caps.features.dependent_launch;
        }
        planner.routing_is_ready = !is_portable;
        self.products += 1;
        Ok(())
    }
}
