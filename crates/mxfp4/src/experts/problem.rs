//! What is to be computed: a grouped multiplication, or a routed layer.

use std::fmt;

use gpu_core::{Capabilities, ElementType, Error, Result, require};

use super::epilogue::{Epilogue, Projection, SwiGlu};
use crate::format::addressable;
use crate::kernels::Type;
use crate::{Activations, BLOCK, Element, Encoding, Format, Layout};

/// Tokens go through in pieces whose scratch is within this.
const MOST_SCRATCH_BYTES: u64 = 1 << 30;
/// The most rows that the kernels' 32-bit indices can count.
const MOST_ROWS: usize = 1 << 30;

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
        epilogue.check(weights).and(activations.check(weights))?;
        require!(
            counts.len() == weights.experts(),
            "{} counts do not go with {} experts",
            counts.len(),
            weights.experts()
        );
        let c = crate::host::room_for(a, [rows, weights.columns(), epilogue.columns(weights)], activations)?;
        Ok((Self { activations, epilogue, ..Self::new(rows, weights) }, c))
    }

    fn check(&self) -> Result<()> {
        let Self { rows, weights, epilogue, .. } = *self;
        index_words(self.counts)?;
        epilogue.check(weights).and(self.activations.check(weights))?;
        require!(
            addressable(rows, weights.rows().max(weights.columns())),
            "{rows} rows are more than can be addressed"
        );
        if rows > MOST_ROWS && epilogue.columns(weights) > 0 {
            return Err(Error::Unsupported(format!("{rows} rows are too many for one call; split them")));
        }
        Ok(())
    }
}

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

    /// Those of up and of down, if the problem is valid.
    pub(super) fn epilogues(&self) -> Result<[Epilogue; 2]> {
        let Self { tokens, top_k, up, down, .. } = *self;
        require!(top_k > 0, "each token needs at least one choice");
        require!(
            up.experts() == down.experts() && up.rows() == 2 * down.columns(),
            "weights of {up} and {down} do not make a layer: they must be [E, 2 I, H] and [E, H, I]"
        );
        require!(up.encoding() == down.encoding(), "weights of {up} and {down} differ in their encoding");
        self.activations.check(up)?;
        require!(
            self.activations.given_scale().is_none(),
            "a layer measures its input scales, since its products need one each; give them to two grouped multiplications"
        );
        let widest = up.rows().max(up.columns()).max(down.rows());
        require!(
            addressable(tokens.saturating_mul(top_k), widest),
            "{tokens} tokens are more than can be addressed"
        );
        let first =
            Epilogue::new(self.activations.element()).with_bias(self.biases[0]).with_swiglu(self.swiglu);
        let second = Epilogue::new(ElementType::F32).with_bias(self.biases[1]);
        index_words(self.ids)?;
        Type::of(self.gates)?;
        Type::of(self.output)?;
        if top_k > MOST_ROWS {
            return Err(Error::Unsupported(format!("{top_k} choices are too many for one token")));
        }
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

    /// The most tokens that go through at once.
    pub(super) fn piece(&self, caps: &Capabilities) -> usize {
        /// A row's group, and its place in the order.
        const ROUTING_BYTES: usize = 20;
        /// No form of an element takes more, with all the copies that are made of it.
        const ELEMENT_BYTES: usize = 7;
        let elements = self.down.rows() + BLOCK * (self.down.blocks() + self.up.blocks());
        let token_bytes = self.top_k.saturating_mul(ROUTING_BYTES + ELEMENT_BYTES * elements);
        (MOST_SCRATCH_BYTES.min(caps.limits.region_bytes) as usize / token_bytes.max(1)).max(1)
    }
}

/// One run, as the families of kernels see it: it has exactly its problem's rows or tokens.
#[derive(Clone, Copy, Debug)]
pub(super) enum Work {
    Grouped {
        problem: GroupedProblem,
        /// Whether there are counts, which one expert does not need.
        is_counted: bool,
    },
    Layer(LayerProblem),
}

impl Work {
    pub(super) fn check(&self) -> Result<()> {
        match self {
            Self::Grouped { problem, .. } => problem.check(),
            Self::Layer(problem) => problem.epilogues().map(drop),
        }
    }

    /// Its rows or tokens.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Grouped { problem, .. } => problem.rows,
            Self::Layer(problem) => problem.tokens,
        }
    }

    pub(super) fn with_size(mut self, size: usize) -> Self {
        match &mut self {
            Self::Grouped { problem, .. } => problem.rows = size,
            Self::Layer(problem) => problem.tokens = size,
        }
        self
    }

    pub(super) fn activations(&self) -> Activations {
        match self {
            Self::Grouped { problem, .. } => problem.activations,
            Self::Layer(problem) => problem.activations,
        }
    }

    /// Its one or two stacks of weights, which have the same experts.
    pub(super) fn stacks(&self) -> Vec<Format> {
        match self {
            Self::Grouped { problem, .. } => vec![problem.weights],
            Self::Layer(problem) => vec![problem.up, problem.down],
        }
    }

    /// Whether its weights are all MXFP4.
    pub(super) fn is_in_mxfp4(&self) -> bool {
        self.stacks().iter().all(|stack| stack.encoding() == Encoding::Mxfp4)
    }

    /// Whether both operands are, as FP4 tensor cores take them.
    pub(super) fn is_all_mxfp4(&self) -> bool {
        self.activations().is_quantized() && self.is_in_mxfp4()
    }

    /// Whether TMA can bring its weights: they are read prepacked, and K is not 0.
    pub(super) fn suits_tma(&self) -> bool {
        self.stacks().iter().all(|stack| stack.as_read().layout() == Layout::Prepacked && stack.blocks() > 0)
    }

    /// The rows of all experts in one launch.
    pub(super) fn rows_at_once(&self, caps: &Capabilities) -> usize {
        match self {
            Self::Grouped { problem, .. } => problem.rows,
            Self::Layer(problem) => problem.tokens.min(problem.piece(caps)) * problem.top_k,
        }
    }

    /// Those that an average expert has.
    pub(super) fn average_rows(&self, caps: &Capabilities) -> usize {
        self.rows_at_once(caps) / self.stacks()[0].experts()
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Grouped { problem, .. } => write!(f, "{} rows by {}", problem.rows, problem.weights),
            Self::Layer(problem) => {
                write!(f, "{} tokens by {} and {}", problem.tokens, problem.up, problem.down)
            }
        }
    }
}

/// The 32-bit words of an id or a count.
pub(super) fn index_words(element: ElementType) -> Result<usize> {
    require!(
        matches!(element, ElementType::I32 | ElementType::I64),
        "ids and counts are i32 or i64, not {element}"
    );
    Ok(element.bytes() / 4)
}
