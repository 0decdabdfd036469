//! A grouped multiplication and a layer that are ready to run.

use std::fmt;

use gpu_core::{Backend, Result, View, require};
use kernwright_tuning::Origin;

use super::candidates::Candidate;
use super::problem::{GroupedProblem, LayerProblem, Routed, Work};
use super::tuning::Compiled;
use crate::{Format, MatrixView, Options};

/// A [`GroupedProblem`], compiled for one device. A run compiles nothing and never waits, and serves any weights
/// of the format.
pub struct Grouped<B: Backend> {
    problem: GroupedProblem,
    compiled: Compiled<B>,
}

impl<B: Backend> fmt::Debug for Grouped<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grouped").field("problem", &self.problem).finish_non_exhaustive()
    }
}

impl<B: Backend> Grouped<B> {
    /// Plans and compiles `problem`, for every M up to its largest.
    pub fn prepare(backend: &B, problem: GroupedProblem) -> Result<Self> {
        Self::prepare_with(backend, problem, &Options::default())
    }

    /// As [`prepare`](Self::prepare), with a say in the choice of kernels.
    pub fn prepare_with(backend: &B, problem: GroupedProblem, options: &Options) -> Result<Self> {
        Ok(Self {
            problem,
            compiled: Compiled::choose(backend, Work::Grouped { problem, is_counted: true }, options)?,
        })
    }

    /// The way it runs so many `rows`, if it was prepared for them.
    pub fn candidate(&self, rows: usize) -> Option<Candidate> {
        self.compiled.rung(rows).map(|rung| rung.candidate)
    }

    /// Why it runs them that way.
    pub fn origin(&self, rows: usize) -> Option<Origin> {
        self.compiled.rung(rows).map(|rung| rung.origin)
    }

    /// The scratch that serves any M. It must start at a multiple of 16 bytes, and may hold anything.
    pub fn scratch_bytes(&self) -> u64 {
        self.compiled.scratch_bytes()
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
        let problem = self.problem;
        require!(counts.is_some() || problem.weights.experts() == 1, "several experts need counts");
        let stack = views(weights, problem.weights, problem.epilogue.bias.is_some())?;
        let work = Work::Grouped { problem, is_counted: counts.is_some() }.with_size(rows);
        self.compiled.run(stream, work, &[&[a, counts.unwrap_or(a)], &stack[..], &[c, scratch]].concat())
    }
}

/// A [`LayerProblem`], compiled for one device. A run compiles nothing and never waits. It serves any weights of
/// the formats, so a model's layers can share it, and on one stream its scratch too.
pub struct Layer<B: Backend> {
    problem: LayerProblem,
    compiled: Compiled<B>,
}

impl<B: Backend> fmt::Debug for Layer<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layer").field("problem", &self.problem).finish_non_exhaustive()
    }
}

impl<B: Backend> Layer<B> {
    /// Plans and compiles `problem`, for every number of tokens up to its largest.
    pub fn prepare(backend: &B, problem: LayerProblem) -> Result<Self> {
        Self::prepare_with(backend, problem, &Options::default())
    }

    /// As [`prepare`](Self::prepare), with a say in the choice of kernels.
    pub fn prepare_with(backend: &B, problem: LayerProblem, options: &Options) -> Result<Self> {
        Ok(Self { problem, compiled: Compiled::choose(backend, Work::Layer(problem), options)? })
    }

    /// The way it runs so many `tokens`, if it was prepared for them.
    pub fn candidate(&self, tokens: usize) -> Option<Candidate> {
        self.compiled.rung(tokens).map(|rung| rung.candidate)
    }

    /// Why it runs them that way.
    pub fn origin(&self, tokens: usize) -> Option<Origin> {
        self.compiled.rung(tokens).map(|rung| rung.origin)
    }

    /// The scratch that serves any number of tokens. It must start at a multiple of 16 bytes, and may hold anything.
    pub fn scratch_bytes(&self) -> u64 {
        self.compiled.scratch_bytes()
    }

    /// Queues the layer on so many `tokens`. `weights` are those of up and down, each with its bias.
    pub fn run(
        &self,
        stream: &mut B::Stream<'_>,
        tokens: usize,
        Routed { x, ids, gates }: Routed<View<'_, B>>,
        [up, down]: [(MatrixView<'_, B>, Option<View<'_, B>>); 2],
        y: View<'_, B>,
        scratch: View<'_, B>,
    ) -> Result<()> {
        let problem = self.problem;
        let up = views(up, problem.up, problem.biases[0].is_some())?;
        let down = views(down, problem.down, problem.biases[1].is_some())?;
        let views = [&[x, ids, gates], &up[..], &down[..], &[y, scratch]].concat();
        self.compiled.run(stream, Work::Layer(problem).with_size(tokens), &views)
    }
}

/// The views of a stack's codes, scales, tensor scales and bias. A slot of no bytes takes any view.
fn views<'a, B: Backend>(
    (weights, bias): (MatrixView<'a, B>, Option<View<'a, B>>),
    format: Format,
    has_bias: bool,
) -> Result<[View<'a, B>; 4]> {
    require!(
        bias.is_some() == has_bias,
        "this was prepared {} a bias",
        if has_bias { "with" } else { "without" }
    );
    let [codes, scales, tensor_scales] = weights.expect(format)?.views();
    Ok([codes, scales, tensor_scales, bias.unwrap_or(scales)])
}
