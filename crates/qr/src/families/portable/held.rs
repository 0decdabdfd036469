//! wgpu's family for matrices whose strips fit a workgroup's registers. It mirrors kernels-wgsl/src/qr/strip.wgsl.
//!
//! Step s is one dispatch, in which a workgroup factors strip s. Other workgroups meanwhile apply the reflectors of
//! the last `depth` strips to every `depth`-th later strip.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{ArtifactFormat, Capabilities, Error, Plan, Region, Result, pieces};
use kernwright_dense::kernels::wgsl;
use kernwright_tuning::Family;

use super::grid::{Batch, Blocks};
use super::kernels::{Grid, unchecked};
use crate::families::planner::{Operands, Planner, Request, WIDTH, scratch_room};
use crate::{Shape, Strides};

/// An invocation has this many columns, and of each tile this many rows.
const FOUR: usize = 4;
/// The tiles that kernels are made for. More would leave an invocation too few registers.
const TILES: [usize; 6] = [1, 2, 3, 4, 6, 8];
const MOST_TILES: usize = TILES[TILES.len() - 1];
const ROW_BLOCK: usize = 32;
/// The first tile must have a strip's diagonal, and a block of rows above it.
const LEAST_HEIGHT: usize = 2 * ROW_BLOCK / FOUR;
/// Those that fill the registers of a multiprocessor.
const MOST_THREADS: usize = 256;
/// No subgroup is left part full, where they have up to this size.
const FEWEST_THREADS: usize = 64;
const FEWEST_LANES: usize = 8;
const MOST_LANES: usize = 32;
/// Devices with smaller subgroups have too few registers for it to be the first guess.
const USUAL_SUBGROUP: u32 = 16;
/// A shallow look-ahead makes each step short, and a deep one moves the strips less often.
const SHALLOW: usize = 2;
const DEEP: usize = 4;
/// From so many in all, a step fills an H100 either way.
const MANY_STRIPS: usize = 640;

gpu_core::arguments! {
    struct StripArguments {
        a: Region as { wgsl: "Stored" },
        h: Region as { wgsl: "Stored" },
        tau: Region as { wgsl: "real" },
        scratch: Region as { wgsl: "Bits" },
        grid: Grid,
        a_strides: Strides,
        scratch_stride: usize,
        columns_offset: usize,
        step: usize,
        depth: usize,
        /// The depth of the first `deep_steps`.
        first_depth: usize,
        deep_steps: usize,
    }
}

gpu_core::kernel! {
    struct StripKernel {
        double: bool = false,
        threads: usize = 256,
        lanes: usize = 32,
        bands: usize = 1,
        /// How far apart in a subgroup the invocations of a band lie.
        span: usize = 1,
        tiles: usize = 4,
    }
    entry: "qr_held_strip",
    sources: [wgsl("qr/strip.wgsl")],
    arguments: StripArguments,
    finish: unchecked,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Held {
    /// The most strips whose reflectors a visit applies.
    depth: usize,
}

impl fmt::Display for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "held-ahead{}", self.depth)
    }
}

/// How the invocations of a workgroup share a strip.
#[derive(Clone, Copy)]
struct Layout {
    /// The invocations of a group, which holds four columns.
    height: usize,
    groups: usize,
    tiles: usize,
}

impl Layout {
    /// The fewest invocations in so many `groups` that hold so many `rows`.
    fn holding(rows: usize, groups: usize) -> Self {
        let needed = rows.div_ceil(FOUR * MOST_TILES).next_power_of_two();
        let height = needed.max(LEAST_HEIGHT).max(FEWEST_THREADS / groups);
        let tiles = TILES.into_iter().find(|tiles| tiles * FOUR * height >= rows).unwrap_or(MOST_TILES);
        Self { height, groups, tiles }
    }

    /// The widest that the device has room for in a matrix's first step. Later steps keep its width.
    fn of(Shape { rows, columns, .. }: Shape, caps: &Capabilities) -> Option<Self> {
        let wanted = columns.min(WIDTH).div_ceil(FOUR).next_power_of_two();
        (0..=wanted.ilog2()).map(|halvings| Self::holding(rows, wanted >> halvings)).find(|layout| {
            layout.threads() <= MOST_THREADS.min(caps.limits.threads as usize)
                && layout.shared_bytes(caps) <= caps.limits.shared_bytes as usize
        })
    }

    fn threads(self) -> usize {
        self.height * self.groups
    }

    /// The columns of a strip.
    fn width(self) -> usize {
        FOUR * self.groups
    }

    fn lanes(self, caps: &Capabilities) -> usize {
        self.height.min(MOST_LANES).min(caps.subgroups.min_size as usize)
    }

    fn shared_bytes(self, caps: &Capabilities) -> usize {
        let bands = self.height / self.lanes(caps);
        let [v, shares, peaks, pivots, taus] = [self.tiles * self.height, 2 * bands, bands, 1, 1];
        (self.groups * (v + shares + peaks + pivots + taus) + 1) * FOUR * size_of::<f32>()
    }

