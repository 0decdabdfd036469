//! Which strip meets which reflectors when.

use std::ops::Range;

use gpu_core::declare::{Specialise, Specialised};
use gpu_core::{Error, Launch, Region, Result, pieces};

use super::cluster::{Block, Cluster, MAX_CLUSTER, TILE_BYTES, TILE_ROWS};
use super::kernels::{StripArguments, StripKernel};
use super::method::Strips;
use super::tcgen05;
use crate::Shape;
use crate::families::planner::{Operands, Planner, WIDTH};

// These mirror kernels-cuda/src/qr/published.cuh.
const T_BYTES: usize = 3072;
/// A line of the cache.
const LINE_BYTES: usize = 128;
/// A scaled column's norm is below 2 to this power.
const NORM_EXPONENT: usize = 14;

pub(super) fn plan(method: Strips, planner: &mut Planner<'_>) -> Result<()> {
    let shape = planner.problem.shape;
    let strips = shape.columns.div_ceil(WIDTH);
    let published = shape.reflectors().div_ceil(WIDTH).min(strips - 1);
    let scratch_each = match published {
        0 => 0,
        blocks => reflectors_offset(shape) + published_bytes(shape.rows, blocks),
    };
    let in_grid = planner.caps.limits.grid[0] as usize / strips / MAX_CLUSTER;
    let at_once = planner.at_once(scratch_each).min(in_grid).max(1);
    let branches = method.branches.min(at_once);
    // Each branch has its own part of the batch and of scratch, which its pieces use in turn.
    let part = |total: usize, branch: usize| total * branch / branches..total * (branch + 1) / branches;
    for branch in 0..branches {
        let room = part(at_once, branch).len();
        let scratch = planner.scratch.take_any(&mut planner.plan, room * scratch_each);
        let mut earlier = Vec::new();
        for matrices in pieces(part(shape.batch, branch), room) {
            let visits = Vec::new();
            let mut schedule = Schedule { planner, method, matrices, scratch, scratch_each, visits, earlier };
            schedule.factor()?;
            earlier = schedule.earlier;
        }
    }
    Ok(())
}

/// The size of a matrix's exponents and flags. It mirrors kernels-cuda/src/qr/factoring.cuh.
fn reflectors_offset(shape: Shape) -> usize {
    (shape.columns.div_ceil(WIDTH) * (WIDTH + 1) * size_of::<i32>()).next_multiple_of(LINE_BYTES)
}

/// The size of the first `blocks` block reflectors of a matrix.
pub(super) fn published_bytes(rows: usize, blocks: usize) -> usize {
    blocks * (T_BYTES + (rows.div_ceil(TILE_ROWS) + 1 - blocks) * TILE_BYTES)
}

/// Columns are scaled to magnitudes below 2 to this power. A norm is at most sqrt(rows) times that.
pub(super) fn top_exponent(rows: usize) -> usize {
    NORM_EXPONENT - rows.next_power_of_two().ilog2().div_ceil(2) as usize
}

/// What has been done to a strip.
#[derive(Clone, Copy, Default)]
struct Visit {
    /// The blocks applied to it.
    applied: usize,
    /// The launch that last wrote it.
    launch: Option<usize>,
}

/// What one launch does to each matrix.
struct Work {
    /// It takes every `step`-th of these strips.
    strips: Range<usize>,
    step: usize,
    /// The reflectors to apply.
    blocks: Range<usize>,
    /// Whether to factor the strip afterwards.
    factor: bool,
}

/// Some matrices that go through their launches together.
struct Schedule<'p, 'a> {
    planner: &'p mut Planner<'a>,
    method: Strips,
    matrices: Range<usize>,
    scratch: Option<Region>,
    scratch_each: usize,
    visits: Vec<Visit>,
    /// The launches that must end before the next stage starts.
    earlier: Vec<usize>,
}

impl Schedule<'_, '_> {
    /// The strips of a matrix, and its block reflectors.
    fn counts(&self) -> (usize, usize) {
        let shape = self.planner.problem.shape;
        (shape.columns.div_ceil(WIDTH), shape.reflectors().div_ceil(WIDTH))
    }

