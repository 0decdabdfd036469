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

use std::fmt;
use std::ops::Range;

use gpu_core::{ArtifactFormat, Capabilities, Error, Kernel, MatrixUnit, Region, Result, pieces};

use super::{Planner, WIDTH};
use crate::Shape;

// These mirror kernels-cuda/src/qr/strip_state.cuh.
const TILE_ROWS: usize = 16;
const TILE_BYTES: usize = 2048;
const T_BYTES: usize = 3072;
const MAX_TEAM: usize = 8;
/// A scaled column's norm is below 2 to this power.
const NORM_EXPONENT: usize = 14;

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
}

/// The size of a thread block: its warps, and the tiles of 16 rows that each holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Block {
    pub(crate) warps: usize,
    pub(crate) tiles: usize,
}

impl fmt::Display for Strips {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { factor, update, .. } = self;
        match self.depth {
            None => write!(f, "left-{}x{}", factor.warps, factor.tiles)?,
            Some(depth) => {
                write!(
                    f,
                    "ahead{depth}-{}x{}-{}x{}",
                    factor.warps, factor.tiles, update.warps, update.tiles
                )?;
            }
        }
        if self.branches > 1 { write!(f, "-split{}", self.branches) } else { Ok(()) }
    }
}

/// The blocks that hold one strip between them.
#[derive(Clone, Copy)]
struct Team {
    block: Block,
    size: usize,
}

impl Block {
    pub(crate) fn warp_rows(self) -> usize {
        self.tiles * TILE_ROWS
    }

    /// The team for `rows` rows that is nearest to blocks of this size, if the device has any.
    fn team(self, rows: usize, caps: &Capabilities) -> Option<Team> {
        let others = [(8, 4), (8, 8), (4, 8)].map(|(warps, tiles)| Self { warps, tiles });
        [self].into_iter().chain(others).find_map(|largest| {
            let tiles = largest.tiles.min(rows.div_ceil(TILE_ROWS).next_power_of_two().max(2));
            let warps = rows.div_ceil(tiles * TILE_ROWS);
            let block = Self { warps: warps.next_power_of_two().min(largest.warps), tiles };
            let team = Team { block, size: warps.div_ceil(block.warps) };
            let fits = team.size <= MAX_TEAM.min(caps.limits.cluster as usize)
                && team.shared_bytes() <= caps.limits.shared_bytes as usize;
            fits.then_some(team)
        })
    }
}

impl Team {
    fn shared_bytes(self) -> usize {
        let Block { warps, tiles } = self.block;
        let row = WIDTH * 4;
        let alone = warps * tiles * TILE_BYTES + (warps + 1) * WIDTH * row + (2 * (warps + 1) + 1) * row;
        let clustered = MAX_TEAM * 8 * row + 2 * (MAX_TEAM + 1) * row + 64;
        if self.size > 1 { alone + clustered } else { alone }
    }

    fn kernel(self) -> Kernel {
        let Block { warps, tiles } = self.block;
        // Up to four tiles fit 128 registers a thread; eight need all 255.
        let resident_warps = if tiles <= 4 { 16 } else { 8 };
        Kernel::from_text(ArtifactFormat::CudaSource, "qr_strip", kernwright_kernels_cuda::QR_STRIP)
            .with("WARPS", warps as i32)
            .with("TILES", tiles as i32)
            .with("CLUSTERED", (self.size > 1).into())
            .with("RESIDENT_BLOCKS", (resident_warps / warps) as i32)
            .with("SHARED_BYTES", self.shared_bytes() as i32)
    }
}

impl Strips {
    /// This method without the choices that make no difference to `shape`, if the device can run it.
    pub(crate) fn fitted(self, shape: Shape, caps: &Capabilities) -> Option<Self> {
        if !caps.has(MatrixUnit::MmaSync) || !caps.accepts(ArtifactFormat::CudaSource) {
            return None;
        }
        let rows = shape.rows.max(1);
        let (factor, update) = (self.factor.team(rows, caps)?.block, self.update.team(rows, caps)?.block);
        Some(match shape.columns.div_ceil(WIDTH) {
            0..=2 => Self { factor, update: factor, depth: None, branches: 1 },
            _ => Self { factor, update, ..self },
        })
    }

