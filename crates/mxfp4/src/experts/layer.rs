//! A routed layer of experts: gather, up, activation, down and weighted sum.

use gpu_core::{
    ArtifactFormat, Backend, Buffer, Capabilities, ElementType, Kernel, Plan, Program, Result, View, pieces,
    require,
};

use super::grouped::{Uploaded, needs, views};
use super::plan::{Planner, Stack};
use super::sorted::{Routing, Sorted};
use super::tiling::thresholds;
use super::{Epilogue, Projection, SwiGlu, index_words, lone};
use crate::format::addressable;
use crate::kernels::{Portable, THREADS, VECTOR, items, type_code};
use crate::{Activations, Element, Format, MatrixView};

/// Tokens go through in pieces whose scratch is within this.
const MOST_SCRATCH: u64 = 1 << 30;

/// For each token x, the sum over its `top_k` choices of gate times down(swiglu(up(x))).
///
/// The activation's result is rounded to the type of x, and nothing else is rounded before the end. An id that
/// names no expert adds nothing, so a device can hold some of a model's experts and be given shifted ids.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct LayerProblem {
    /// The most tokens.
    pub tokens: usize,
    /// The choices of each token.
    pub top_k: usize,
    /// The stack `[2 I, H]`, whose even rows are the gates.
    pub up: Format,
    /// The stack `[H, I]`.
    pub down: Format,
    /// What happens to the input of each. The default is W4A16 in bf16.
    pub activations: Activations,
    /// The default is gpt-oss's.
    pub swiglu: SwiGlu,
    /// The types of the biases of `up` and `down`. By default there are none.
    pub biases: [Option<ElementType>; 2],
    /// The type of the ids: i32, the default, or i64.
    pub ids: ElementType,
    /// The type of the gates: f32, the default, bf16 or f16.
    pub gates: ElementType,
    /// The type of the result: bf16, the default, f16 or f32.
    pub output: ElementType,
}

/// Tokens and their routing: as slices on the host, or as views on a device.
#[derive(Clone, Copy, Debug)]
pub struct Routed<X, I = X, G = X> {
    /// The tokens `[T, H]`.
    pub x: X,
    /// Their experts `[T, top_k]`.
    pub ids: I,
    /// The weights of those `[T, top_k]`.
    pub gates: G,
}

impl LayerProblem {
    /// One for up to so many `tokens`. Set its other fields as needed.
    pub fn new(tokens: usize, top_k: usize, up: Format, down: Format) -> Self {
        use ElementType::{Bf16, F32, I32};
        let (activations, swiglu) = (Activations::Bf16, SwiGlu::default());
        Self {
            tokens,
            top_k,
            up,
            down,
            activations,
            swiglu,
            biases: [None; 2],
            ids: I32,
            gates: F32,
            output: Bf16,
        }
    }

    fn epilogues(&self) -> Result<[Epilogue; 2]> {
        let Self { tokens, top_k, up, down, .. } = *self;
        require!(top_k > 0, "each token needs at least one choice");
        require!(
            up.experts() == down.experts() && up.rows() == 2 * down.columns(),
            "weights of {up} and {down} do not make a layer: they must be [E, 2 I, H] and [E, H, I]"
        );
        let widest = up.rows().max(up.columns()).max(down.rows());
        require!(
            addressable(tokens.saturating_mul(top_k), widest),
            "{tokens} tokens are more than can be addressed"
        );
        let first =
            Epilogue::new(self.activations.element()).with_bias(self.biases[0]).with_swiglu(self.swiglu);
        let second = Epilogue::new(ElementType::F32).with_bias(self.biases[1]);
        first.check(up).and(second.check(down)).map(|()| [first, second])
    }

