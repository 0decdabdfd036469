//! The plan of every family that sorts rows by their experts: route, multiply in groups, and in a layer combine.

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{ArtifactFormat, Capabilities, Plan, Region, Result, Scratch, pieces};
use kernwright_kernels_cuda as cuda;
use kernwright_kernels_wgsl as wgsl;

use super::epilogue::MOST_EXPERTS;
use super::planner::{EpilogueScalars, Piece, Planner, Stack, plan_layer};
use super::problem::{GroupedProblem, LayerProblem, Work, index_words};
use crate::kernels::{
    LINE_BYTES, MOST_ITERATIONS, THREADS, Type, VALUE_BYTES, VECTOR, items, most_items, present,
};
use crate::portable::{STAGED_BLOCK_BYTES, WGSL_ROWS};

/// The size of `Group` in kernels-cuda/src/experts/groups.cuh.
const GROUP_BYTES: usize = 16;

gpu_core::choices! {
    /// What says where the rows go: nothing, since there is one expert; each expert's count of consecutive rows; or
    /// each row's expert.
    enum RoutingKind { Single, Counts, Ids }
}

gpu_core::arguments! {
    pub(super) struct RouteArguments {
        /// The counts or the ids.
        routing: Option<Region> as { cuda: "const u32", wgsl: "u32" },
        /// The groups, and then the order.
        groups: Region as { cuda: "Group", wgsl: "u32" },
        /// Where counts may leave rows out, the result, in which those are zeroed.
        c: Option<Region> as { cuda: "u16", wgsl: "atomic<u32>" },
        kind: RoutingKind,
        /// The 32-bit words of a count or an id.
        index_words: usize,
        rows: usize,
        experts: usize,
        /// The most rows in a group.
        group_rows: usize,
        group_count: usize,
        /// The 16-bit halves in a row of `c`, or 0.
        c_halves: usize,
        /// The counted rows that earlier launches have taken. CUDA takes all rows at once, so there it is 0.
        earlier_rows: usize,
    }
}

gpu_core::kernel! {
    pub(super) struct Route {
        most_experts: usize = MOST_EXPERTS,
    }
    entry: "experts_route",
    sources: [cuda::source("experts/route.cu").with_types("experts/groups.cuh"), wgsl::source("experts/route.wgsl")],
    arguments: RouteArguments,
}

gpu_core::arguments! {
    pub(super) struct CombineArguments {
        /// By token, then by choice, and then by column.
        outputs: Region as { cuda: "const float", wgsl: "u32" },
        /// The ids.
        routing: Region as { cuda: "const u32", wgsl: "u32" },
        gates: Region as { cuda: "const char", wgsl: "u32" },
        c: Region as { cuda: "char", wgsl: "atomic<u32>" },
        tokens: usize,
        columns: usize,
        top_k: usize,
        experts: usize,
        /// The 32-bit words of an id.
        index_words: usize,
        gates_type: Type,
        c_type: Type,
    }
}

gpu_core::kernel! {
    pub(super) struct Combine {}
    entry: "experts_combine",
    sources: [cuda::source("experts/combine.cu"), wgsl::source("experts/combine.wgsl")],
    arguments: CombineArguments,
}

pub(super) const ROUTE: &Declaration = Route::DECLARATION;
pub(super) const COMBINE: &Declaration = Combine::DECLARATION;