    pub(super) fn plan(self, planner: &mut Planner<'_>) -> Result<()> {
        let shape = planner.problem.shape;
        let (strips, tiles) = (shape.columns.div_ceil(WIDTH), shape.rows.div_ceil(TILE_ROWS));
        let published = shape.reflectors().div_ceil(WIDTH).min(strips - 1);
        let scratch_each = match published {
            0 => 0,
            blocks => strips * WIDTH * 4 + blocks * (T_BYTES + (tiles + 1 - blocks) * TILE_BYTES),
        };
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
                let visits = vec![Visit::default(); strips];
                let mut wave = Wave { planner, matrices, scratch, scratch_each, visits, earlier };
                wave.plan(self)?;
                earlier = wave.last_launches(0..strips);
            }
        }
        Ok(())
    }
}

/// What has been done to a strip.
#[derive(Clone, Copy, Default)]
struct Visit {
    /// The blocks applied to it.
    applied: usize,
    /// The launch that last wrote it.
    launch: Option<usize>,
}

/// Some matrices that go through their launches together.
struct Wave<'p, 'a> {
    planner: &'p mut Planner<'a>,
    matrices: Range<usize>,
    scratch: Region,
    scratch_each: usize,
    visits: Vec<Visit>,
    /// The launches that must end before the scratch is free.
    earlier: Vec<usize>,
}

impl Wave<'_, '_> {
    fn plan(&mut self, method: Strips) -> Result<()> {
        let (strips, blocks) = (self.visits.len(), self.planner.problem.shape.reflectors().div_ceil(WIDTH));
        for strip in 0..blocks {
            self.visit(method.factor, strip..strip + 1, 1, strip, true)?;
            if let Some(depth) = method.depth.filter(|_| strip + 1 < blocks) {
                self.visit(method.update, strip + 2..strips, depth, strip + 1, false)?;
            }
        }
        // The strips of a wide matrix that lie past its last reflector catch up.
        let step = method.depth.unwrap_or(1);
        (blocks..blocks + step)
            .try_for_each(|first| self.visit(method.update, first..strips, step, blocks, false))
    }

    /// Brings every `step`-th strip of `range`, all equally far behind, up to block `end`.
    fn visit(
        &mut self,
        block: Block,
        range: Range<usize>,
        step: usize,
        end: usize,
        factor: bool,
    ) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let (problem, caps) = (self.planner.problem, self.planner.caps);
        let Shape { rows, columns, .. } = problem.shape;
        let (strips, first) = (range.clone().step_by(step), self.visits[range.start].applied);
        debug_assert!(strips.clone().all(|strip| self.visits[strip].applied == first));
        let team = block.team(rows - first * WIDTH, caps).ok_or_else(|| {
            Error::Unsupported(format!("{} cannot hold a strip of {rows} rows", caps.identity.name))
        })?;
        // The launch that made the last of the blocks follows those that made the others.
        let after = match end.checked_sub(1) {
            Some(last_block) => self.last_launches(strips.clone().chain([last_block])),
            None => self.earlier.clone(),
        };
        let operands = self.planner.operands(&self.matrices);
        // A lone strip needs no scratch, but the kernel must still be given a region.
        let scratch = if self.scratch_each > 0 { self.scratch } else { operands.tau };
        let matrices = self.matrices.len();
        let (a, h) = (
            self.planner.scalars(problem.input, matrices),
            self.planner.scalars(problem.h_strides(), matrices),
        );
        // A norm is at most sqrt(rows) times the largest entry.
        let top_exponent = NORM_EXPONENT - rows.next_power_of_two().ilog2().div_ceil(2) as usize;
        let own =
            [self.scratch_each, range.start, step, strips.len(), first, end, factor.into(), top_exponent];

        let index = self.planner.plan.launches.len();
        let grid = [matrices * strips.len() * team.size, 1, 1];
        let launch = self.planner.plan.launch(team.kernel(), grid, 32 * team.block.warps);
        launch.shared(team.shared_bytes()).regions([operands.a, operands.h, operands.tau, scratch]);
        launch.scalars([rows, columns].into_iter().chain(a).chain(h).chain(own));
        (launch.cluster, launch.urgent, launch.after) = (team.size as u32, factor, after);
        for strip in strips {
            self.visits[strip] = Visit { applied: end, launch: Some(index) };
        }
        Ok(())
    }

    fn last_launches(&self, strips: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut launches: Vec<_> = strips.filter_map(|strip| self.visits[strip].launch).collect();
        launches.sort_unstable();
        launches.dedup();
        launches
    }
}
