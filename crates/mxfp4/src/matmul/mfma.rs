//! AMD's family: one launch multiplies on the matrix cores, from weights in any layout as they are.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise, Specialised};
use gpu_core::{Capabilities, MatrixUnit, Plan, Region, Result, pieces};
use kernwright_kernels_hip as hip;
use kernwright_tuning::Family;

use super::planner::Planner;
use super::problem::Product;
use crate::kernels::{KernelEncoding, KernelLayout, Type, launch_flat, multiprocessors};
use crate::mfma_block::{Block, Operand, WAVE};
use crate::{Activations, fp8_rows};

const F32: usize = size_of::<f32>();

const BLOCKS: &[Block] = &[
    Block::along_k(1, 1, 2),
    Block::along_k(1, 1, 4),
    Block::along_k(1, 1, 8),
    Block::along_k(1, 2, 4),
    Block::along_k(1, 2, 8),
    Block::along_k(1, 4, 4),
    Block::along_k(2, 2, 4),
    Block::along_k(2, 4, 4),
    Block::along_k(4, 4, 4),
    Block::along_n(4, 4, 4),
    Block::along_n(8, 4, 4),
];

gpu_core::arguments! {
    struct MultiplyArguments {
        /// Its values, or if STAGED its codes.
        a: Region as { cuda: "const Words" },
        a_scales: Option<Region> as { cuda: "const u8" },
        codes: Region as { cuda: "const Words" },
        scales: Region as { cuda: "const u8" },
        tensor_scales: Option<Region> as { cuda: "const float" },
        bias: Option<Region> as { cuda: "const u16" },
        c: Region as { cuda: "u16" },
        /// Where blocks split K, the sums of each split, which are as large as C.
        partial_sums: Option<Region> as { cuda: "float" },
        m: usize,
        n: usize,
        k_blocks: usize,
        /// The bits of an f32 that multiplies the tensor scales.
        input_scale: u32,
        /// The blocks that split K.
        splits: usize,
        scale_carry: u32,
    }
}

macro_rules! multiply {
    ($name:ident, $entry:literal, $file:literal) => {
        gpu_core::kernel! {
            struct $name {
                encoding: KernelEncoding = KernelEncoding::Mxfp4,
                layout: KernelLayout = KernelLayout::Aiter,
                a_type: Type = Type::Bf16,
                biased: bool = false,
                /// Whether A is plain MXFP4.
                staged: bool = false,
                m_tiles: usize = 2,
                n_tiles: usize = 2,
                n_waves: usize = 1,
                k_waves: usize = 4,
            }
            entry: $entry,
            sources: [hip::source($file)],
            arguments: MultiplyArguments,
        }
    };
}

multiply!(Native, "mxfp4_native", "mxfp4/native.hip");
multiply!(NativeFp8, "mxfp4_native_fp8", "mxfp4/native_fp8.hip");
multiply!(Widened, "mxfp4_widened", "mxfp4/widened.hip");

gpu_core::arguments! {
    struct ReduceArguments {
        /// By split, and then by output.
        partial_sums: Region as { cuda: "const float" },
        c: Region as { cuda: "u16" },
        outputs: usize,
        splits: usize,
    }
}

gpu_core::kernel! {
    struct Reduce {
        c_type: Type = Type::Bf16,
    }
    entry: "mxfp4_reduce",
    sources: [hip::source("mxfp4/reduce.hip")],
    arguments: ReduceArguments,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// The scaled MFMA, with A quantised in the same kernel.
    Native,
    /// The same, with A quantised by a launch before.
    Staged,
    /// The scaled MFMA for W4A8, with A quantised by a launch before.
    Fp8,
    /// The bf16 MFMA. If A is to be quantised, a launch before does that.
    Widened,
}

#[derive(Clone, Copy)]
pub(super) struct Mfma {
    form: Form,
    block: Block,
    /// The blocks that split K. More than one take another launch to add their partial sums.
    splits: usize,
}

impl fmt::Display for Mfma {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { form, block, splits } = self;
        let name = match form {
            Form::Native => "fp4",
            Form::Staged => "fp4staged",
            Form::Fp8 => "fp8staged",
            Form::Widened => "mfma",
        };
        write!(f, "{name}-{block}x{splits}")
    }
}

impl Mfma {
    fn operand(self, product: &Product) -> Operand {
        match self.form {
            Form::Native | Form::Staged => Operand::Mxfp4,
            Form::Fp8 => Operand::Fp8,
            Form::Widened => Operand::widened(product.activations),
        }
    }

    fn is_staged(self, product: &Product) -> bool {
        self.form != Form::Native && product.activations.is_quantized()
    }

