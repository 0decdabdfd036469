//! Tiny matrices: one launch factors several to a block, and can form Q too.

use gpu_core::{Capabilities, ElementType, Plan, Region, pieces};

use super::kernels::PACKED;
use super::{Planner, WIDTH};
use crate::Shape;

const THREADS: usize = 128;
/// The values in a block's shared memory, which in f32 fit WebGPU's least.
const CAPACITY: usize = 31 * THREADS;

/// Whether it can factor `shape`, and form so many columns of Q.
pub(crate) fn fits(shape: Shape, q_columns: usize) -> bool {
    !shape.is_empty() && shape.rows <= 2 * WIDTH && shape.columns.max(q_columns) <= WIDTH
}

/// One launch.
pub(super) struct Packed {
    pub(super) shape: Shape,
    pub(super) real: ElementType,
    /// A, then H and tau or R and Q.
    pub(super) regions: [Region; 3],
    /// Those of A, of H or R, and of Q.
    pub(super) strides: [[usize; 3]; 3],
    /// R's rows and Q's columns, unless the result is H and tau.
    pub(super) explicit: Option<[usize; 2]>,
    pub(super) nonnegative: bool,
}

impl Packed {
    pub(super) fn launch(self, plan: &mut Plan, caps: &Capabilities) {
        let Shape { batch, rows, columns } = self.shape;
        let [h_rows, q_columns] = self.explicit.unwrap_or([rows, 0]);
        let (width, pitch) = (columns.max(q_columns), (rows + 1) | 1);
        // In f64, that many fit the shared memory which `expect_type` asks for.
        let capacity = if self.real == ElementType::F64 { CAPACITY * 5 / 8 } else { CAPACITY };
        let together = (THREADS / width).min(capacity / (width * pitch));
        let (kernel, shared) = PACKED.kernel(caps, self.real, together * width * pitch * self.real.bytes());
        let own =
            [h_rows, q_columns, self.explicit.is_none().into(), self.nonnegative.into(), width, together];
        plan.launch(
            kernel.with("CAPACITY", capacity as i32),
            caps.folded_grid(batch.div_ceil(together)),
            THREADS,
        )
        .shared(shared)
        .regions(self.regions)
        .scalars([batch, rows, columns].into_iter().chain(self.strides.into_iter().flatten()).chain(own));
    }
}

pub(super) fn plan(planner: &mut Planner<'_>) {
    let problem = planner.problem;
    for matrices in pieces(0..problem.shape.batch, planner.reserve(0, usize::MAX)) {
        let (operands, shape) =
            (planner.operands(&matrices), Shape { batch: matrices.len(), ..problem.shape });
        let strides =
            [problem.input, problem.h_strides(), problem.input].map(|strides| strides.scalars(shape));
        let regions = [operands.a, operands.h, operands.tau];
        Packed { shape, real: problem.element, regions, strides, explicit: None, nonnegative: false }
            .launch(&mut planner.plan, planner.caps);
    }
}