    /// Checks host data, and describes it. Returns room for the result too.
    pub(super) fn of_host_data<T: Element, Y: Element>(
        Routed { x, ids, gates }: Routed<&[T], &[i32], &[f32]>,
        top_k: usize,
        [up, down]: [Projection<'_>; 2],
        activations: Activations,
        swiglu: SwiGlu,
    ) -> Result<(Self, Vec<Y>)> {
        let biases = [up.epilogue(Y::TYPE)?.bias, down.epilogue(Y::TYPE)?.bias];
        let usual = Self::new(ids.len() / top_k.max(1), top_k, up.weights.format(), down.weights.format());
        let problem = Self { activations, swiglu, biases, output: Y::TYPE, ..usual };
        problem.epilogues()?;
        crate::host::check_values(ids, problem.tokens, top_k).and(crate::host::check_values(
            gates,
            problem.tokens,
            top_k,
        ))?;
        Ok((
            problem,
            crate::host::room_for(
                x,
                [problem.tokens, problem.up.columns(), problem.down.rows()],
                activations,
            )?,
        ))
    }

    /// The tokens of a piece.
    fn piece(&self, caps: &Capabilities) -> usize {
        let each =
            self.top_k.saturating_mul(20 + 7 * (self.down.rows() + self.down.columns() + self.up.columns()));
        (MOST_SCRATCH.min(caps.limits.region_bytes) as usize / each.max(1)).max(1)
    }

    /// The kernels and the scratch that serve every number of tokens.
    fn needs(&self, caps: &Capabilities) -> Result<(Vec<Kernel>, u64)> {
        self.epilogues()?;
        let thresholds = thresholds(self.up.experts()).map(|rows| rows.div_ceil(self.top_k));
        let thresholds = thresholds.chain([lone::most_tokens(self, caps) + 1]);
        needs(self.tokens.min(self.piece(caps)), thresholds, |tokens| self.plan(tokens, caps))
    }

    fn plan(&self, tokens: usize, caps: &Capabilities) -> Result<Plan> {
        let (Self { top_k, up, down, .. }, [first, second], words) =
            (*self, self.epilogues()?, index_words(self.ids)?);
        let (hidden, types) = (down.rows(), [type_code(self.gates)?, type_code(self.output)?]);
        let sizes =
            [2 * up.columns(), 4 * words * top_k, self.gates.bytes() * top_k, self.output.bytes() * hidden];
        let (mut plan, bytes) = (Plan::default(), sizes.map(|size| (tokens * size) as u64));
        let routed = [
            plan.input("x", bytes[0], VECTOR),
            plan.input("ids", bytes[1], 4),
            plan.input("gates", bytes[2], self.gates.bytes() as u64),
        ];
        let stacks = [Stack::declare(&mut plan, up, first), Stack::declare(&mut plan, down, second)];
        let y = plan.output("y", bytes[3], self.output.bytes() as u64);
        plan.output("scratch", 0, VECTOR);
        for tokens in pieces(0..tokens, self.piece(caps)).filter(|_| hidden > 0) {
            let ([x, ids, gates], rows) =
                ([0, 1, 2].map(|part| items(routed[part], &tokens, sizes[part])), tokens.len() * top_k);
            let (planner, y) =
                (&mut Planner::new(&mut plan, caps, self.activations), items(y, &tokens, sizes[3]));
            if tokens.len() <= lone::most_tokens(self, caps) {
                lone::plan(planner, (self, tokens.len()), Routed { x, ids, gates }, stacks, y)?;
                continue;
            }
            let mut sorted = Sorted::new(planner, (rows, &[up, down]), Routing::Ids(ids, words), None)?;
            let parts = planner.reserve_aligned(4 * rows * hidden, 128);
            sorted.multiply_twice(planner, (x, top_k), stacks, parts)?;
            let scalars = [tokens.len(), hidden, top_k, up.experts(), words, types[0], types[1]];
            let blocks = match caps.accepts(ArtifactFormat::CudaSource) {
                true => tokens.len() * hidden.div_ceil(4 * THREADS),
                false => (tokens.len() * hidden).div_ceil(THREADS),
            };
            plan.launch(Portable::Combine.kernel(caps), caps.folded_grid(blocks), THREADS)
                .regions([parts, ids, gates, y])
                .scalars(scalars)
                .dependent = caps.features.dependent_launch;
        }
        plan.check(caps)?;
        Ok(plan)
    }
}

/// A [`LayerProblem`], compiled for one device. A run compiles nothing and never waits. It serves any weights of
/// the formats, so a model's layers can share it, and on one stream its scratch too.
pub struct Layer<B: Backend> {
    problem: LayerProblem,
    scratch_bytes: u64,
    program: Program<B>,
}

impl<B: Backend> Layer<B> {
    /// Plans and compiles `problem`, for every number of tokens up to its largest.
    pub fn prepare(backend: &B, problem: LayerProblem) -> Result<Self> {
        let (kernels, scratch_bytes) = problem.needs(backend.capabilities())?;
        let program = Program::prepare_with(backend, Plan::default(), kernels)?;
        Ok(Self { problem, scratch_bytes, program })
    }

