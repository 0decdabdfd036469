//! wgpu's family for matrices whose strips fit a workgroup's registers. It mirrors kernels-wgsl/src/qr/strip.wgsl.
//!
//! Step s is one dispatch, in which a workgroup factors strip s. Other workgroups meanwhile apply the last `depth`
//! blocks to every `depth`-th later strip.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{ArtifactFormat, Capabilities, Plan, Region, Result, pieces};
use kernwright_dense::kernels::wgsl;
use kernwright_tuning::Family;

use super::grid::{Batch, Blocks};
use super::kernels::{Grid, unchecked};
use crate::families::planner::{Operands, Planner, Request, WIDTH};
use crate::{Shape, Strides};

const BAND_THREADS: usize = 64;
const BAND_ROWS: usize = 4 * WIDTH;
/// More would leave an invocation too few registers.
const MOST_BANDS: usize = 8;
const RUN: usize = 8;
/// The invocations that add up a column.
const LANES: u32 = 8;
/// Devices with smaller subgroups have too few registers for it to be the first guess.
const USUAL_SUBGROUP: u32 = 16;
const USUAL_DEPTH: usize = 2;

gpu_core::arguments! {
    struct StripArguments {
        a: Region as { wgsl: "Stored" },
        h: Region as { wgsl: "Stored" },
        tau: Region as { wgsl: "real" },
        scratch: Region as { wgsl: "Bits" },
        grid: Grid,
        a_strides: Strides,
        scratch_stride: usize,
        runs_offset: usize,
        step: usize,
        depth: usize,
    }
}

gpu_core::kernel! {
    struct StripKernel {
        double: bool = false,
        threads: usize = 256,
        /// How far apart in a subgroup the invocations of a column lie.
        span: usize = 2,
    }
    entry: "qr_held_strip",
    sources: [wgsl("qr/strip.wgsl")],
    arguments: StripArguments,
    finish: unchecked,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Held {
    /// The blocks of reflectors that a visit applies.
    depth: usize,
}

impl fmt::Display for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "held-ahead{}", self.depth)
    }
}

/// The bands of a workgroup that holds so many rows. They double, so that a plan needs few kernels.
fn bands(rows: usize) -> usize {
    rows.div_ceil(BAND_ROWS).next_power_of_two()
}

fn shared_bytes(bands: usize) -> usize {
    const PADDED_WIDTH: usize = WIDTH + 8;
    let [v, shares, peaks] = [BAND_ROWS * RUN, PADDED_WIDTH * RUN, WIDTH];
    let [gram, y, pivots_and_next] = [RUN * RUN, RUN * WIDTH, 2 * WIDTH];
    (bands * (v + shares + peaks) + gram + y + pivots_and_next) * size_of::<f32>()
}

/// The bytes of a matrix's peaks, and of its runs of reflectors.
fn scratch_bytes(shape @ Shape { rows, columns, .. }: Shape) -> [usize; 2] {
    let kept_blocks = shape.reflectors().div_ceil(WIDTH).min(columns.div_ceil(WIDTH) - 1);
    let block_values = |block| (RUN + rows.next_multiple_of(WIDTH) - WIDTH * block) * WIDTH;
    [columns.next_multiple_of(WIDTH), (0..kept_blocks).map(block_values).sum()]
        .map(|values| values * size_of::<f32>())
}

impl Family<Request> for Held {
    fn candidates() -> Vec<Self> {
        [1, USUAL_DEPTH, 4].map(|depth| Self { depth }).into()
    }

    fn kernels() -> Vec<&'static Declaration> {
        vec![StripKernel::DECLARATION]
    }

    fn fits(&self, request: &Request, caps: &Capabilities) -> bool {
        let bands = bands(request.problem.shape.rows);
        caps.accepts(ArtifactFormat::Wgsl)
            && caps.subgroups.operations
            && caps.subgroups.min_size >= LANES
            && request.is_f32()
            && bands <= MOST_BANDS.min(caps.limits.threads as usize / BAND_THREADS)
            && shared_bytes(bands) <= caps.limits.shared_bytes as usize
    }

    fn is_first_guess(&self, _: &Request, caps: &Capabilities) -> bool {
        self.depth == USUAL_DEPTH && caps.subgroups.min_size >= USUAL_SUBGROUP
    }

    fn plan(&self, Request { problem, .. }: &Request, caps: &Capabilities) -> Result<Plan> {
        let (mut planner, real) = (Planner::new(problem, caps), problem.element);
        let [runs_offset, runs_bytes] = scratch_bytes(problem.shape);
        let scratch_stride = runs_offset + runs_bytes;
        for matrices in pieces(0..problem.shape.batch, planner.at_once(scratch_stride)) {
            let Operands { shape, a, h, tau, a_strides, h_strides } = planner.operands(&matrices);
            let (plan, mut scratch) = (&mut planner.plan, planner.scratch);
            let scratch = scratch.take(plan, scratch_stride * shape.batch);
            let mut batch = Batch { plan, caps, real, shape, strides: h_strides, h, tau };
            for step in 0..=shape.reflectors().div_ceil(WIDTH) {
                let Some((strips, bands)) = self.workgroups(shape, step) else { continue };
                let (grid, threads) = (batch.grid(0, shape.rows, strips), bands * BAND_THREADS);
                let span = if caps.subgroups.min_size >= 2 * LANES { 2 } else { 1 };
                batch.launch(
                    StripKernel { double: false, threads, span },
                    StripArguments {
                        a,
                        h,
                        tau,
                        scratch,
                        grid,
                        a_strides,
                        scratch_stride,
                        runs_offset,
                        step,
                        depth: self.depth,
                    },
                    Blocks { count: grid.blocks, threads, shared_bytes: shared_bytes(bands) },
                );
            }
        }
        Ok(planner.plan)
    }
}

impl Held {
    /// The strips that a step visits, if any, and the bands of each. In the step after the last reflector, those of a wide
    /// matrix that lie past it catch up.
    fn workgroups(self, shape @ Shape { rows, columns, .. }: Shape, step: usize) -> Option<(usize, usize)> {
        let left = columns.div_ceil(WIDTH) - step;
        let strips = match step {
            _ if WIDTH * step >= shape.reflectors() => left,
            0 => 1,
            _ => 1 + (left - 1).div_ceil(self.depth),
        };
        let first_block = step.saturating_sub(self.depth);
        (strips > 0).then(|| (strips, bands(rows - WIDTH * first_block)))
    }
}
