//! Small matrices: one launch factors several to a block, and can form Q or solve by it too.
//!
//! It mirrors kernels-cuda/src/qr/packed_columns.cuh.

use std::fmt;

use gpu_core::declare::{Arguments, Declaration, Specialise, Specialised};
use gpu_core::{Capabilities, ElementType, Plan, Region, Result};
use kernwright_dense::kernels::{cuda, dynamic_shared, has_tensor_cores, wgsl};
use kernwright_tuning::Family;

use super::planner::{Planner, Request};
use crate::{Shape, Strides};

const THREADS: usize = 128;
pub(crate) const NAME: &str = "packed";
/// The most rows, and the most columns that stay in shared memory, where that is sized at launch.
const MOST_ROWS: usize = 256;
const MOST_HELD: usize = 96;
/// A matrix's time goes with the square of its entries, since the more it has the fewer run at once.
const MOST_ENTRIES: usize = 8192;
/// The same in WGSL.
const WGSL_MOST_ROWS: usize = 64;
const WGSL_MOST_HELD: usize = 32;
/// Longer columns repay loops that keep several rows in flight.
const MOST_SHORT_ROWS: usize = 24;
/// Few matrices that are this tall and thin fit a multiprocessor, so a warp has each, or most threads would be idle.
const FEWEST_WARP_ROWS: usize = 80;
const FEWEST_ROWS_A_COLUMN: usize = 10;
const WARP: usize = 32;
/// The values in a block's shared memory. In f32 they fit WebGPU's least, and in f64 what `expect_type` asks for.
const WGSL_CAPACITY: usize = 4096;
const WGSL_DOUBLE_CAPACITY: usize = 3584;
/// Where it is sized at launch, this many bytes leave a multiprocessor enough warps. A block takes more only for one matrix.
const DYNAMIC_BYTES: usize = 28 << 10;
/// A thread for each column is slow beyond so many rows or entries, unless there are many matrices and no tensor cores.
const TINY_ROWS: usize = 64;
const FEW_ENTRIES: usize = 400;
const MANY_MATRICES: usize = 512;
/// Many matrices with so few columns would leave most of a strip empty.
const FEW_COLUMNS: usize = 6;
/// With so few rows, split f16 has too little room under the error bound.
const FEW_ROWS: usize = 8;
/// More threads than so many are not spent on the columns that pass through.
const MOST_PASSING: usize = 32;
/// What device memory moves at once.
const SECTOR_BYTES: usize = 32;
/// The most columns that may pass through one block.
pub(crate) const MOST_COLUMNS: usize = 4096;

gpu_core::arguments! {
    /// How matrices share a block's threads and shared memory.
    #[derive(Clone, Copy)]
    pub(crate) struct Packing {
        batch: usize,
        m: usize,
        /// The columns that stay.
        held: usize,
        /// The threads of a matrix.
        width: usize,
        /// The matrices of a block.
        together: usize,
        /// The values from one column to the next, and from one matrix to the next.
        pitch: usize,
        matrix_pitch: usize,
    }
}

/// The values that a block may hold.
pub(crate) fn capacity(real: ElementType, caps: &Capabilities) -> usize {
    if caps.features.dynamic_shared {
        DYNAMIC_BYTES / real.bytes()
    } else if real == ElementType::F64 {
        WGSL_DOUBLE_CAPACITY
    } else {
        WGSL_CAPACITY
    }
}

/// Whether a block can hold a matrix of so many `rows` and `columns`, with room for one more column to pass through.
pub(crate) fn holds(rows: usize, columns: usize, real: ElementType, caps: &Capabilities) -> bool {
    if !caps.features.dynamic_shared {
        return rows <= WGSL_MOST_ROWS && columns <= WGSL_MOST_HELD;
    }
    rows <= MOST_ROWS
        && columns <= MOST_HELD
        && rows * columns <= MOST_ENTRIES
        && (columns + 2) * pitch(rows) * real.bytes() <= caps.limits.shared_bytes as usize
}

/// Whether so many systems are solved faster in one launch, even if another way would only factor them faster.
pub(crate) fn suits_systems(shape: Shape, real: ElementType, caps: &Capabilities) -> bool {
    shape.batch >= MANY_MATRICES && !shape.is_empty() && holds(shape.rows, shape.columns, real, caps)
}

/// From one column to the next. Being odd, it puts neighbouring threads in different banks.
fn pitch(rows: usize) -> usize {
    (rows + 2) | 1
}

