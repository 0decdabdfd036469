//! Which strip meets which reflectors when.

use std::mem::replace;
use std::ops::Range;

use gpu_core::declare::Specialise;
use gpu_core::{Error, Region, Result, pieces};

use super::FACTORING_AT_ONCE;
use super::cluster::{Block, Cluster, TILE_BYTES, TILE_ROWS};
use super::kernels::{StripArguments, StripKernel, Teams};
use super::method::{Sizing, Strips};
use super::tail;
use super::team::{MOST_LEAD, clear_mail};
use crate::Shape;
use crate::families::planner::{Operands, Planner, WIDTH};

// This mirrors kernels-cuda/src/qr/published.cuh.
const T_BYTES: usize = 3072;
// These mirror kernels-cuda/src/qr/strip_by_gram.cuh.
const STEP_WARPS: usize = 4;
const FEWEST_GRAM_ROWS: usize = 2 * WIDTH;
pub(super) const FEWEST_GRAM_COLUMNS: usize = 12;
pub(super) const FEWEST_TEAM_GRAM_COLUMNS: usize = 5;
/// The floats that a thread moves at once.
const VECTOR: usize = 4;
/// A line of the cache.
const LINE_BYTES: usize = 128;
/// A scaled column's norm is below 2 to this power.
const NORM_EXPONENT: usize = 14;

pub(super) fn plan(method: Strips, planner: &mut Planner<'_>) -> Result<()> {
    let shape = planner.problem.shape;
    let strips = shape.columns.div_ceil(WIDTH);
    let published = shape.reflectors().div_ceil(WIDTH).min(strips - 1);
    // A strip's later visits hold fewer rows, but may take smaller blocks.
    let clusters =
        (0..=published).map(|first| Clusters::new(method, planner, first)).collect::<Result<Vec<_>>>()?;
    let held_rows = clusters[0].held_rows(shape);
    let tails_offset = match published {
        0 if !clusters[0].keeps_rows(shape) => 0,
        blocks => reflectors_offset(shape) + published_bytes(held_rows, blocks),
    };
    let tails_bytes = (shape.rows - held_rows).next_multiple_of(TILE_ROWS) * shape.columns * size_of::<f32>();
    let scratch_each = tails_offset + tails_bytes;
    let each_cluster = || clusters.iter().flat_map(|both| [both.factor, both.update]);
    let mailbox_bytes = each_cluster().map(Cluster::mailbox_bytes).fold(0, usize::max);
    let largest = each_cluster().map(|one| one.size).fold(1, usize::max);
    let in_grid = planner.caps.limits.grid[0] as usize / strips / largest;
    let at_once = planner.at_once(scratch_each + strips * mailbox_bytes).min(in_grid).max(1);
    let branches = method.branches.min(at_once);
    // Each branch has its own part of the batch and of scratch, which its pieces use in turn.
    let part = |total: usize, branch: usize| total * branch / branches..total * (branch + 1) / branches;
    for branch in 0..branches {
        let room = part(at_once, branch).len();
        let [scratch, mail] = [scratch_each, strips * mailbox_bytes]
            .map(|each| planner.scratch.take_any(&mut planner.plan, room * each));
        let mut earlier = Vec::new();
        for matrices in pieces(part(shape.batch, branch), room) {
            let visits = vec![Visit::default(); strips];
            let mut schedule = Schedule {
                planner,
                method,
                clusters: &clusters,
                matrices,
                scratch,
                scratch_each,
                tails_offset,
                mail,
                mailbox_bytes,
                visits,
                earlier,
            };
            schedule.factor();
            earlier = schedule.earlier;
        }
    }
    Ok(())
}

/// Those that hold the rows from some block down.
struct Clusters {
    factor: Cluster,
    update: Cluster,
}

impl Clusters {
    fn new(method: Strips, planner: &Planner<'_>, first_block: usize) -> Result<Self> {
        let (shape @ Shape { rows, .. }, caps) = (planner.problem.shape, planner.caps);
        let held = rows.saturating_sub(first_block * WIDTH).max(method.fewest_rows(rows));
        let cluster = |block: Block| {
            let cluster = if method.sizing == Sizing::Tailed {
                tail::team(shape, caps)
            } else {
                block.cluster(held, method.shrink(), caps)
            };
            cluster.ok_or_else(|| {
                Error::Unsupported(format!("{} cannot hold a strip of {rows} rows", caps.identity.name))
            })
        };
        Ok(Self { factor: cluster(method.factor)?, update: cluster(method.update)? })
    }

    /// Whether small rows must be looked for. A lone strip meets split f16 only if it is factored through its Gram matrix,
    /// which the kernel never does without having looked.
    fn keeps_rows(&self, Shape { rows, columns, .. }: Shape) -> bool {
        let fewest_columns = if self.factor.is_team { FEWEST_TEAM_GRAM_COLUMNS } else { FEWEST_GRAM_COLUMNS };
        let has_gram = self.factor.block.warps >= STEP_WARPS && rows >= FEWEST_GRAM_ROWS;
        columns > WIDTH || (has_gram && columns >= fewest_columns)
    }

