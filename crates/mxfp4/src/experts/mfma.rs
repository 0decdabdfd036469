//! The grouped multiplication on AMD's matrix cores, which is the dense kernel with rows gathered.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, MatrixUnit, Plan, Result};
use kernwright_kernels_hip as hip;
use kernwright_tuning::Family;

use super::planner::{Planner, Stack};
use super::problem::Work;
use super::sorted::{self, GroupedArguments, Multiplier, Product};
use crate::kernels::{KernelEncoding, KernelLayout, Type};
use crate::mfma_block::{Block, Operand, WAVE};
use crate::{Activations, fp8_rows};

/// Each block, and the most rows of an average expert for which it is the first guess. Experts' rows scatter about the
/// average, and one that overflows its block reads the weights twice.
const BLOCKS: [(Block, usize); 4] = [
    (Block::along_k(1, 2, 4), 12),
    (Block::along_k(2, 2, 4), 24),
    (Block::along_n(4, 4, 4), 56),
    (Block::along_n(8, 4, 4), usize::MAX),
];

gpu_core::kernel! {
    struct Kernel {
        /// Whether it takes the scaled MFMA with A in MXFP4.
        native: bool = false,
        /// If so, whether A comes quantised.
        staged: bool = false,
        /// Whether it takes the scaled MFMA with A in FP8. Otherwise it takes the bf16 one.
        in_fp8: bool = false,
        m_tiles: usize = 1,
        n_tiles: usize = 2,
        n_waves: usize = 1,
        k_waves: usize = 4,
        encoding: KernelEncoding = KernelEncoding::Mxfp4,
        layout: KernelLayout = KernelLayout::Prepacked,
        a_type: Type = Type::Bf16,
        /// Whether SwiGLU is applied.
        gated: bool = true,
        c_type: Type = Type::Bf16,
    }
    entry: "experts_mfma",
    sources: [hip::source("experts/mfma.hip").with_types("experts/groups.cuh")],
    arguments: GroupedArguments,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Fp4,
    Fp8,
    Widened,
}

pub(super) struct Mfma {
    form: Form,
    block: Block,
    most_rows: usize,
}

impl fmt::Display for Mfma {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.form {
            Form::Fp4 if self.stages_mxfp4() => "fp4staged",
            Form::Fp4 => "fp4",
            Form::Fp8 => "fp8staged",
            Form::Widened => "mfma",
        };
        write!(f, "{name}-{}", self.block)
    }
}

impl Mfma {
    /// With many rows, quantising A in each block would take longer than its products.
    fn stages_mxfp4(&self) -> bool {
        self.form == Form::Fp4 && self.block.n_waves > 1
    }

    fn operand(&self, activations: Activations) -> Operand {
        match self.form {
            Form::Fp4 => Operand::Mxfp4,
            Form::Fp8 => Operand::Fp8,
            Form::Widened => Operand::widened(activations),
        }
    }
}

impl Family<Work> for Mfma {
    fn kernels() -> Vec<&'static Declaration> {
        vec![Kernel::DECLARATION, fp8_rows::KERNEL]
    }

    fn candidates() -> Vec<Self> {
        let blocks = |form| BLOCKS.map(|(block, most_rows)| Self { form, block, most_rows });
        [Form::Fp4, Form::Fp8, Form::Widened].into_iter().flat_map(blocks).collect()
    }

    fn fits(&self, work: &Work, caps: &Capabilities) -> bool {
        let has_cores = match self.form {
            Form::Fp4 => caps.has(MatrixUnit::ScaledMfma) && work.is_all_mxfp4(),
            Form::Fp8 => {
                caps.has(MatrixUnit::ScaledMfmaFp8)
                    && work.is_in_mxfp4()
                    && work.activations() == Activations::Fp8
                    && work.stacks().iter().all(|stack| stack.blocks() > 0)
            }
            Form::Widened => caps.has(MatrixUnit::Mfma),
        };
        has_cores && self.block.fits(self.operand(work.activations()), caps)
    }

    /// Where a block for more rows does not fit, the largest that does serves them too.
    fn is_first_guess(&self, work: &Work, caps: &Capabilities) -> bool {
        let takes_over = |(block, most_rows): &(Block, usize)| {
            *most_rows > self.most_rows && block.fits(self.operand(work.activations()), caps)
        };
        work.average_rows(caps) <= self.most_rows || !BLOCKS.iter().any(takes_over)
    }

    fn plan(&self, work: &Work, caps: &Capabilities) -> Result<Plan> {
        sorted::plan(self, work, caps)
    }
}

impl Multiplier for Mfma {
    fn group_rows(&self, _: &Capabilities) -> usize {
        self.block.rows()
    }

    fn multiply(&self, planner: &mut Planner<'_>, product: Product) -> Result<()> {
        let Product { a, groups, fan_out, stack, .. } = product;
        let (rows, staged) = (groups.rows / fan_out, self.stages_mxfp4());
        let quantized = if staged { planner.in_mxfp4(a, rows * stack.format.blocks()) } else { None };
        let product = match self.form {
            Form::Fp4 => Product { a: quantized.map_or(a, |pair| pair.matrix.codes), ..product },
            Form::Fp8 => Product { a: planner.in_fp8(a, rows, stack.format), ..product },
            Form::Widened => product.rounded(planner),
        };
        let block @ Block { m_tiles, n_tiles, n_waves, k_waves } = self.block;
        let (native, in_fp8) = (self.form == Form::Fp4, self.form == Form::Fp8);
        let (Stack { format, gated, c_type, .. }, [down, deep]) = (product.stack, product.groups.grid);
        let (encoding, layout) = (format.encoding().into(), format.layout().into());
        let a_type = planner.activations.a_type();
        let kernel = Kernel {
            native,
            staged,
            in_fp8,
            m_tiles,
            n_tiles,
            n_waves,
            k_waves,
            encoding,
            layout,
            a_type,
            gated,
            c_type,
        };
        let a_scales = quantized.map(|pair| pair.matrix.scales);
        let arguments = GroupedArguments { a_scales, ..product.arguments(planner) };
        let grid = [format.rows().div_ceil(block.columns()), down, deep];
        let shared_bytes = block.shared_bytes(self.operand(planner.activations));
        planner
            .plan
            .call(kernel.on(planner.caps), arguments, grid, WAVE * block.waves())
            .shared(shared_bytes);
        Ok(())
    }
}
