//! Tiny matrices: one launch factors several to a block, and can form Q too.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, ElementType, Plan, Region, Result};
use kernwright_dense::kernels::{cuda, dynamic_shared, wgsl};
use kernwright_tuning::Family;

use super::planner::{Planner, Request, WIDTH};
use crate::{Shape, Strides};

const THREADS: usize = 128;
/// The values in a block's shared memory, which in f32 fit WebGPU's least.
const CAPACITY: usize = 31 * THREADS;
/// A thread for each column is slow unless there are this many matrices, or this few columns.
const MANY_MATRICES: usize = 512;
const FEW_COLUMNS: usize = 8;

gpu_core::arguments! {
    pub(crate) struct PackedArguments {
        a: Region as { cuda: "const real", wgsl: "Stored" },
        /// H if there is a tau, and otherwise R.
        h: Region as { cuda: "real", wgsl: "Stored" },
        tau: Option<Region> as { cuda: "real", wgsl: "real" },
        q: Option<Region> as { cuda: "real", wgsl: "real" },
        batch: usize,
        m: usize,
        n: usize,
        a_strides: Strides,
        h_strides: Strides,
        q_strides: Strides,
        h_rows: usize,
        q_columns: usize,
        nonnegative: bool,
        /// The threads of a matrix.
        width: usize,
        /// The matrices of a block.
        together: usize,
    }
}

gpu_core::kernel! {
    struct PackedKernel {
        double: bool = false,
        /// The values in WGSL's workgroup memory.
        capacity: usize = CAPACITY,
    }
    entry: "qr_packed",
    sources: [cuda("qr/packed.cu"), wgsl("qr/packed.wgsl")],
    arguments: PackedArguments,
}

gpu_core::arguments! {
    pub(crate) struct TinyArguments {
        h: Region as { cuda: "const real", wgsl: "real" },
        tau: Region as { cuda: "const real", wgsl: "real" },
        c: Region as { cuda: "real", wgsl: "real" },
        batch: usize,
        m: usize,
        columns: usize,
        reflectors: usize,
        transposed: bool,
        h_strides: Strides,
        c_strides: Strides,
    }
}

gpu_core::kernel! {
    /// Applies the Q of tiny matrices, with a thread for each column of C.
    pub(crate) struct TinyKernel {
        double: bool = false,
    }
    entry: "qr_tiny",
    sources: [cuda("qr/tiny.cu"), wgsl("qr/tiny.wgsl")],
    arguments: TinyArguments,
}

pub(crate) const ALL: &[&Declaration] = &[PackedKernel::DECLARATION, TinyKernel::DECLARATION];

/// Whether it can factor `shape`, and form so many columns of Q.
pub(crate) fn fits(shape: Shape, q_columns: usize) -> bool {
    !shape.is_empty() && shape.rows <= 2 * WIDTH && shape.columns.max(q_columns) <= WIDTH
}

/// Launches it, with the `width` and `together` that suit the other arguments.
pub(crate) fn launch(plan: &mut Plan, caps: &Capabilities, real: ElementType, arguments: PackedArguments) {
    let (width, pitch) = (arguments.n.max(arguments.q_columns), (arguments.m + 1) | 1);
    let double = real == ElementType::F64;
    // In f64, that many fit the shared memory which `expect_type` asks for.
    let capacity = if double { CAPACITY * 5 / 8 } else { CAPACITY };
    let together = (THREADS / width).min(capacity / (width * pitch));
    let grid = caps.folded_grid(arguments.batch.div_ceil(together));
    let kernel = PackedKernel { double, capacity }.on(caps);
    plan.call(kernel, PackedArguments { width, together, ..arguments }, grid, THREADS)
        .shared(dynamic_shared(caps, together * width * pitch * real.bytes()));
}

pub(crate) struct Packed;

impl fmt::Display for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("packed")
    }
}

impl Family<Request> for Packed {
    fn candidates() -> Vec<Self> {
        vec![Self]
    }

    fn kernels() -> Vec<&'static Declaration> {
        ALL.into()
    }

    fn fits(&self, request: &Request, _: &Capabilities) -> bool {
        fits(request.problem.shape, 0)
    }

    fn is_first_guess(&self, request: &Request, _: &Capabilities) -> bool {
        let Shape { batch, columns, .. } = request.problem.shape;
        batch >= MANY_MATRICES || columns <= FEW_COLUMNS
    }

    fn plan(&self, Request { problem, .. }: &Request, caps: &Capabilities) -> Result<Plan> {
        let mut planner = Planner::new(problem, caps);
        let (Shape { batch, rows, columns }, operands) =
            (problem.shape, planner.operands(&(0..problem.shape.batch)));
        let arguments = PackedArguments {
            a: operands.a,
            h: operands.h,
            tau: Some(operands.tau),
            q: None,
            batch,
            m: rows,
            n: columns,
            a_strides: operands.a_strides,
            h_strides: operands.h_strides,
            q_strides: operands.h_strides,
            h_rows: rows,
            q_columns: 0,
            nonnegative: false,
            width: 0,
            together: 0,
        };
        launch(&mut planner.plan, caps, problem.element, arguments);
        Ok(planner.plan)
    }
}
