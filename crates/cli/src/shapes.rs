//! The shapes that `bench`, `tune` and `warm` work on.

use anyhow::{Result, ensure};
use kernwright::eigh::Eigh;
use kernwright::mxfp4::experts::LayerProblem;
use kernwright::mxfp4::{Format, Layout};
use kernwright::qr::{Problem, Strides};
use kernwright_conformance::qr::Profile;

use crate::extents::{Extents, triples};
use crate::qr::Bound;
use crate::quantization::{Quantization, WeightsFormat};
use crate::session::Usage;

/// The batch, n, decades of column scaling, and profile of each row of GPU MODE's qr_v2 ranking.
pub(crate) const QR_RANKING: [(usize, usize, f32, Profile); 12] = [
    (20, 32, 1.0, Profile::Dense),
    (40, 176, 1.0, Profile::Dense),
    (40, 352, 1.0, Profile::Dense),
    (640, 512, 2.0, Profile::Dense),
    (60, 1024, 2.0, Profile::Dense),
    (8, 2048, 1.0, Profile::Dense),
    (2, 4096, 1.0, Profile::Dense),
    (640, 512, 2.0, Profile::Mixed),
    (60, 1024, 2.0, Profile::Mixed),
    (640, 512, 0.0, Profile::RankDeficient),
    (640, 512, 0.0, Profile::Clustered),
    (60, 1024, 0.0, Profile::NearRank),
];

/// The batches and orders of GPU MODE's eigh ranking, and two more.
const EIGH_BENCHMARK: [[usize; 2]; 8] =
    [[20, 32], [4096, 32], [40, 176], [40, 352], [640, 512], [60, 1024], [8, 2048], [1, 4096]];

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Set {
    /// The shapes of GPU MODE's AMD MXFP4 leaderboard
    Ranking,
    /// A few rows by large weights
    Decode,
    /// Large square products
    Prefill,
}

impl Set {
    /// Its name, and each M, N and K.
    pub(crate) fn shapes(self) -> (&'static str, Vec<[usize; 3]>) {
        match self {
            Self::Ranking => (
                "ranking",
                vec![
                    [4, 2880, 512],
                    [16, 2112, 7168],
                    [32, 4096, 512],
                    [32, 2880, 512],
                    [64, 7168, 2048],
                    [256, 3072, 1536],
                ],
            ),
            Self::Decode => ("decode", vec![[1, 28672, 8192], [16, 28672, 8192], [8, 5760, 2880]]),
            Self::Prefill => ("prefill", vec![[4096; 3], [8192; 3]]),
        }
    }
}

/// An operation and the problems of it to tune or compile.
#[derive(clap::Subcommand)]
pub(crate) enum Operation {
    /// Batched QR
    Qr(QrShapes),
    /// Symmetric eigenproblems
    Eigh(EighShapes),
    /// Multiplication by 4-bit weights
    Mxfp4(MatmulShapes),
    /// A routed layer of 4-bit experts
    Experts(LayerShapes),
}

#[derive(clap::Args)]
pub(crate) struct QrShapes {
    /// BATCHxMxN; repeat it for more. The default is the benchmark's shapes
    #[arg(long)]
    shape: Vec<Extents>,
    /// The order of A
    #[arg(long, value_enum, default_value = "rows")]
    input: Order,
    /// The order of H. PyTorch tensors get columns, and host data rows
    #[arg(long, value_enum, default_value = "columns")]
    output: Order,
    #[command(flatten)]
    pub(crate) bound: Bound,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    Rows,
    Columns,
}

impl QrShapes {
    pub(crate) fn problems(&self) -> Result<Vec<Problem>> {
        let mut shapes = triples(&self.shape, "BATCHxMxN")?;
        if shapes.is_empty() {
            shapes.extend(
                QR_RANKING.iter().filter(|row| row.3 == Profile::Dense).map(|&(batch, n, ..)| [batch, n, n]),
            );
        }
        let problem = |extents: [usize; 3]| {
            let strides = |order| match order {
                Order::Rows => Strides::row_major(extents.into()),
                Order::Columns => Strides::column_major(extents.into()),
            };
            Problem::new(extents).with_input(strides(self.input)).with_output(strides(self.output))
        };
        Ok(shapes.into_iter().map(problem).collect())
    }
}