gpu_core::arguments! {
    /// Those of every grouped multiplication in CUDA or HIP.
    pub(super) struct GroupedArguments {
        /// Its rows, or their K-slices for TMA. It and the weights are absent if K is 0.
        a: Option<Region> as { cuda: "const char" },
        /// Where `a` has the codes of plain MXFP4, or of E4M3 for TMA, their scales.
        a_scales: Option<Region> as { cuda: "const char" },
        codes: Option<Region> as { cuda: "const char" },
        scales: Option<Region> as { cuda: "const char" },
        tensor_scales: Option<Region> as { cuda: "const float" },
        bias: Option<Region> as { cuda: "const char" },
        c: Region as { cuda: "char" },
        /// The groups, and then the order.
        groups: Region as { cuda: "Group" },
        n: usize,
        k_blocks: usize,
        group_count: usize,
        /// The bytes from one expert's codes to the next's.
        codes_stride: usize,
        scales_stride: usize,
        /// The consecutive rows of C that come from one row of A.
        fan_out: usize,
        /// The rule, for a kernel that quantises A itself.
        scale_carry: u32,
        epilogue: EpilogueScalars,
        /// Whether the launch before this one may have made the groups.
        waits_for_routing: bool,
        /// How many products have had these groups before: 0 or 1.
        earlier_products: usize,
    }
}

/// Rows in groups, each of which has one expert.
#[derive(Clone, Copy)]
pub(super) struct Groups {
    pub(super) region: Region,
    pub(super) rows: usize,
    /// The groups along a grid's y and z. The last may be empty.
    pub(super) grid: [usize; 2],
}

impl Groups {
    pub(super) fn count(self) -> usize {
        self.grid[0] * self.grid[1]
    }
}

/// One grouped multiplication.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub(super) groups: Groups,
    pub(super) a: Region,
    /// The consecutive rows of C that come from one row of A.
    pub(super) fan_out: usize,
    pub(super) stack: Stack,
    pub(super) c: Region,
    /// Whether it is a layer's second.
    pub(super) is_second: bool,
}

impl Product {
    /// The same with A as the kernels multiply it.
    pub(super) fn rounded(self, planner: &mut Planner<'_>) -> Self {
        Self { a: planner.rounded(self.a, self.groups.rows / self.fan_out, self.stack.format), ..self }
    }

    pub(super) fn arguments(&self, planner: &Planner<'_>) -> GroupedArguments {
        let Stack { format, weights, bias, epilogue, .. } = self.stack;
        let one = format.with_rows(format.rows());
        GroupedArguments {
            a: present(self.a),
            a_scales: None,
            codes: present(weights.codes),
            scales: present(weights.scales),
            tensor_scales: weights.tensor_scales,
            bias,
            c: self.c,
            groups: self.groups.region,
            n: format.rows(),
            k_blocks: format.blocks(),
            group_count: self.groups.count(),
            codes_stride: one.codes_bytes(),
            scales_stride: one.scales_bytes(),
            fan_out: self.fan_out,
            scale_carry: planner.activations.scale_carry(),
            epilogue,
            waits_for_routing: !planner.routing_is_ready,
            earlier_products: self.is_second.into(),
        }
    }
}

/// A kernel that multiplies groups of rows by their experts.
pub(super) trait Multiplier {
    /// The groups that it needs even where there are fewer rows.
    const FEWEST_GROUPS: usize = 1;

    /// The most rows in a group.
    fn group_rows(&self, caps: &Capabilities) -> usize;