    /// The rows before any tail.
    fn held_rows(&self, shape: Shape) -> usize {
        if self.factor.has_tail { self.factor.rows() } else { shape.rows }
    }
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
    /// For each block that a visit may start at.
    clusters: &'p [Clusters],
    matrices: Range<usize>,
    scratch: Option<Region>,
    scratch_each: usize,
    tails_offset: usize,
    /// A mailbox for each strip, if any launch has teams.
    mail: Option<Region>,
    mailbox_bytes: usize,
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

    /// The blocks that a strip has left to apply when its turn comes. The more, the longer an update may take before a
    /// launch that factors has to wait for it.
    fn lead(&self) -> usize {
        let lead = self.method.depth.map_or(1, |depth| depth.div_ceil(2));
        if self.mail.is_some() { lead.min(MOST_LEAD) } else { lead }
    }

    fn factor(&mut self) {
        let (strips, blocks) = self.counts();
        if let Some(mail) = self.mail {
            let index = self.planner.plan.launches.len();
            clear_mail(&mut self.planner.plan, self.planner.caps, mail).after =
                replace(&mut self.earlier, vec![index]);
        }
        for strip in 0..blocks {
            // Both follow the last strip's launch. This one comes first, since the next step waits for it.
            self.visit(strip..strip + 1, 1, strip, true);
            if let Some(depth) = self.method.depth.filter(|_| strip > 0) {
                self.visit(strip + self.lead()..strips, depth, strip, false);
            }
        }
        // The strips of a wide matrix that lie past its last reflector catch up.
        let step = self.method.depth.unwrap_or(1);
        (blocks..blocks + step).for_each(|first| self.visit(first..strips, step, blocks, false));
        self.earlier = self.last_launches(0..strips);
    }

    /// Brings every `step`-th strip of `range`, all equally far behind, up to block `end`.
    fn visit(&mut self, range: Range<usize>, step: usize, end: usize, factor: bool) {
        if range.is_empty() {
            return;
        }
        let (strips, first) = (range.clone().step_by(step), self.visits[range.start].applied);
        debug_assert!(strips.clone().all(|strip| self.visits[strip].applied == first));
        let cluster = if factor { self.clusters[first].factor } else { self.clusters[first].update };
        // The launch that made the last of the blocks follows those that made the others.
        let index = self.planner.plan.launches.len();
        let after = match end.checked_sub(1) {
            Some(last_block) => self.last_launches(strips.clone().chain([last_block])),
            None => self.earlier.clone(),
        };
        let work = Work { strips: range, step, blocks: first..end, factor };
        let (caps, arguments) = (self.planner.caps, self.arguments(&work));
        let kernel = StripKernel {
            unaligned: self.is_unaligned(),
            tailed: cluster.has_tail,
            ..StripKernel::of(cluster)
        };
        let plan = &mut self.planner.plan;
        let jobs = self.matrices.len() * arguments.strips;
        let spare =
            if factor || self.method.depth.is_none() { 0 } else { FACTORING_AT_ONCE * self.matrices.len() };
        cluster.launch(plan, caps, jobs, spare, self.mailbox_bytes, |plan, teams, grid| {
            plan.call(kernel.on(caps), StripArguments { teams, ..arguments }, grid, cluster.threads())
        });
        let launch = &mut plan.launches[index];
        // The next strip waits for this one, so it may as well be ready to start.
        launch.dependent = caps.features.dependent_launch && factor && !after.is_empty();
        launch.after = after;
        plan.launches[index..].iter_mut().for_each(|launch| launch.urgent = factor);
        for strip in strips {
            self.visits[strip] = Visit { applied: end, launch: Some(plan.launches.len() - 1) };
        }
    }

    fn is_unaligned(&self) -> bool {
        let (output, rows) = (self.planner.problem.h_strides(), self.planner.problem.shape.rows);
        output.row == 1 && !(output.column | rows).is_multiple_of(VECTOR)
    }

    fn arguments(&self, work: &Work) -> StripArguments {
        let Operands { shape, a, h, tau, a_strides, h_strides } = self.planner.operands(&self.matrices);
        let overlaps = work.factor && self.lead() > 1 && self.planner.caps.features.dependent_launch;
        let m = self.clusters[0].held_rows(shape);
        StripArguments {
            a,
            h,
            tau,
            scratch: self.scratch,
            mail: self.mail,
            teams: Teams::default(),
            m,
            tail_rows: shape.rows - m,
            n: shape.columns,
            a_strides,
            h_strides,
            scratch_stride: self.scratch_each,
            reflectors_offset: reflectors_offset(shape),
            tails_offset: self.tails_offset,
            keeps_rows: self.clusters[0].keeps_rows(shape),
            first_strip: work.strips.start,
            strip_step: work.step,
            strips: work.strips.len().div_ceil(work.step),
            first_block: work.blocks.start,
            end_block: work.blocks.end,
            factor: work.factor,
            starts_early: overlaps && work.blocks.end > 0,
            next_starts_early: overlaps && work.blocks.end + 1 < self.counts().1,
            top_exponent: top_exponent(shape.rows),
        }
    }

    fn last_launches(&self, strips: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut launches: Vec<_> = strips.filter_map(|strip| self.visits[strip].launch).collect();
        launches.sort_unstable();
        launches.dedup();
        launches
    }
}
