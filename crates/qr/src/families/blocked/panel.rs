//! Factors a panel through its Gram matrix. It mirrors kernels-cuda/src/qr/gram_state.cuh.

use gpu_core::declare::Specialise;
use gpu_core::{ElementType, Region, Result};
use kernwright_dense::algorithm::{Part, Recipe, Step, Wave};
use kernwright_dense::kernels::cuda;

use crate::Strides;
use crate::families::planner::WIDTH;

const THREADS: usize = 256;
const SHARED_BYTES: usize = 34 << 10;
const RESIDENT_BLOCKS: usize = 2;
const GRAM_VALUES: usize = 768;
/// The size of a panel's `Progress`, in values of f32. It has no more in f64.
pub(super) const PROGRESS_VALUES: usize = 8;
/// Adding up one task's share takes as long as a pass over this many rows.
const ROWS_A_SHARE: usize = 10;
/// A task's rows are a multiple of a warp's turn, and few enough for no sum to have more than about a thousand roundings.
const TURN_ROWS: usize = 32;
const LEAST_TASK_ROWS: usize = 128;
const MOST_TASK_ROWS: usize = 8192;

gpu_core::arguments! {
    pub(super) struct GramPanelArguments {
        /// The panel, from its diagonal down.
        h: Region as { cuda: "real" },
        tau: Region as { cuda: "real" },
        /// Column-major, 32 x 32.
        t: Option<Region> as { cuda: "real" },
        progress: Region as { cuda: "real" },
        passed: Region as { cuda: "double" },
        batch: usize,
        rows: usize,
        columns: usize,
        h_strides: Strides,
        tau_stride: usize,
        progress_stride: usize,
        passed_stride: usize,
        /// Those of a round: the top block, and then so many rows each.
        tasks: usize,
        task_rows: usize,
        blocks_each: usize,
    }
}

gpu_core::kernel! {
    pub(super) struct GramPanelKernel {
        double: bool = false,
        shared_bytes: usize = SHARED_BYTES,
    }
    entry: "qr_gram_panel",
    sources: [cuda("qr/gram_panel.cu")],
    arguments: GramPanelArguments,
}

/// How the panels of one factorisation are cut into tasks, and the memory that those share.
#[derive(Clone, Copy)]
pub(super) struct Tasks {
    /// The blocks that one matrix may have at once.
    slots: usize,
    passed: Part,
}

impl Tasks {
    /// For matrices of so many `rows`.
    pub(super) fn new(recipe: &mut Recipe, multiprocessors: usize, rows: usize) -> Self {
        let slots = (multiprocessors * RESIDENT_BLOCKS / recipe.sharing).max(1);
        Self {
            slots,
            passed: recipe.temporary_of(
                ElementType::F64,
                1,
                WIDTH * WIDTH + (1 + wanted(slots, rows)) * GRAM_VALUES,
            ),
        }
    }
}

/// The tasks for so many rows below the top block: more shorten the pass, and lengthen the adding up.
fn wanted(slots: usize, rows: usize) -> usize {
    let balanced = (rows / ROWS_A_SHARE).isqrt().min(rows.div_ceil(LEAST_TASK_ROWS)).min(slots - 1);
    balanced.max(rows.div_ceil(MOST_TASK_ROWS)).max(1)
}

#[derive(Clone, Copy)]
pub(super) struct GramPanel {
    pub(super) h: Part,
    pub(super) tau: Part,
    pub(super) t: Option<Part>,
    /// Zeros.
    pub(super) progress: Part,
    pub(super) tasks: Tasks,
}

impl Step for GramPanel {
    fn reads(&self) -> Vec<Part> {
        Vec::new()
    }

    fn writes(&self) -> Vec<Part> {
        [self.h, self.tau, self.progress, self.tasks.passed].into_iter().chain(self.t).collect()
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let (Self { h, tau, t, progress, tasks: Tasks { slots, passed } }, batch) =
            (*self, wave.matrices.len());
        let below = h.height.saturating_sub(WIDTH);
        let task_rows = below.div_ceil(wanted(slots, below)).next_multiple_of(TURN_ROWS).max(TURN_ROWS);
        let tasks = 1 + below.div_ceil(task_rows);
        let arguments = GramPanelArguments {
            h: wave.region(h),
            tau: wave.region(tau),
            t: t.map(|t| wave.region(t)),
            progress: wave.region(progress),
            passed: wave.region(passed),
            batch,
            rows: h.height,
            columns: h.width,
            h_strides: wave.strides(h),
            tau_stride: wave.strides(tau).matrix,
            progress_stride: progress.strides.matrix,
            passed_stride: passed.strides.matrix,
            tasks,
            task_rows,
            blocks_each: tasks.min(slots),
        };
        let kernel = GramPanelKernel { double: wave.is_double(), shared_bytes: SHARED_BYTES }.on(wave.caps);
        wave.plan
            .call(kernel, arguments, wave.caps.folded_grid(batch * tasks.min(slots)), THREADS)
            .shared(SHARED_BYTES);
        Ok(())
    }
}