    /// Launches it, after whatever A must go through.
    fn multiply(&self, planner: &mut Planner<'_>, product: Product) -> Result<()>;

    /// Launches a layer's two products, of which the first has no `c` yet and the second no `a`.
    fn multiply_twice(&self, planner: &mut Planner<'_>, up: Product, down: Product) -> Result<()> {
        through_rows(self, planner, up, down)
    }
}

/// Both of a layer's products, with the hidden values between them as plain rows in scratch.
pub(super) fn through_rows<M: Multiplier + ?Sized>(
    multiplier: &M,
    planner: &mut Planner<'_>,
    up: Product,
    down: Product,
) -> Result<()> {
    let hidden = planner.take(down.groups.rows * down.stack.format.columns() * VALUE_BYTES);
    if up.stack.format.rows() > 0 {
        multiplier.multiply(planner, Product { c: hidden, ..up })?;
    }
    multiplier.multiply(planner, Product { a: hidden, ..down })
}

pub(super) fn plan(multiplier: &impl Multiplier, work: &Work, caps: &Capabilities) -> Result<Plan> {
    match work {
        Work::Grouped { problem, is_counted } => plan_grouped(multiplier, problem, *is_counted, caps),
        Work::Layer(problem) => {
            plan_layer(problem, caps, |planner, piece| launch_layer(multiplier, planner, problem, piece))
        }
    }
}

/// The slots are A, the counts, those of the stack, C, and scratch.
fn plan_grouped(
    multiplier: &impl Multiplier,
    problem: &GroupedProblem,
    is_counted: bool,
    caps: &Capabilities,
) -> Result<Plan> {
    let (GroupedProblem { rows, weights, epilogue, .. }, index_words) =
        (*problem, index_words(problem.counts)?);
    let (a_bytes, c_bytes) =
        (VALUE_BYTES * weights.columns(), epilogue.columns(weights) * epilogue.output.bytes());
    let counts_bytes = if is_counted { size_of::<u32>() * index_words * weights.experts() } else { 0 };
    let mut plan = Plan::default();
    let a = plan.typed_input("a", problem.activations.element(), (rows * a_bytes) as u64, VECTOR);
    let counts = plan.typed_input("counts", problem.counts, counts_bytes as u64, size_of::<u32>() as u64);
    let stack = Stack::declare(&mut plan, weights, problem.activations, epilogue)?;
    let c = plan.output("c", (rows * c_bytes) as u64, epilogue.output.bytes() as u64);
    let (mut scratch, counts) = (Scratch::new(&mut plan), present(plan.whole(counts)));
    let stack = stack.readable(&mut plan, caps, &mut scratch);
    let rows = if c_bytes > 0 { rows } else { 0 };
    for rows in pieces(0..rows, most_rows(caps, weights.blocks(), c_bytes)) {
        let (a, c) = (items(a, &rows, a_bytes), items(c, &rows, c_bytes));
        let planner = &mut Planner::new(&mut plan, scratch, caps, problem.activations);
        let routing = Routing {
            kind: if is_counted { RoutingKind::Counts } else { RoutingKind::Single },
            indices: counts,
            index_words,
            rows: rows.len(),
            earlier_rows: rows.start,
            experts: weights.experts(),
            c: Some(c),
        };
        let groups = routing.launch(multiplier, planner)?;
        multiplier.multiply(planner, Product { groups, a, fan_out: 1, stack, c, is_second: false })?;
    }
    Ok(plan)
}

fn launch_layer(
    multiplier: &impl Multiplier,
    planner: &mut Planner<'_>,
    problem: &LayerProblem,
    piece: Piece,
) -> Result<()> {
    /// In CUDA, the columns that a thread combines.
    const THREAD_COLUMNS: usize = 4;
    let (Piece { tokens, routed, y, up, down }, top_k, caps) = (piece, problem.top_k, planner.caps);
    let (rows, experts, columns) = (tokens * top_k, up.format.experts(), down.format.rows());
    let (kind, index_words) = (RoutingKind::Ids, index_words(problem.ids)?);
    let routing =
        Routing { kind, indices: Some(routed.ids), index_words, rows, earlier_rows: 0, experts, c: None };
    let groups = routing.launch(multiplier, planner)?;
    let outputs = planner.take_aligned(rows * columns * size_of::<f32>(), LINE_BYTES);
    let first = Product { groups, a: routed.x, fan_out: top_k, stack: up, c: outputs, is_second: false };
    multiplier.multiply_twice(
        planner,
        first,
        Product { fan_out: 1, stack: down, is_second: true, ..first },
    )?;

    let arguments = CombineArguments {
        outputs,
        routing: routed.ids,
        gates: routed.gates,
        c: y,
        tokens,
        columns,
        top_k,
        experts,
        index_words,
        gates_type: Type::of(problem.gates)?,
        c_type: Type::of(problem.output)?,
    };
    let blocks = match caps.accepts(ArtifactFormat::CudaSource) {
        true => tokens * columns.div_ceil(THREAD_COLUMNS * THREADS),
        false => (tokens * columns).div_ceil(THREADS),
    };
    let launch = planner.plan.call(Combine {}.on(caps), arguments, caps.folded_grid(blocks), THREADS);
    launch.dependent = caps.features.dependent_launch;
    Ok(())
}

/// The most rows that can be sorted at once, where each has `k_blocks` in A and `c_bytes` in C.
fn most_rows(caps: &Capabilities, k_blocks: usize, c_bytes: usize) -> usize {
    if caps.accepts(ArtifactFormat::CudaSource) {
        return usize::MAX;
    }
    // A row's group and its place in the order take less than three groups, with all padding.
    let scratch_bytes = k_blocks * STAGED_BLOCK_BYTES + 3 * GROUP_BYTES;
    let in_loops = match caps.cuts_loops_short() {
        true => MOST_ITERATIONS * THREADS / routing_iterations(c_bytes / 2),
        false => usize::MAX,
    };
    most_items(caps, scratch_bytes.max(c_bytes)).min(in_loops).max(1)
}

/// The loop iterations that routing a row can take, over all threads, if it has so many `halves` in C.
fn routing_iterations(halves: usize) -> usize {
    2 + halves + THREADS / WGSL_ROWS
}

/// Where some rows go. [`RouteArguments`] describes the fields.
struct Routing {
    kind: RoutingKind,
    indices: Option<Region>,
    index_words: usize,
    rows: usize,
    earlier_rows: usize,
    experts: usize,
    c: Option<Region>,
}

impl Routing {
    fn launch<M: Multiplier>(self, multiplier: &M, planner: &mut Planner<'_>) -> Result<Groups> {
        /// In CUDA, more rows than this go to blocks of so many threads.
        const LARGE_THREADS: usize = 1024;
        /// Every block counts all the rows, so there are no more than these.
        const MOST_BLOCKS: usize = 32;
        /// Each expert's first row, first group, rows in earlier blocks, and count.
        const EXPERT_BYTES: usize = 4 * size_of::<u32>();
        let Self { kind, indices, index_words, rows, earlier_rows, experts, c } = self;
        let (caps, c_halves) = (planner.caps, c.map_or(0, |c| c.bytes as usize / 2 / rows));
        caps.expect_short_loops(rows * routing_iterations(c_halves) / THREADS, MOST_ITERATIONS)?;
        let group_rows = multiplier.group_rows(caps);
        let count = rows.min(rows / group_rows + experts).max(M::FEWEST_GROUPS);
        let depth = count.div_ceil(caps.limits.grid[1] as usize);
        // Room for the smallest groups, so that scratch never shrinks as the rows grow.
        let region = planner.take((rows + depth) * GROUP_BYTES + rows * size_of::<u32>());
        let groups = Groups { region, rows, grid: [count.div_ceil(depth), depth] };
        let arguments = RouteArguments {
            routing: indices,
            groups: region,
            c,
            kind,
            index_words,
            rows,
            experts,
            group_rows,
            group_count: groups.count(),
            c_halves,
            earlier_rows,
        };
        let is_cuda = caps.accepts(ArtifactFormat::CudaSource);
        let (blocks, threads) = if is_cuda && rows > LARGE_THREADS {
            (rows.div_ceil(LARGE_THREADS).min(MOST_BLOCKS), LARGE_THREADS)
        } else {
            (1, THREADS)
        };
        let launch = planner.plan.call(
            Route { most_experts: MOST_EXPERTS }.on(caps),
            arguments,
            [blocks, 1, 1],
            threads,
        );
        launch.shared(if is_cuda { EXPERT_BYTES * (experts + 1) } else { 0 }).dependent =
            caps.features.dependent_launch;
        Ok(groups)
    }
}
