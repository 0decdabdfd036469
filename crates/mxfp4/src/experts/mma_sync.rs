//! The grouped multiplications on `mma.sync`, which are the dense fused and streamed kernels with rows gathered. On
//! sm_120a each has an FP4 form for W4A4.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, MatrixUnit, Plan, Result};
use kernwright_kernels_cuda as cuda;
use kernwright_tuning::Family;

use super::planner::{Planner, Stack, has_tensor_cores};
use super::problem::Work;
use super::sorted::{self, GroupedArguments, Multiplier, Product};
use crate::Format;
use crate::kernels::{KernelEncoding, KernelLayout, Type};
use crate::matmul::mma_sync::fragment_bytes;
use crate::matmul::tiling::{TILE_SUMS_BYTES, Tiling, WARP};

const WARPS: usize = 8;
const N_TILES: usize = 2;

macro_rules! grouped {
    ($name:ident, $entry:literal, $file:literal) => {
        gpu_core::kernel! {
            struct $name {
                n_tiles: usize = N_TILES,
                m_tiles: usize = 1,
                n_warps: usize = 4,
                k_warps: usize = 2,
                encoding: KernelEncoding = KernelEncoding::Mxfp4,
                layout: KernelLayout = KernelLayout::Prepacked,
                /// Whether both operands are multiplied in FP4.
                fp4: bool = false,
                a_type: Type = Type::Bf16,
                /// Whether SwiGLU is applied.
                gated: bool = true,
                c_type: Type = Type::Bf16,
            }
            entry: $entry,
            sources: [cuda::source($file).with_types("experts/groups.cuh")],
            arguments: GroupedArguments,
        }
    };
}

grouped!(Fused, "experts_fused", "experts/fused.cu");
grouped!(Streamed, "experts_streamed", "experts/streamed.cu");

pub(super) struct MmaSync {
    fused: bool,
    fp4: bool,
    tiling: Tiling,
    /// The most rows of an average expert for which it is the first guess.
    most_rows: usize,
}

impl fmt::Display for MmaSync {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}-{}",
            if self.fp4 { "fp4" } else { "" },
            if self.fused { "fused" } else { "streamed" },
            self.tiling
        )
    }
}

impl Family<Work> for MmaSync {
    fn kernels() -> Vec<&'static Declaration> {
        vec![Fused::DECLARATION, Streamed::DECLARATION]
    }

    fn candidates() -> Vec<Self> {
        let tiling = |m_tiles, k_warps| Tiling {
            n_tiles: N_TILES,
            m_tiles,
            n_warps: WARPS / k_warps,
            k_warps,
            cluster: 1,
        };
        let forms = |fp4| {
            [
                Self { fused: true, fp4, tiling: tiling(1, 2), most_rows: 4 },
                Self { fused: false, fp4, tiling: tiling(1, 4), most_rows: 4 },
                Self { fused: false, fp4, tiling: tiling(2, 2), most_rows: 10 },
                Self { fused: false, fp4, tiling: tiling(4, 2), most_rows: 24 },
                Self { fused: false, fp4, tiling: tiling(8, 1), most_rows: usize::MAX },
            ]
        };
        [true, false].into_iter().flat_map(forms).collect()
    }

    fn fits(&self, work: &Work, caps: &Capabilities) -> bool {
        // Two blocks of the fused kernel must fit a multiprocessor.
        let room = 1..=caps.limits.shared_bytes as usize / 2;
        let holds_a =
            |weights: &Format| room.contains(&(weights.steps() * fragment_bytes(self.fp4, *weights)));
        has_tensor_cores(caps)
            && (!self.fp4 || (caps.has(MatrixUnit::BlockScaledMma) && work.is_all_mxfp4()))
            && (!self.fused || work.stacks().iter().all(holds_a))
    }

    fn is_first_guess(&self, work: &Work, caps: &Capabilities) -> bool {
        work.average_rows(caps) <= self.most_rows
    }

    fn plan(&self, work: &Work, caps: &Capabilities) -> Result<Plan> {
        sorted::plan(self, work, caps)
    }
}

impl Multiplier for MmaSync {
    fn group_rows(&self, _: &Capabilities) -> usize {
        self.tiling.rows()
    }

    fn multiply(&self, planner: &mut Planner<'_>, product: Product) -> Result<()> {
        let (fp4, caps) = (self.fp4, planner.caps);
        let product = if fp4 { product } else { product.rounded(planner) };
        let tiling @ Tiling { n_tiles, m_tiles, n_warps, k_warps, .. } = self.tiling;
        let (Stack { format, gated, c_type, .. }, [down, deep]) = (product.stack, product.groups.grid);
        let (layout, a_type) = (format.layout().into(), planner.activations.a_type());
        let encoding = format.encoding().into();
        let (kernel, held_steps) = match self.fused {
            true => (
                Fused { n_tiles, m_tiles, n_warps, k_warps, encoding, layout, fp4, a_type, gated, c_type }
                    .on(caps),
                format.steps(),
            ),
            false => (
                Streamed { n_tiles, m_tiles, n_warps, k_warps, encoding, layout, fp4, a_type, gated, c_type }
                    .on(caps),
                2 * k_warps,
            ),
        };
        // The fragments, and then in their place the warps' partial sums.
        let shared_bytes =
            m_tiles * (held_steps * fragment_bytes(fp4, format)).max(WARPS * n_tiles * TILE_SUMS_BYTES);
        let (arguments, grid) =
            (product.arguments(planner), [format.rows().div_ceil(tiling.columns()), down, deep]);
        let launch = planner.plan.call(kernel, arguments, grid, WARP * WARPS);
        launch.shared(shared_bytes).dependent = caps.features.dependent_launch;
        planner.routing_is_ready = true;
        Ok(())
    }
}
