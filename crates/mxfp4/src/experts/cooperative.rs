//! The grouped multiplication on wgpu's cooperative matrices, which is the dense kernel with rows gathered.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, Plan, Region, Result};
use kernwright_kernels_wgsl as wgsl;
use kernwright_tuning::Family;

use super::bands::{Band, Grouping, bands_of};
use super::planner::{Planner, Stack};
use super::problem::Work;
use super::sorted::{self, Multiplier, Product};
use crate::Format;
use crate::cooperative::{SIDE, StageF16, Tiling, takes};
use crate::kernels::{KernelEncoding, KernelLayout, Type};
use crate::portable::WGSL_THREADS;

gpu_core::arguments! {
    struct MultiplyArguments {
        staged: Region as { wgsl: "vec4u" },
        codes: Region as { wgsl: "vec4u" },
        scales: Region as { wgsl: "u32" },
        bias: Option<Region> as { wgsl: "u32" },
        c: Region as { wgsl: "atomic<u32>" },
        /// The groups, and then the order.
        groups: Region as { wgsl: "u32" },
        staged_f16: Region as { wgsl: "vec4u" },
        row_exponents: Region as { wgsl: "i32" },
        /// The rows of the weights in this band.
        n: usize,
        k_blocks: usize,
        grouping: Grouping,
    }
}

gpu_core::kernel! {
    struct Multiply {
        layout: KernelLayout = KernelLayout::Prepacked,
        sides: usize = 2,
        tiles: usize = 4,
        /// Whether SwiGLU is applied.
        gated: bool = true,
        c_type: Type = Type::Bf16,
    }
    entry: "experts_cooperative",
    sources: [wgsl::source("experts/cooperative.wgsl")],
    arguments: MultiplyArguments,
    enums: [KernelEncoding],
}

pub(super) struct Cooperative(Tiling);

impl fmt::Display for Cooperative {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Family<Work> for Cooperative {
    fn kernels() -> Vec<&'static Declaration> {
        vec![StageF16::DECLARATION, Multiply::DECLARATION]
    }

    fn candidates() -> Vec<Self> {
        Tiling::all().map(Self).into()
    }

    fn fits(&self, work: &Work, caps: &Capabilities) -> bool {
        work.stacks().iter().all(|stack| takes(stack.as_read(), caps))
    }

    fn microseconds(&self, work: &Work, caps: &Capabilities) -> Option<f64> {
        let rows = work.rows_at_once(caps);
        let time =
            |stack: &Format| self.0.microseconds(rows.min(rows / SIDE + stack.experts()), *stack, caps);
        Some(work.stacks().iter().map(time).sum())
    }

    fn plan(&self, work: &Work, caps: &Capabilities) -> Result<Plan> {
        sorted::plan(self, work, caps)
    }
}

impl Multiplier for Cooperative {
    fn group_rows(&self, _: &Capabilities) -> usize {
        SIDE
    }

    fn multiply(&self, planner: &mut Planner<'_>, product: Product) -> Result<()> {
        let (Product { groups, a, fan_out, stack, c, .. }, caps) = (product, planner.caps);
        let (Stack { format, bias, gated, c_type, .. }, Tiling { sides, tiles }) = (stack, self.0);
        let staged = planner.in_f16(a, groups.rows / fan_out, format);
        let kernel = Multiply { layout: KernelLayout::Prepacked, sides, tiles, gated, c_type };
        for Band { weights, rows, grouping } in bands_of(&product, caps)? {
            let arguments = MultiplyArguments {
                staged: staged.in_f32,
                codes: weights.codes,
                scales: weights.scales,
                bias,
                c,
                groups: groups.region,
                staged_f16: staged.in_f16,
                row_exponents: staged.row_exponents,
                n: rows,
                k_blocks: format.blocks(),
                grouping,
            };
            let grid = caps.folded_grid(rows.div_ceil(self.0.columns()) * groups.count());
            planner.plan.call(kernel.on(caps), arguments, grid, WGSL_THREADS);
        }
        Ok(())
    }
}
