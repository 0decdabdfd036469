//! The matrix tier: one kernel that holds a strip of 32 columns in registers, applies a run of block
//! reflectors to it on the tensor cores, and may then factor it. This module decides which strip
//! meets which reflectors when.
//!
//! With many matrices the order is left-looking: each strip is visited once, by the launch that
//! factors it, so A is read once and H written once.
//!
//! With few, that chain of launches leaves the device idle, and blocking has two levels. Beside the
//! launch that factors strip s + 1 runs another, which applies the last `depth` blocks as one wide
//! block to every `depth`-th strip from s + 2. Each strip is thus visited once in `depth` steps, and
//! has only one block left to apply when its own turn comes.
//!
//! An *attempt* does its updates with single f16 products. Random probes then estimate each column's
//! error, and the same launches run again at full accuracy for the matrices that fell short.
//!
//! On a B200, the launches that only update may take another kernel, on tcgen05.

use std::fmt;
use std::ops::Range;

use gpu_core::{ArtifactFormat, Capabilities, Error, Kernel, Launch, MatrixUnit, Region, Result, pieces};
use kernwright_kernels_cuda::{QR_CHECK, QR_PROBE, QR_STRIP, QR_STRIP_SINGLE};

use super::team::{Block, Fit, MAX_TEAM, TILE_BYTES, TILE_ROWS, Team};
use super::{Planner, WIDTH, wide};
use crate::Shape;

// These mirror kernels-cuda/src/qr/published.cuh.
const T_BYTES: usize = 3072;
const VERDICT_BYTES: usize = 16;
/// A scaled column's norm is below 2 to this power.
const NORM_EXPONENT: usize = 14;
const CHECKERS: Team = Team { block: Block { warps: 8, tiles: 1 }, size: 1 };

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Only,
    Attempt,
    Repair,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Strips {
    /// The largest block to prefer for launches that factor.
    pub(crate) factor: Block,
    /// The same for those that only update.
    pub(crate) update: Block,
    /// The blocks of reflectors in a wide one, or `None` for the left-looking order.
    pub(crate) depth: Option<usize>,
    /// The parts of the batch that run independently, so that one fills the gaps of another.
    pub(crate) branches: usize,
    /// Whether it starts with an attempt. That needs A to stay, and meets only `Accuracy::Fast`.
    pub(crate) single: bool,
    /// Whether launches that only update use tcgen05.
    pub(crate) wide: bool,
}

impl fmt::Display for Strips {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { factor, update, .. }, kind) = (self, if self.single { "single-" } else { "" });
        match self.depth {
            None => write!(f, "{kind}left-{factor}")?,
            Some(depth) if self.wide => write!(f, "tcgen05-ahead{depth}-{factor}")?,
            Some(depth) => write!(f, "{kind}ahead{depth}-{factor}-{update}")?,
        }
        if self.branches > 1 { write!(f, "-split{}", self.branches) } else { Ok(()) }
    }
}

impl Strips {
    /// This method without the choices that make no difference to `shape`, if the device can run it.
    pub(crate) fn fitted(self, shape: Shape, caps: &Capabilities) -> Option<Self> {
        if !caps.has(MatrixUnit::MmaSync) || !caps.accepts(ArtifactFormat::CudaSource) {
            return None;
        }
        if self.wide && !wide::fits(shape, caps) {
            return None;
        }
        let method = match shape.columns.div_ceil(WIDTH) {
            0..=2 => Self { update: self.factor, depth: None, branches: 1, single: false, ..self },
            _ => self,
        };
        let fitted = |block: Block| {
            let team = block.team(shape.rows, method.fit(), caps)?;
            // A block that the strip fills stays as asked, for the shorter strips that come later.
            Some(if method.fit() == Fit::Loose && shape.rows >= block.warps * block.warp_rows() {
                block
            } else {
                team.block
            })
        };
        Some(Self { factor: fitted(method.factor)?, update: fitted(method.update)?, ..method })
    }

    /// A left-looking launch always holds all the rows.
    fn fit(self) -> Fit {
        if self.depth.is_none() { Fit::Snug } else { Fit::Loose }
    }

