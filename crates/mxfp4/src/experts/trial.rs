//! The made-up data on which experts' candidates are checked and timed.

use gpu_core::{Backend, Buffer, ElementType, Result, View, require};
use half::{bf16, f16};

use super::epilogue::Projection;
use super::host;
use super::problem::{GroupedProblem, LayerProblem, Routed, Work};
use crate::memory::{collect, zeros};
use crate::trial::{cold_copies, weights};
use crate::{Activations, DeviceMatrix, Element, Matrix};

/// The first rows of a result, and its last, are compared with the host's.
const CHECKED_ROWS: usize = 2;
/// What such a row may be off by, as a share of its length. A hidden value that rounds the other way can change a code.
const ALLOWED_ERROR: f32 = 0.05;

/// The buffers of a trial.
pub struct Trial<B: Backend> {
    a: Buffer<B>,
    /// For each run, its counts or its ids.
    routings: Vec<Buffer<B>>,
    /// A layer's, which are all 1.
    gates: Option<Buffer<B>>,
    /// Enough copies of each stack to keep them cold.
    stacks: Vec<Vec<DeviceMatrix<B>>>,
    /// Zeros enough for any bias.
    bias: Buffer<B>,
    c: Buffer<B>,
    c_type: ElementType,
    /// Some rows of the first run's result, each after its place.
    expected: Vec<(usize, Vec<f32>)>,
}

impl<B: Backend> Trial<B> {
    pub(super) fn new(backend: &B, work: Work) -> Result<Self> {
        work.check()?;
        let (size, formats, caps) = (work.size(), work.stacks(), backend.capabilities());
        require!(
            size > 0 && formats.iter().all(|stack| stack.scales_bytes() > 0),
            "there is nothing to tune in {work}"
        );
        let (mut random, experts, k) =
            (fastrand::Rng::with_seed(0), formats[0].experts(), formats[0].columns());
        let (c_type, columns, index_type, choices) = match work {
            Work::Grouped { problem: GroupedProblem { weights, epilogue, counts, .. }, .. } => {
                (epilogue.output, epilogue.columns(weights), counts, 1)
            }
            Work::Layer(LayerProblem { output, down, ids, top_k, .. }) => (output, down.rows(), ids, top_k),
        };
        // These scales keep the sums near 1, where SwiGLU clamps few of them.
        let stack =
            |&format: &crate::Format| weights(format, -3 - format.columns().ilog2() as i8 / 2, &mut random);
        let stacks = formats.iter().map(stack).collect::<Result<Vec<_>>>()?;
        let a = collect(size * k, std::iter::repeat_with(|| f32::from(random.i8(-4..=4))))?;

        // A few rows touch only a few experts, so each run has a routing of its own.
        let all_bytes: usize = formats.iter().map(|stack| stack.codes_bytes()).sum();
        let runs = cold_copies(all_bytes / experts * experts.min(size * choices), caps);
        let mut draw = || -> Result<Vec<i32>> {
            let mut ids = collect(size * choices, std::iter::repeat_with(|| random.i32(0..experts as i32)))?;
            if matches!(work, Work::Grouped { .. }) {
                ids.sort_unstable();
            }
            Ok(ids)
        };
        let ids = (0..runs).map(|_| draw()).collect::<Result<Vec<_>>>()?;
        let routing = |ids: &Vec<i32>| match work {
            Work::Grouped { .. } => upload_indices(backend, &counts(ids, experts), index_type),
            Work::Layer(_) => upload_indices(backend, ids, index_type),
        };
        let expected = |row: usize| {
            let (a, ids) = (&a[row * k..][..k], &ids[0][row * choices..][..choices]);
            match work.activations() {
                Activations::F16 => on_host::<f16>(work, &stacks, a, ids).map(|c| (row, c)),
                _ => on_host::<bf16>(work, &stacks, a, ids).map(|c| (row, c)),
            }
        };
        let checked = (0..size).filter(|&row| row < CHECKED_ROWS || row + CHECKED_ROWS >= size);
        let copy = |_| stacks.iter().map(|stack| DeviceMatrix::upload(backend, stack)).collect();
        let most_biases = experts * formats.iter().map(|stack| stack.rows()).fold(0, usize::max);
        let gates = |problem: LayerProblem| {
            upload(backend, &collect(size * choices, std::iter::repeat(1.0))?, problem.gates)
        };
        Ok(Self {
            a: upload(backend, &a, work.activations().element())?,
            routings: ids.iter().map(routing).collect::<Result<_>>()?,
            gates: if let Work::Layer(problem) = work { Some(gates(problem)?) } else { None },
            stacks: (0..cold_copies(all_bytes, caps)).map(copy).collect::<Result<_>>()?,
            bias: Buffer::from_slice(backend, &zeros::<f32>(most_biases)?)?,
            c: Buffer::new(backend, (size * columns * c_type.bytes()) as u64)?,
            c_type,
            expected: checked.map(expected).collect::<Result<_>>()?,
        })
    }