    fn grid(self, product: &Product, m: usize) -> [usize; 3] {
        [product.weights.rows().div_ceil(self.block.columns()), m.div_ceil(self.block.rows()), self.splits]
    }

    fn kernel(self, product: &Product, caps: &Capabilities) -> Specialised<MultiplyArguments> {
        let Block { m_tiles, n_tiles, n_waves, k_waves } = self.block;
        let (layout, a_type) = (product.weights.layout().into(), product.activations.a_type());
        let (encoding, staged) = (product.weights.encoding().into(), self.is_staged(product));
        macro_rules! specialised {
            ($kernel:ident) => {
                $kernel {
                    encoding,
                    layout,
                    a_type,
                    biased: product.biased,
                    staged,
                    m_tiles,
                    n_tiles,
                    n_waves,
                    k_waves,
                }
                .on(caps)
            };
        }
        match self.form {
            Form::Native | Form::Staged => specialised!(Native),
            Form::Fp8 => specialised!(NativeFp8),
            Form::Widened => specialised!(Widened),
        }
    }
}

impl Family<Product> for Mfma {
    fn candidates() -> Vec<Self> {
        let blocks = |form| {
            BLOCKS.iter().flat_map(move |&block| [1, 2, 4, 7, 14].map(|splits| Self { form, block, splits }))
        };
        [Form::Native, Form::Staged, Form::Fp8, Form::Widened].into_iter().flat_map(blocks).collect()
    }