    pub(super) fn plan(self, planner: &mut Planner<'_>) -> Result<()> {
        let shape = planner.problem.shape;
        if self.single && planner.problem.output.is_none() {
            return Err(Error::Unsupported(format!("{self} cannot factor in place")));
        }
        let (strips, tiles) = (shape.columns.div_ceil(WIDTH), shape.rows.div_ceil(TILE_ROWS));
        let published = shape.reflectors().div_ceil(WIDTH).min(strips - usize::from(!self.single));
        let verdict_offset = match published {
            0 => 0,
            blocks => strips * WIDTH * 4 + published_bytes(shape.rows, blocks),
        };
        let scratch_each = verdict_offset + if self.single { VERDICT_BYTES + tiles * TILE_BYTES } else { 0 };
        let at_once = planner.reserve(scratch_each, planner.caps.limits.grid[0] as usize / strips / MAX_TEAM);
        let branches = self.branches.min(at_once);
        // Each branch has its own part of the batch and of scratch, which its waves use in turn.
        let part = |total: usize, branch: usize| total * branch / branches..total * (branch + 1) / branches;
        for branch in 0..branches {
            let room = part(at_once, branch);
            let scratch = planner
                .scratch
                .region((room.start * scratch_each) as u64, (room.len() * scratch_each) as u64);
            let mut earlier = Vec::new();
            for matrices in pieces(part(shape.batch, branch), room.len()) {
                let (method, visits) = (self, Vec::new());
                let mut wave = Wave {
                    planner,
                    method,
                    matrices,
                    scratch,
                    scratch_each,
                    verdict_offset,
                    visits,
                    earlier,
                };
                if self.single {
                    wave.factor(Pass::Attempt)?;
                    wave.check()?;
                }
                wave.factor(if self.single { Pass::Repair } else { Pass::Only })?;
                earlier = wave.earlier;
            }
        }
        Ok(())
    }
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
    pass: Pass,
}

/// The kernels' `StripArguments`.
struct Arguments([Region; 4], Vec<usize>);

impl Arguments {
    fn give(self, launch: &mut Launch) -> &mut Launch {
        launch.regions(self.0).scalars(self.1)
    }
}

/// Some matrices that go through their launches together.
struct Wave<'p, 'a> {
    planner: &'p mut Planner<'a>,
    method: Strips,
    matrices: Range<usize>,
    scratch: Region,
    scratch_each: usize,
    verdict_offset: usize,
    visits: Vec<Visit>,
    /// The launches that must end before the next stage starts.
    earlier: Vec<usize>,
}

impl Wave<'_, '_> {
    /// The strips of a matrix, and its block reflectors.
    fn counts(&self) -> (usize, usize) {
        let shape = self.planner.problem.shape;
        (shape.columns.div_ceil(WIDTH), shape.reflectors().div_ceil(WIDTH))
    }

    fn factor(&mut self, pass: Pass) -> Result<()> {
        let ((strips, blocks), depth) = (self.counts(), self.method.depth);
        self.visits = vec![Visit::default(); strips];
        for strip in 0..blocks {
            // Both follow the last strip's launch. This one comes first, since the next step waits for it.
            self.visit(strip..strip + 1, 1, strip, true, pass)?;
            if let Some(depth) = depth.filter(|_| strip > 0) {
                self.visit(strip + 1..strips, depth, strip, false, pass)?;
            }
        }
        // The strips of a wide matrix that lie past its last reflector catch up.
        let step = depth.unwrap_or(1);
        (blocks..blocks + step).try_for_each(|first| self.visit(first..strips, step, blocks, false, pass))?;
        self.earlier = self.last_launches(0..strips);
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        let (strips, blocks) = self.counts();
        let team = self.team(self.method.update, 0)?;
        let stages = [(team, "qr_probe", QR_PROBE, 1), (CHECKERS, "qr_check", QR_CHECK, strips)];
        for (team, entry, source, strips) in stages {
            let work =
                Work { strips: 0..strips, step: 1, blocks: 0..blocks, factor: false, pass: Pass::Attempt };
            let after = std::mem::replace(&mut self.earlier, vec![self.planner.plan.launches.len()]);
            self.launch(team, team.kernel(entry, source), &work).after = after;
        }
        Ok(())
    }

