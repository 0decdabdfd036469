//! A multiplication whose consecutive rows go to different experts.

use gpu_core::{
    Backend, Buffer, Capabilities, ElementType, Kernel, Plan, Program, Result, View, pieces, require,
};

use super::plan::{Planner, Stack};
use super::sorted::{Routing, Sorted, expect_countable, most_rows};
use super::tiling::thresholds;
use super::{Epilogue, Projection, SwiGlu, index_words};
use crate::format::addressable;
use crate::kernels::{VECTOR, items};
use crate::{Activations, DeviceMatrix, Element, Format, MatrixView};

/// C = A B^T for row-major A `[M, K]`, where expert e has the `counts[e]` rows that follow those of the experts
/// before it. With one expert, it is a plain multiplication with an epilogue.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct GroupedProblem {
    /// The largest M.
    pub rows: usize,
    /// The stack of weights.
    pub weights: Format,
    /// What happens to A. The default is W4A16 in bf16.
    pub activations: Activations,
    /// The default gives bf16.
    pub epilogue: Epilogue,
    /// The type of the counts: i32, the default, or i64.
    pub counts: ElementType,
}

impl GroupedProblem {
    /// One for up to so many `rows`.
    pub fn new(rows: usize, weights: Format) -> Self {
        Self {
            rows,
            weights,
            activations: Activations::Bf16,
            epilogue: Epilogue::new(ElementType::Bf16),
            counts: ElementType::I32,
        }
    }

    /// Sets [`activations`](Self::activations).
    #[must_use]
    pub fn with_activations(self, activations: Activations) -> Self {
        Self { activations, ..self }
    }

    /// Sets [`epilogue`](Self::epilogue).
    #[must_use]
    pub fn with_epilogue(self, epilogue: Epilogue) -> Self {
        Self { epilogue, ..self }
    }

    /// Checks host data, and describes it. Returns room for the result too.
    pub(super) fn of_host_data<T: Element, C: Element>(
        a: &[T],
        counts: &[usize],
        projection: Projection<'_>,
        activations: Activations,
        swiglu: Option<SwiGlu>,
    ) -> Result<(Self, Vec<C>)> {
        let (weights, rows) = (
            projection.weights.format(),
            counts.iter().fold(0, |sum: usize, &count| sum.saturating_add(count)),
        );
        let epilogue = projection.epilogue(C::TYPE)?.with_swiglu(swiglu);
        epilogue.check(weights)?;
        require!(
            counts.len() == weights.experts(),
            "{} counts do not go with {} experts",
            counts.len(),
            weights.experts()
        );
        let c = crate::host::room_for(a, [rows, weights.columns(), epilogue.columns(weights)], activations)?;
        Ok((Self { activations, epilogue, ..Self::new(rows, weights) }, c))
    }

    fn plan(&self, rows: usize, is_counted: bool, caps: &Capabilities) -> Result<Plan> {
        let (Self { weights, epilogue, .. }, words) = (*self, index_words(self.counts)?);
        epilogue.check(weights)?;
        require!(
            addressable(rows, weights.rows().max(weights.columns())),
            "{rows} rows are more than can be addressed"
        );
        let (mut plan, size) = (Plan::default(), epilogue.output.bytes());
        let (a_row, c_row) = (2 * weights.columns(), epilogue.columns(weights) * size);
        let a = plan.input("a", (rows * a_row) as u64, VECTOR);
        let counts =
            plan.input("counts", (usize::from(is_counted) * 4 * words * weights.experts()) as u64, 4);
        let stack = Stack::declare(&mut plan, weights, epilogue);
        let c = plan.output("c", (rows * c_row) as u64, size as u64);
        plan.output("scratch", 0, VECTOR);
        let (counts, rows) = (plan.whole(counts), if c_row > 0 { rows } else { 0 });
        expect_countable(rows)?;
        for rows in pieces(0..rows, most_rows(caps, weights.blocks(), c_row)) {
            let (a, c) = (items(a, &rows, a_row), items(c, &rows, c_row));
            let routing =
                if is_counted { Routing::Counts(counts, words, rows.start) } else { Routing::Single };
            let planner = &mut Planner::new(&mut plan, caps, self.activations);
            Sorted::new(planner, (rows.len(), &[weights]), routing, Some(c))?
                .multiply(planner, a, stack, c)?;
        }
        plan.check(caps)?;
        Ok(plan)
    }
}

/// The kernels of the plans for every count up to `most`, whose tiling changes at `thresholds`, and their scratch.
pub(super) fn needs(
    most: usize,
    thresholds: impl Iterator<Item = usize>,
    plan: impl Fn(usize) -> Result<Plan>,
) -> Result<(Vec<Kernel>, u64)> {
    // Within a tiling, scratch grows with the count.
    let counts = thresholds.flat_map(|count| [count - 1, count]).chain([most]);
    let plans = counts.map(|count| plan(count.min(most))).collect::<Result<Vec<_>>>()?;
    let scratch_bytes = plans.iter().filter_map(|plan| Some(plan.slots.last()?.bytes)).fold(0, u64::max);
    Ok((plans.into_iter().flat_map(|plan| plan.kernels).collect(), scratch_bytes))
}