    fn kernels() -> Vec<&'static Declaration> {
        vec![
            Native::DECLARATION,
            NativeFp8::DECLARATION,
            fp8_rows::KERNEL,
            Widened::DECLARATION,
            Reduce::DECLARATION,
        ]
    }

    /// The estimate was never fitted, so those with a block for every compute unit are a kind of their own.
    fn kind(&self, product: &Product, caps: &Capabilities) -> &'static str {
        let blocks = self.grid(product, product.m).into_iter().fold(1, usize::saturating_mul);
        match (self.form, blocks >= multiprocessors(caps)) {
            (Form::Native, false) => "fp4",
            (Form::Native, true) => "fp4, filling",
            (Form::Staged, false) => "fp4staged",
            (Form::Staged, true) => "fp4staged, filling",
            (Form::Fp8, false) => "fp8staged",
            (Form::Fp8, true) => "fp8staged, filling",
            (Form::Widened, false) => "mfma",
            (Form::Widened, true) => "mfma, filling",
        }
    }

    fn fits(&self, product: &Product, caps: &Capabilities) -> bool {
        let has_cores = match self.form {
            Form::Widened => caps.has(MatrixUnit::Mfma),
            Form::Fp8 => {
                caps.has(MatrixUnit::ScaledMfmaFp8)
                    && product.is_in_mxfp4()
                    && product.activations == Activations::Fp8
            }
            Form::Native | Form::Staged => caps.has(MatrixUnit::ScaledMfma) && product.is_all_mxfp4(),
        };
        has_cores
            && product.weights.steps() > (self.splits - 1) * self.block.k_waves
            && self.block.fits(self.operand(product), caps)
            && self.grid(product, 1)[0] <= caps.limits.grid[0] as usize
    }

    /// A compute unit's instructions, its loads and their latency are added in quadrature. The rates are an MI355X's on
    /// paper, and have not been fitted to one.
    fn microseconds(&self, product: &Product, caps: &Capabilities) -> Option<f64> {
        const CYCLES_PER_US: f64 = 2400.0;
        const LOAD_LATENCY: f64 = 0.6;
        const LAUNCH: f64 = 2.0;
        // For one compute unit.
        const MEMORY_BYTES_PER_US: f64 = 25e3;
        const CACHE_BYTES_PER_US: f64 = 120e3;
        const SIMDS: f64 = 4.0;
        const RESIDENT_WAVES: f64 = 16.0;
        // For a step of one tile.
        const TILE_BYTES: f64 = 17.0 * WAVE as f64;
        const QUANTIZE_CYCLES: f64 = 220.0;
        const FP4_PRODUCT_CYCLES: f64 = 16.0;
        const FP8_PRODUCT_CYCLES: f64 = 32.0;
        /// To widen, and to multiply in bf16.
        const GFX950_CYCLES: (f64, f64) = (70.0, 64.0);
        const GFX942_CYCLES: (f64, f64) = (330.0, 128.0);
        /// Staging reads bf16 and writes MXFP4.
        const STAGED_VALUE_BYTES: f64 = 2.5;

        let Product { m, weights, .. } = *product;
        let ([across, down, splits], units) =
            (self.grid(product, m).map(|n| n as f64), multiprocessors(caps) as f64);
        let waves = (across * down * splits / units).ceil() * self.block.waves() as f64;
        let steps = weights.steps().div_ceil(self.block.k_waves * self.splits) as f64;
        let (m_tiles, n_tiles) = (self.block.m_tiles as f64, self.block.n_tiles as f64);
        // The tiles of A that a wave loads and prepares.
        let (own_tiles, staged) = (m_tiles / self.block.n_waves as f64, self.is_staged(product));
        let (widen, multiply) = if caps.has(MatrixUnit::ScaledMfma) { GFX950_CYCLES } else { GFX942_CYCLES };
        // Only MXFP4 has a conversion instruction. Any other encoding takes tables, one for each span.
        let widen = if product.is_in_mxfp4() {
            widen
        } else {
            GFX942_CYCLES.0 * weights.encoding().traits().direct_widening
        };
        let cycles = match self.form {
            Form::Native => own_tiles * QUANTIZE_CYCLES + m_tiles * n_tiles * FP4_PRODUCT_CYCLES,
            Form::Staged => m_tiles * n_tiles * FP4_PRODUCT_CYCLES,
            Form::Fp8 => m_tiles * n_tiles * FP8_PRODUCT_CYCLES,
            Form::Widened => {
                let widened_tiles = n_tiles + f64::from(staged) * own_tiles;
                widened_tiles * widen + m_tiles * n_tiles * multiply * self.operand(product).parts() as f64
            }
        };
        let issue = (waves / SIMDS).ceil() * steps * cycles / CYCLES_PER_US;
        // A tile of bf16 is as large as four of MXFP4, and one of FP8 as two. Both of those take a launch in W4A8.
        let a_tiles = own_tiles
            * if staged {
                1.0
            } else if self.form == Form::Fp8 {
                2.0
            } else {
                4.0
            };
        let step_loads = n_tiles / down / MEMORY_BYTES_PER_US + (n_tiles + a_tiles) / CACHE_BYTES_PER_US;
        let loads = waves * steps * TILE_BYTES * step_loads;
        let latency = (waves / RESIDENT_WAVES).ceil() * (steps + 1.0) / 2.0 * LOAD_LATENCY;
        let pass = |bytes: f64| LAUNCH + bytes / (units * MEMORY_BYTES_PER_US);
        let staging =
            if staged { pass(STAGED_VALUE_BYTES * m as f64 * weights.columns() as f64) } else { 0.0 };
        // Partial sums are written and read.
        let partial_bytes = 2.0 * F32 as f64 * splits * m as f64 * weights.rows() as f64;
        let reduction = if self.splits > 1 { pass(partial_bytes) } else { 0.0 };
        Some(staging + issue.hypot(loads).hypot(latency) + reduction)
    }

    fn plan(&self, product: &Product, caps: &Capabilities) -> Result<Plan> {
        let (Product { weights, activations, .. }, splits) = (*product, self.splits);
        let in_fp8 = self.form == Form::Fp8;
        let mut planner =
            if in_fp8 { Planner::for_quantizing(product, caps) } else { Planner::new(product, caps) };
        for rows in pieces(0..product.m, caps.limits.grid[1] as usize * self.block.rows()) {
            let (mut a, c, mut scratch) = (planner.a(&rows), planner.c(&rows), planner.scratch);
            if in_fp8 {
                a = fp8_rows::launch(&mut planner.plan, caps, &mut scratch, weights, (a, rows.len()));
            }
            let rule = activations.rule().filter(|_| self.is_staged(product));
            let staged = rule.map(|rule| planner.quantize(&mut scratch, a, rule));
            let outputs = rows.len() * weights.rows();
            let partial_sums = (splits > 1).then(|| scratch.take(&mut planner.plan, splits * outputs * F32));
            let arguments = MultiplyArguments {
                a: staged.map_or(a, |a| a.codes),
                a_scales: staged.map(|a| a.scales),
                codes: planner.weights.codes,
                scales: planner.weights.scales,
                tensor_scales: planner.weights.tensor_scales,
                input_scale: activations.input_scale(),
                bias: planner.bias,
                c,
                partial_sums,
                m: rows.len(),
                n: weights.rows(),
                k_blocks: weights.blocks(),
                splits,
                scale_carry: activations.scale_carry(),
            };
            let (kernel, grid) = (self.kernel(product, caps), self.grid(product, rows.len()));
            let shared_bytes = self.block.shared_bytes(self.operand(product));
            planner.plan.call(kernel, arguments, grid, WAVE * self.block.waves()).shared(shared_bytes);
            if let Some(partial_sums) = partial_sums {
                let reduce = Reduce { c_type: activations.a_type() }.on(caps);
                launch_flat(
                    &mut planner.plan,
                    caps,
                    reduce,
                    ReduceArguments { partial_sums, c, outputs, splits },
                    outputs,
                );
            }
        }
        Ok(planner.plan)
    }
}