    /// Brings every `step`-th strip of `range`, all equally far behind, up to block `end`.
    fn visit(
        &mut self,
        range: Range<usize>,
        step: usize,
        end: usize,
        factor: bool,
        pass: Pass,
    ) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let (strips, first) = (range.clone().step_by(step), self.visits[range.start].applied);
        debug_assert!(strips.clone().all(|strip| self.visits[strip].applied == first));
        let team = self.team(if factor { self.method.factor } else { self.method.update }, first)?;
        // The launch that made the last of the blocks follows those that made the others.
        let after = match end.checked_sub(1) {
            Some(last_block) => self.last_launches(strips.clone().chain([last_block])),
            None => self.earlier.clone(),
        };
        // A launch that factors after one block would gain too little to be worth a kernel of its own.
        let single = pass == Pass::Attempt && !(factor && self.method.depth.is_some());
        let (index, work) = (
            self.planner.plan.launches.len(),
            Work { strips: range, step, blocks: first..end, factor, pass },
        );
        let launch = if self.method.wide && !factor {
            let shape = Shape { batch: self.matrices.len(), ..self.planner.problem.shape };
            let arguments = self.arguments(&work);
            arguments.give(wide::launch(&mut self.planner.plan, shape, strips.len()))
        } else {
            self.launch(team, team.kernel("qr_strip", if single { QR_STRIP_SINGLE } else { QR_STRIP }), &work)
        };
        launch.after = after;
        for strip in strips {
            self.visits[strip] = Visit { applied: end, launch: Some(index) };
        }
        Ok(())
    }

    /// The team for the rows from block `first` down.
    fn team(&self, block: Block, first: usize) -> Result<Team> {
        let (rows, caps) = (self.planner.problem.shape.rows, self.planner.caps);
        // Fetching the code of yet smaller blocks would cost a large matrix more than they save.
        let held = (rows - first * WIDTH).max(if rows > 384 { 128 } else { 0 });
        block.team(held, self.method.fit(), caps).ok_or_else(|| {
            Error::Unsupported(format!("{} cannot hold a strip of {rows} rows", caps.identity.name))
        })
    }

    fn arguments(&self, work: &Work) -> Arguments {
        let (problem, matrices) = (self.planner.problem, self.matrices.len());
        let Shape { rows, columns, .. } = problem.shape;
        let operands = self.planner.operands(&self.matrices);
        // A lone strip needs no scratch, but the kernel must still be given a region.
        let scratch = if self.scratch_each > 0 { self.scratch } else { operands.tau };
        let [a, h] =
            [problem.input, problem.h_strides()].map(|strides| self.planner.scalars(strides, matrices));
        let strips = work.strips.len().div_ceil(work.step);
        let own = [
            self.scratch_each,
            work.strips.start,
            work.step,
            strips,
            work.blocks.start,
            work.blocks.end,
            work.factor.into(),
            top_exponent(rows),
            work.pass as usize,
            self.verdict_offset,
        ];
        let scalars = [rows, columns].into_iter().chain(a).chain(h).chain(own).collect();
        Arguments([operands.a, operands.h, operands.tau, scratch], scalars)
    }

    fn launch(&mut self, team: Team, kernel: Kernel, work: &Work) -> &mut Launch {
        let (output, rows) = (self.planner.problem.h_strides(), self.planner.problem.shape.rows);
        let unaligned = output.row == 1 && !(output.column | rows).is_multiple_of(4);
        let kernel = kernel.with("UNALIGNED", unaligned.into());
        let blocks = self.matrices.len() * work.strips.len().div_ceil(work.step) * team.size;
        let launch = self.arguments(work).give(self.planner.plan.launch(
            kernel,
            [blocks, 1, 1],
            32 * team.block.warps,
        ));
        launch.shared(team.shared_bytes());
        (launch.cluster, launch.urgent) = (team.size as u32, work.factor);
        launch
    }

    fn last_launches(&self, strips: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut launches: Vec<_> = strips.filter_map(|strip| self.visits[strip].launch).collect();
        launches.sort_unstable();
        launches.dedup();
        launches
    }
}