    /// The runs that make one sample of the time.
    pub(super) fn runs(&self) -> usize {
        self.routings.len()
    }

    /// The views of a `run`, in the order of its plan's slots.
    pub(super) fn views<'a>(&'a self, run: usize, scratch: View<'a, B>) -> Vec<View<'a, B>> {
        let mut views = vec![self.a.view(), self.routings[run].view()];
        views.extend(self.gates.as_ref().map(Buffer::view));
        for stack in &self.stacks[run % self.stacks.len()] {
            views.extend(stack.view().views().into_iter().chain([self.bias.view()]));
        }
        views.extend([self.c.view(), scratch]);
        views
    }

    /// Whether `first_run` gives the right result.
    pub(super) fn is_right(&self, first_run: impl FnOnce() -> Result<()>) -> Result<bool> {
        self.c.clear()?;
        first_run()?;
        for (row, expected) in &self.expected {
            let start = (row * expected.len() * self.c_type.bytes()) as u64;
            let view = self.c.view().slice(start..self.c.bytes())?;
            let is_close = match self.c_type {
                ElementType::Bf16 => is_close::<B, bf16>(view, expected)?,
                ElementType::F16 => is_close::<B, f16>(view, expected)?,
                _ => is_close::<B, f32>(view, expected)?,
            };
            if !is_close {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// How many of `ids` name each expert.
fn counts(ids: &[i32], experts: usize) -> Vec<i32> {
    let mut counts = vec![0; experts];
    ids.iter().for_each(|&id| counts[id as usize] += 1);
    counts
}

/// The result for one row `a` whose experts are `ids`.
fn on_host<T: Element>(work: Work, stacks: &[Matrix<'_>], a: &[f32], ids: &[i32]) -> Result<Vec<f32>> {
    let (a, projection) = (narrowed::<T>(a)?, |index| Projection { weights: &stacks[index], bias: None });
    match work {
        Work::Grouped { problem: GroupedProblem { weights, activations, epilogue, .. }, .. } => {
            let counts: Vec<_> =
                counts(ids, weights.experts()).into_iter().map(|count| count as usize).collect();
            host::grouped(&a, &counts, projection(0), activations, epilogue.swiglu)
        }
        Work::Layer(LayerProblem { top_k, activations, swiglu, .. }) => {
            let routed = Routed { x: &a[..], ids, gates: &collect(top_k, std::iter::repeat(1.0))?[..] };
            host::layer(routed, top_k, [projection(0), projection(1)], activations, swiglu)
        }
    }
}

fn narrowed<T: Element>(values: &[f32]) -> Result<Vec<T>> {
    collect(values.len(), values.iter().map(|&x| T::nearest(x)))
}

fn upload<B: Backend>(backend: &B, values: &[f32], element: ElementType) -> Result<Buffer<B>> {
    match element {
        ElementType::Bf16 => Buffer::from_slice(backend, &narrowed::<bf16>(values)?),
        ElementType::F16 => Buffer::from_slice(backend, &narrowed::<f16>(values)?),
        _ => Buffer::from_slice(backend, values),
    }
}

fn upload_indices<B: Backend>(backend: &B, indices: &[i32], element: ElementType) -> Result<Buffer<B>> {
    match element {
        ElementType::I64 => {
            Buffer::from_slice(backend, &collect(indices.len(), indices.iter().map(|&x| i64::from(x)))?)
        }
        _ => Buffer::from_slice(backend, indices),
    }
}

/// Whether the values of type `T` at the start of `view` are close to those `expected`.
fn is_close<B: Backend, T: Element>(view: View<'_, B>, expected: &[f32]) -> Result<bool> {
    let mut found = zeros::<T>(expected.len())?;
    view.read(&mut found)?;
    let error: f32 = found.iter().zip(expected).map(|(&found, exact)| (found.into() - exact).powi(2)).sum();
    Ok(error <= ALLOWED_ERROR.powi(2) * expected.iter().map(|exact| exact * exact).sum::<f32>())
}