impl Packing {
    /// For matrices of this shape that stay, and so many columns of each `passing` through. It takes the fewest threads
    /// for each that keep a block busy, since a matrix's threads often wait for each other.
    pub(crate) fn new(shape: Shape, passing: usize, real: ElementType, caps: &Capabilities) -> Self {
        let Shape { batch, rows: m, columns: held } = shape;
        let (pitch, mut capacity) = (pitch(m), capacity(real, caps));
        let most = held.max(passing.min(MOST_PASSING));
        // After the columns that pass through comes a status for each thread.
        let matrix_pitch = |width: usize| ((held + passing.min(width)) * pitch + passing.min(1) * width) | 1;
        if caps.features.dynamic_shared {
            let one_matrix = matrix_pitch(most.min(held.max(MOST_PASSING / 2)));
            capacity = capacity.max(one_matrix).min(caps.limits.shared_bytes as usize / real.bytes());
        }
        let packing = |width: usize| {
            let matrix_pitch = matrix_pitch(width);
            Self {
                batch,
                m,
                held,
                width,
                together: (THREADS / width).min(capacity / matrix_pitch),
                pitch,
                matrix_pitch,
            }
        };
        // The matrices that a block gets through in a given time.
        let busy = |packing: &Self| packing.together * MOST_HELD * MOST_HELD / most.div_ceil(packing.width);
        // Passing columns are usually stored by rows, and a turn that takes less than a sector of each wastes the rest.
        let fills_sectors = |packing: &Self| packing.width >= passing.min(SECTOR_BYTES / real.bytes());
        let all = (1..=most).map(packing).filter(|packing| packing.together > 0);
        all.rev()
            .max_by_key(|packing| (fills_sectors(packing), busy(packing)))
            .expect("one thread's columns fit")
    }

    /// The kernels' constant of that name. WGSL has one form.
    pub(crate) fn is_tall(self, caps: &Capabilities) -> bool {
        caps.features.dynamic_shared && self.m > MOST_SHORT_ROWS
    }

    pub(crate) fn launch<A: Arguments>(
        self,
        plan: &mut Plan,
        caps: &Capabilities,
        real: ElementType,
        kernel: Specialised<A>,
        arguments: A,
    ) {
        plan.call(kernel, arguments, caps.folded_grid(self.batch.div_ceil(self.together)), THREADS)
            .shared(dynamic_shared(caps, self.together * self.matrix_pitch * real.bytes()));
    }
}

gpu_core::arguments! {
    pub(crate) struct PackedArguments {
        a: Region as { cuda: "const real", wgsl: "Stored" },
        /// H if there is a tau, and otherwise R.
        h: Region as { cuda: "real", wgsl: "Stored" },
        tau: Option<Region> as { cuda: "real", wgsl: "real" },
        q: Option<Region> as { cuda: "real", wgsl: "real" },
        packing: Packing,
        n: usize,
        a_strides: Strides,
        h_strides: Strides,
        q_strides: Strides,
        h_rows: usize,
        q_columns: usize,
        nonnegative: bool,
    }
}

gpu_core::kernel! {
    struct PackedKernel {
        double: bool = false,
        tall: bool = false,
        /// Whether a warp has each matrix. WGSL has no such form.
        by_warps: bool = false,
        /// The values in WGSL's workgroup memory.
        capacity: usize = 4096,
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
        tau_stride: usize,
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

/// Launches the kernel that factors.
pub(crate) fn launch(
    plan: &mut Plan,
    caps: &Capabilities,
    real: ElementType,
    mut arguments: PackedArguments,
) {
    let Packing { m, held, matrix_pitch, .. } = arguments.packing;
    let is_thin = arguments.n <= held && m >= FEWEST_WARP_ROWS.max(FEWEST_ROWS_A_COLUMN * arguments.n);
    let by_warps = has_tensor_cores(caps) && is_thin;
    if by_warps {
        let together =
            (THREADS / WARP).min(caps.limits.shared_bytes as usize / (matrix_pitch * real.bytes()));
        arguments.packing = Packing { width: 1, together, ..arguments.packing };
    }
    let kernel = PackedKernel {
        double: real == ElementType::F64,
        tall: arguments.packing.is_tall(caps) && !by_warps,
        by_warps,
        capacity: capacity(real, caps),
    };
    arguments.packing.launch(plan, caps, real, kernel.on(caps), arguments);
}

pub(crate) struct Packed;

impl fmt::Display for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAME)
    }
}

impl Family<Request> for Packed {
    fn candidates() -> Vec<Self> {
        vec![Self]
    }

    fn kernels() -> Vec<&'static Declaration> {
        ALL.into()
    }

    fn fits(&self, request: &Request, caps: &Capabilities) -> bool {
        let shape = request.problem.shape;
        !shape.is_empty()
            && holds(shape.rows, shape.reflectors(), request.problem.element, caps)
            && shape.columns <= MOST_COLUMNS
    }

    fn is_first_guess(&self, request: &Request, caps: &Capabilities) -> bool {
        let Shape { batch, rows, columns } = request.problem.shape;
        let has_strips = has_tensor_cores(caps) && request.is_f32();
        let is_tiny = rows <= FEW_ROWS || (rows <= TINY_ROWS && rows * columns <= FEW_ENTRIES);
        is_tiny || (batch >= MANY_MATRICES && (!has_strips || columns <= FEW_COLUMNS))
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
            packing: Packing::new(
                Shape::new(batch, rows, rows.min(columns)),
                columns.saturating_sub(rows),
                problem.element,
                caps,
            ),
            n: columns,
            a_strides: operands.a_strides,
            h_strides: operands.h_strides,
            q_strides: operands.h_strides,
            h_rows: rows,
            q_columns: 0,
            nonnegative: false,
        };
        launch(&mut planner.plan, caps, problem.element, arguments);
        Ok(planner.plan)
    }
}