    /// The scratch that serves any number of tokens. It must start at a multiple of 16 bytes, and may hold anything.
    pub fn scratch_bytes(&self) -> u64 {
        self.scratch_bytes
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
        let problem = &self.problem;
        require!(
            tokens <= problem.tokens,
            "this was prepared for up to {} tokens, not {tokens}",
            problem.tokens
        );
        let (up, down) = (
            views(up, problem.up, problem.biases[0].is_some())?,
            views(down, problem.down, problem.biases[1].is_some())?,
        );
        let plan = problem.plan(tokens, self.program.backend().capabilities())?;
        self.program.run_variant(stream, &plan, &[&[x, ids, gates][..], &up, &down, &[y, scratch]].concat())
    }
}

/// A layer on host data, on a device. `weights` are those of up and down.
pub fn layer<B: Backend, T: Element, Y: Element>(
    backend: &B,
    routed: Routed<&[T], &[i32], &[f32]>,
    top_k: usize,
    weights: [Projection<'_>; 2],
    activations: Activations,
    swiglu: SwiGlu,
) -> Result<Vec<Y>> {
    let (problem, mut y) = LayerProblem::of_host_data(routed, top_k, weights, activations, swiglu)?;
    let (layer, up, down) = (
        Layer::prepare(backend, problem)?,
        Uploaded::new(backend, weights[0])?,
        Uploaded::new(backend, weights[1])?,
    );
    let (x, ids, gates) = (
        Buffer::from_slice(backend, routed.x)?,
        Buffer::from_slice(backend, routed.ids)?,
        Buffer::from_slice(backend, routed.gates)?,
    );
    let (result, scratch) =
        (Buffer::new(backend, size_of_val(&y[..]) as u64)?, Buffer::new(backend, layer.scratch_bytes())?);
    let routed = Routed { x: x.view(), ids: ids.view(), gates: gates.view() };
    layer.run(
        &mut backend.stream(),
        problem.tokens,
        routed,
        [up.views(), down.views()],
        result.view(),
        scratch.view(),
    )?;
    result.view().read(&mut y)?;
    Ok(y)
}

#[cfg(test)]
mod tests {
    use gpu_core::profiles;

    use super::*;
    use crate::Layout;

    #[test]
    fn what_is_prepared_serves_every_number_of_tokens() {
        for caps in [profiles::a100(), profiles::h100()] {
            for (experts, top_k) in [(1, 1), (2, 1), (8, 3), (32, 4)] {
                let stack =
                    |n| Format::new(n, 2880, Layout::Prepacked).unwrap().with_experts(experts).unwrap();
                let problem = LayerProblem::new(400, top_k, stack(5760), stack(2880));
                let (kernels, scratch_bytes) = problem.needs(&caps).unwrap();
                for tokens in 0..=problem.tokens {
                    let plan = problem.plan(tokens, &caps).unwrap();
                    assert!(
                        plan.kernels.iter().all(|kernel| kernels.contains(kernel)),
                        "{tokens} of {experts}"
                    );
                    assert!(plan.slots.last().unwrap().bytes <= scratch_bytes, "{tokens} of {experts}");
                }
            }
        }
    }
}