#[derive(clap::Args)]
pub(crate) struct EighShapes {
    /// BATCHxNxN; repeat it for more. The default is the benchmark's shapes
    #[arg(long)]
    shape: Vec<Extents>,
}

impl EighShapes {
    pub(crate) fn operations(&self) -> Result<Vec<Eigh>> {
        let given = triples(&self.shape, "BATCHxNxN")?;
        ensure!(given.iter().all(|[_, m, n]| m == n), Usage("--shape takes BATCHxNxN, with N twice".into()));
        let shapes =
            if given.is_empty() { EIGH_BENCHMARK.map(|[batch, n]| [batch, n, n]).into() } else { given };
        Ok(shapes.into_iter().map(Eigh::new).collect())
    }
}

#[derive(clap::Args)]
pub(crate) struct MatmulShapes {
    /// MxNxK; repeat it for more. The default is the benchmark's ranking and decode shapes
    #[arg(long)]
    shape: Vec<Extents>,
    /// The layout of the weights
    #[arg(long, value_enum, default_value = "prepacked")]
    layout: WeightsLayout,
    #[command(flatten)]
    pub(crate) format: WeightsFormat,
    #[command(flatten)]
    pub(crate) quantization: Quantization,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum WeightsLayout {
    Prepacked,
    Plain,
    Aiter,
    Nvidia,
}

impl MatmulShapes {
    /// Each M with its weights.
    pub(crate) fn problems(&self) -> Result<Vec<(usize, Format)>> {
        let mut shapes = triples(&self.shape, "MxNxK")?;
        if shapes.is_empty() {
            shapes = [Set::Ranking.shapes().1, Set::Decode.shapes().1].concat();
        }
        let layout = match self.layout {
            WeightsLayout::Prepacked => Layout::Prepacked,
            WeightsLayout::Plain => Layout::Plain,
            WeightsLayout::Aiter => Layout::AiterShuffled,
            WeightsLayout::Nvidia => Layout::NvidiaTiled,
        };
        shapes.into_iter().map(|[m, n, k]| Ok((m, Format::of(self.format.encoding, n, k, layout)?))).collect()
    }
}

#[derive(clap::Args)]
#[command(mut_arg("activations", |argument| argument.default_value("bf16")))]
pub(crate) struct LayerShapes {
    /// TOKENSxHIDDENxINTERMEDIATE; repeat it for more. Every smaller number of tokens is covered too
    #[arg(long, default_value = "4096x2880x2880")]
    shape: Vec<Extents>,
    /// The experts of a layer
    #[arg(long, default_value_t = 32)]
    experts: usize,
    /// The experts of each token
    #[arg(long, default_value_t = 4)]
    top_k: usize,
    #[command(flatten)]
    pub(crate) format: WeightsFormat,
    #[command(flatten)]
    quantization: Quantization,
}

impl LayerShapes {
    /// Layers of prepacked weights, whose result has the type of their input.
    pub(crate) fn problems(&self) -> Result<Vec<LayerProblem>> {
        let stack =
            |n, k| Format::of(self.format.encoding, n, k, Layout::Prepacked)?.with_experts(self.experts);
        let problem = |[tokens, hidden, inner]: [usize; 3]| {
            let (up, down) = (stack(inner.saturating_mul(2), hidden)?, stack(hidden, inner)?);
            let mut problem = LayerProblem::new(tokens, self.top_k, up, down);
            problem.activations = self.quantization.activations(None)?;
            problem.output = problem.activations.element();
            Ok(problem)
        };
        triples(&self.shape, "TOKENSxHIDDENxINTERMEDIATE")?.into_iter().map(problem).collect()
    }
}