    /// The size of what comes first in a matrix's scratch: its columns' peaks, and a vector of zeros.
    fn columns_offset(self, shape: Shape) -> usize {
        (shape.columns.next_multiple_of(self.width()) + FOUR) * size_of::<f32>()
    }

    /// For one matrix. A lone strip never rests there.
    fn scratch_bytes(self, shape @ Shape { rows, columns, .. }: Shape) -> usize {
        let resting = if columns > self.width() { columns.next_multiple_of(self.width()) } else { 0 };
        self.columns_offset(shape) + resting * rows.next_multiple_of(ROW_BLOCK) * size_of::<f32>()
    }

    fn kernel(self, caps: &Capabilities) -> StripKernel {
        let lanes = self.lanes(caps);
        let span = if caps.subgroups.min_size as usize >= 2 * lanes && self.groups > 1 { 2 } else { 1 };
        StripKernel {
            double: false,
            threads: self.threads(),
            lanes,
            bands: self.height / lanes,
            span,
            tiles: self.tiles,
        }
    }
}

impl Family<Request> for Held {
    fn candidates() -> Vec<Self> {
        [1, SHALLOW, DEEP].map(|depth| Self { depth }).into()
    }

    fn kernels() -> Vec<&'static Declaration> {
        vec![StripKernel::DECLARATION]
    }

    fn fits(&self, request: &Request, caps: &Capabilities) -> bool {
        let shape = request.problem.shape;
        let room = scratch_room(&request.problem.with_batch(1), caps);
        caps.accepts(ArtifactFormat::Wgsl)
            && caps.subgroups.operations
            && caps.subgroups.min_size as usize >= FEWEST_LANES
            && request.is_f32()
            && Layout::of(shape, caps).is_some_and(|layout| layout.scratch_bytes(shape) <= room)
    }

    fn is_first_guess(&self, request: &Request, caps: &Capabilities) -> bool {
        let shape = request.problem.shape;
        let strips = Layout::of(shape, caps).map_or(0, |layout| shape.columns.div_ceil(layout.width()));
        let depth = if shape.batch.saturating_mul(strips) < MANY_STRIPS { SHALLOW } else { DEEP };
        self.depth == depth && caps.subgroups.min_size >= USUAL_SUBGROUP
    }

    fn plan(&self, Request { problem, .. }: &Request, caps: &Capabilities) -> Result<Plan> {
        let (mut planner, real) = (Planner::new(problem, caps), problem.element);
        let whole @ Shape { rows, .. } = problem.shape;
        let layout = Layout::of(whole, caps).ok_or_else(|| {
            Error::Unsupported(format!("{} cannot hold a strip of {rows} rows", caps.identity.name))
        })?;
        let width = layout.width();
        let (columns_offset, scratch_stride) = (layout.columns_offset(whole), layout.scratch_bytes(whole));
        // The second half of the strips would not fill the device, so there the length of a step counts.
        let deep_steps = whole.columns.div_ceil(width) / 2;
        let depth_of = |step| if step < deep_steps { self.depth } else { self.depth.min(SHALLOW) };
        for matrices in pieces(0..whole.batch, planner.at_once(scratch_stride)) {
            let Operands { shape, a, h, tau, a_strides, h_strides } = planner.operands(&matrices);
            let (plan, mut scratch) = (&mut planner.plan, planner.scratch);
            let scratch = scratch.take(plan, scratch_stride * shape.batch);
            let mut batch = Batch { plan, caps, real, shape, strides: h_strides, h, tau };
            for step in 0..=shape.reflectors().div_ceil(width) {
                let (depth, first_depth) = (depth_of(step), depth_of(0));
                let strips = visited(shape, width, step, depth);
                if strips == 0 {
                    continue;
                }
                let least_applied = step.saturating_sub(depth_of(step.saturating_sub(SHALLOW)));
                let top = least_applied * width / ROW_BLOCK * ROW_BLOCK;
                let (grid, layout) =
                    (batch.grid(0, rows, strips), Layout::holding(rows - top, layout.groups));
                let (threads, shared_bytes) = (layout.threads(), layout.shared_bytes(caps));
                batch.launch(
                    layout.kernel(caps),
                    StripArguments {
                        a,
                        h,
                        tau,
                        scratch,
                        grid,
                        a_strides,
                        scratch_stride,
                        columns_offset,
                        step,
                        depth,
                        first_depth,
                        deep_steps,
                    },
                    Blocks { count: grid.blocks, threads, shared_bytes },
                );
            }
        }
        Ok(planner.plan)
    }
}

/// The strips of this `width` that a step visits. In the step after the last reflector, those of a wide matrix that lie past
/// it catch up.
fn visited(shape: Shape, width: usize, step: usize, depth: usize) -> usize {
    let left = shape.columns.div_ceil(width) - step;
    match step {
        _ if width * step >= shape.reflectors() => left,
        0 => 1,
        _ => 1 + (left - 1).div_ceil(depth),
    }
}