    fn factor(&mut self) -> Result<()> {
        let ((strips, blocks), depth) = (self.counts(), self.method.depth);
        self.visits = vec![Visit::default(); strips];
        for strip in 0..blocks {
            // Both follow the last strip's launch. This one comes first, since the next step waits for it.
            self.visit(strip..strip + 1, 1, strip, true)?;
            if let Some(depth) = depth.filter(|_| strip > 0) {
                self.visit(strip + 1..strips, depth, strip, false)?;
            }
        }
        // The strips of a wide matrix that lie past its last reflector catch up.
        let step = depth.unwrap_or(1);
        (blocks..blocks + step).try_for_each(|first| self.visit(first..strips, step, blocks, false))?;
        self.earlier = self.last_launches(0..strips);
        Ok(())
    }

    /// Brings every `step`-th strip of `range`, all equally far behind, up to block `end`.
    fn visit(&mut self, range: Range<usize>, step: usize, end: usize, factor: bool) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let (strips, first) = (range.clone().step_by(step), self.visits[range.start].applied);
        debug_assert!(strips.clone().all(|strip| self.visits[strip].applied == first));
        let cluster = self.cluster(if factor { self.method.factor } else { self.method.update }, first)?;
        // The launch that made the last of the blocks follows those that made the others.
        let after = match end.checked_sub(1) {
            Some(last_block) => self.last_launches(strips.clone().chain([last_block])),
            None => self.earlier.clone(),
        };
        let (index, work) =
            (self.planner.plan.launches.len(), Work { strips: range, step, blocks: first..end, factor });
        let (is_tcgen05, may_overlap) =
            (self.method.tcgen05 && !factor, self.planner.caps.features.dependent_launch);
        let launch = if is_tcgen05 {
            let shape = Shape { batch: self.matrices.len(), ..self.planner.problem.shape };
            let arguments = self.arguments(&work);
            tcgen05::launch(&mut self.planner.plan, self.planner.caps, shape, arguments)
        } else {
            let kernel = StripKernel { unaligned: self.is_unaligned(), ..StripKernel::of(cluster) };
            self.launch(cluster, kernel.on(self.planner.caps), &work)
        };
        // The next strip waits for this one, so it may as well be ready to start.
        launch.dependent = may_overlap && factor && !after.is_empty();
        launch.after = after;
        for strip in strips {
            self.visits[strip] = Visit { applied: end, launch: Some(index) };
        }
        Ok(())
    }

    /// The cluster for the rows from block `first` down.
    fn cluster(&self, block: Block, first: usize) -> Result<Cluster> {
        let (rows, caps) = (self.planner.problem.shape.rows, self.planner.caps);
        // Fetching the code of yet smaller blocks would cost a large matrix more than they save.
        let held = (rows - first * WIDTH).max(if rows > 384 { 128 } else { 0 });
        block.cluster(held, self.method.shrink(), caps).ok_or_else(|| {
            Error::Unsupported(format!("{} cannot hold a strip of {rows} rows", caps.identity.name))
        })
    }

    fn is_unaligned(&self) -> bool {
        let (output, rows) = (self.planner.problem.h_strides(), self.planner.problem.shape.rows);
        output.row == 1 && !(output.column | rows).is_multiple_of(4)
    }

    fn arguments(&self, work: &Work) -> StripArguments {
        let Operands { shape, a, h, tau, a_strides, h_strides } = self.planner.operands(&self.matrices);
        StripArguments {
            a,
            h,
            tau,
            scratch: self.scratch,
            m: shape.rows,
            n: shape.columns,
            a_strides,
            h_strides,
            scratch_stride: self.scratch_each,
            reflectors_offset: reflectors_offset(shape),
            // A lone strip meets no reflectors, and the tcgen05 kernel has no way in f32.
            keeps_rows: self.scratch.is_some() && !self.method.tcgen05,
            first_strip: work.strips.start,
            strip_step: work.step,
            strips: work.strips.len().div_ceil(work.step),
            first_block: work.blocks.start,
            end_block: work.blocks.end,
            factor: work.factor,
            top_exponent: top_exponent(shape.rows),
        }
    }

    fn launch(&mut self, cluster: Cluster, kernel: Specialised<StripArguments>, work: &Work) -> &mut Launch {
        let arguments = self.arguments(work);
        let blocks = self.matrices.len() * arguments.strips * cluster.size;
        let launch = self.planner.plan.call(kernel, arguments, [blocks, 1, 1], cluster.threads());
        (launch.cluster, launch.urgent) = (cluster.size as u32, work.factor);
        launch.shared(cluster.shared_bytes())
    }

    fn last_launches(&self, strips: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut launches: Vec<_> = strips.filter_map(|strip| self.visits[strip].launch).collect();
        launches.sort_unstable();
        launches.dedup();
        launches
    }
}