/// The views of a stack's codes, scales and bias.
pub(super) fn views<'a, B: Backend>(
    (weights, bias): (MatrixView<'a, B>, Option<View<'a, B>>),
    format: Format,
    has_bias: bool,
) -> Result<[View<'a, B>; 3]> {
    require!(
        bias.is_some() == has_bias,
        "this was prepared {} a bias",
        if has_bias { "with" } else { "without" }
    );
    let weights = weights.expect(format)?;
    Ok([weights.codes, weights.scales, bias.unwrap_or(weights.scales)])
}

/// A [`GroupedProblem`], compiled for one device. A run compiles nothing and never waits, and serves any weights
/// of the format.
pub struct Grouped<B: Backend> {
    problem: GroupedProblem,
    scratch_bytes: u64,
    program: Program<B>,
}

impl<B: Backend> Grouped<B> {
    /// Plans and compiles `problem`, for every M up to its largest.
    pub fn prepare(backend: &B, problem: GroupedProblem) -> Result<Self> {
        let plan = |rows| problem.plan(rows, true, backend.capabilities());
        let (kernels, scratch_bytes) = needs(problem.rows, thresholds(problem.weights.experts()), plan)?;
        let program = Program::prepare_with(backend, Plan::default(), kernels)?;
        Ok(Self { problem, scratch_bytes, program })
    }

    /// The scratch that serves any M. It must start at a multiple of 16 bytes, and may hold anything.
    pub fn scratch_bytes(&self) -> u64 {
        self.scratch_bytes
    }

    /// Queues the multiplication of so many `rows` of A, by weights with their bias.
    ///
    /// One expert needs no counts. A negative count is taken as 0, counts that pass `rows` are cut short there,
    /// and rows that they leave out give zeros.
    pub fn run(
        &self,
        stream: &mut B::Stream<'_>,
        rows: usize,
        (a, counts): (View<'_, B>, Option<View<'_, B>>),
        weights: (MatrixView<'_, B>, Option<View<'_, B>>),
        c: View<'_, B>,
        scratch: View<'_, B>,
    ) -> Result<()> {
        let problem = &self.problem;
        require!(rows <= problem.rows, "this was prepared for up to {} rows, not {rows}", problem.rows);
        require!(counts.is_some() || problem.weights.experts() == 1, "several experts need counts");
        let [codes, scales, bias] = views(weights, problem.weights, problem.epilogue.bias.is_some())?;
        let plan = problem.plan(rows, counts.is_some(), self.program.backend().capabilities())?;
        self.program.run_variant(stream, &plan, &[a, counts.unwrap_or(a), codes, scales, bias, c, scratch])
    }
}

/// A [`Projection`] that has been copied to a device.
pub(super) struct Uploaded<B: Backend>(DeviceMatrix<B>, Option<Buffer<B>>);

impl<B: Backend> Uploaded<B> {
    pub(super) fn new(backend: &B, Projection { weights, bias }: Projection<'_>) -> Result<Self> {
        Ok(Self(
            DeviceMatrix::upload(backend, weights)?,
            bias.map(|bias| Buffer::from_slice(backend, bias)).transpose()?,
        ))
    }

    pub(super) fn views(&self) -> (MatrixView<'_, B>, Option<View<'_, B>>) {
        (self.0.view(), self.1.as_ref().map(Buffer::view))
    }
}

/// The grouped multiplication of host data, on a device.
pub fn grouped<B: Backend, T: Element, C: Element>(
    backend: &B,
    a: &[T],
    counts: &[usize],
    projection: Projection<'_>,
    activations: Activations,
    swiglu: Option<SwiGlu>,
) -> Result<Vec<C>> {
    let (problem, mut c) = GroupedProblem::of_host_data(a, counts, projection, activations, swiglu)?;
    let (grouped, weights) = (Grouped::prepare(backend, problem)?, Uploaded::new(backend, projection)?);
    let counts = Buffer::from_slice(backend, &counts.iter().map(|&count| count as i32).collect::<Vec<_>>())?;
    let (a, result) = (Buffer::from_slice(backend, a)?, Buffer::new(backend, size_of_val(&c[..]) as u64)?);
    let scratch = Buffer::new(backend, grouped.scratch_bytes())?;
    grouped.run(
        &mut backend.stream(),
        problem.rows,
        (a.view(), Some(counts.view())),
        weights.views(),
        result.view(),
        scratch.view(),
    )?;
    result.view().read(&mut c)?;
    Ok(c)
}
