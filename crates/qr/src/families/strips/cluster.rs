//! The thread blocks that hold a strip in their registers.

use std::fmt;

use gpu_core::{Capabilities, ResidentClusters};

use super::{ROOMY, TALL, USUAL};
use crate::families::planner::WIDTH;

// These mirror kernels-cuda/src/qr/strip_state.cuh.
pub(crate) const TILE_ROWS: usize = 16;
pub(crate) const TILE_BYTES: usize = 2048;
const TAIL_SHARED_BYTES: usize = 19 << 10;
/// A cluster's seven, padded to the alignment of `StripShared`.
const MBARRIERS_BYTES: usize = 64;
const MAX_CLUSTER: usize = ResidentClusters::LARGEST;
const FEWEST_CLUSTERED_WARPS: usize = 4;

/// The size of a thread block: its warps, and the tiles of 16 rows that each holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Block {
    pub(crate) warps: usize,
    pub(crate) tiles: usize,
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.warps, self.tiles)
    }
}

/// The blocks that hold one strip between them.
#[derive(Clone, Copy)]
pub(crate) struct Cluster {
    pub(crate) block: Block,
    pub(crate) size: usize,
    /// Whether they meet in device memory, and so are no cluster to the hardware.
    pub(crate) is_team: bool,
    /// Whether they hold only the first rows, and pass over the rest in device memory.
    pub(crate) has_tail: bool,
}

/// How a block shrinks for a strip that would not fill it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shrink {
    /// As far as it can.
    Snug,
    /// By halves, so that the many heights of one plan need few kernels.
    Loose,
    /// Only in its tiles, with as many blocks as a cluster can have.
    Spread,
}

impl Block {
    pub(crate) fn warp_rows(self) -> usize {
        self.tiles * TILE_ROWS
    }

    pub(crate) fn rows(self) -> usize {
        self.warps * self.warp_rows()
    }

    /// The warps whose registers fit a multiprocessor: 128, 168 or 255 a thread.
    pub(crate) fn resident_warps(self) -> usize {
        match self.tiles {
            0..=4 => 16,
            5..=6 => 12,
            _ => 8,
        }
    }

    /// The cluster for `rows` rows that is nearest to blocks of this size, if the device has any.
    pub(crate) fn cluster(self, rows: usize, shrink: Shrink, caps: &Capabilities) -> Option<Cluster> {
        let others = [USUAL, TALL, Self { warps: 4, tiles: 8 }, Self { warps: 8, tiles: 6 }];
        let needed = rows.div_ceil(TILE_ROWS).max(1);
        let most_blocks = MAX_CLUSTER.min(caps.limits.cluster as usize);
        let cluster = |largest: Self| {
            let tiles = largest.tiles.min(needed.next_power_of_two().max(2));
            let warps = needed.div_ceil(tiles);
            let size =
                warps.div_ceil(largest.warps).max(if shrink == Shrink::Spread { most_blocks } else { 1 });
            let block = match shrink {
                Shrink::Loose => Self { warps: warps.next_power_of_two().min(largest.warps), tiles },
                Shrink::Spread => Self { tiles: needed.div_ceil(size * largest.warps).max(2), ..largest },
                Shrink::Snug => {
                    let warps = warps.div_ceil(size).max(if size > 1 { FEWEST_CLUSTERED_WARPS } else { 1 });
                    Self { warps, tiles: needed.div_ceil(size * warps).max(2) }
                }
            };
            let cluster = Cluster { block, size, is_team: false, has_tail: false };
            let fits = size <= most_blocks && cluster.shared_bytes() <= caps.limits.shared_bytes as usize;
            fits.then_some(cluster)
        };
        let alone = others.into_iter().filter_map(cluster).find(|other| other.size == 1);
        let Some(usual) = cluster(self).or(alone) else { return self.team(needed, caps) };
        // Two of either block fit a multiprocessor, but one holds an eighth more, which can spare a block.
        let roomier = cluster(ROOMY).filter(|_| shrink == Shrink::Loose && self == USUAL);
        Some(roomier.filter(|roomier| roomier.size < usual.size && roomier.size <= 2).unwrap_or(usual))
    }
}

impl Cluster {
    /// The size of `StripShared`, by its fields, and of what a tail adds.
    pub(crate) fn shared_bytes(self) -> usize {
        let Block { warps, tiles } = self.block;
        let row = WIDTH * size_of::<f32>();
        let (v, projections) = (warps * tiles * TILE_BYTES, (warps * WIDTH).max(WIDTH + 1) * row);
        let (y, exponents, team_result) = (WIDTH * row, 2 * row, 2 * row);
        let shares = |senders: usize| 2 * (senders + 1) * row;
        let alone = v + projections + y + shares(warps) + exponents;
        let cluster_projections = MAX_CLUSTER * (WIDTH / 4) * row;
        let clustered = cluster_projections + shares(MAX_CLUSTER) + MBARRIERS_BYTES;
        match self.size {
            _ if self.is_team => alone + team_result + usize::from(self.has_tail) * TAIL_SHARED_BYTES,
            1 => alone,
            _ => alone + clustered,
        }
    }

    /// The blocks whose registers fit a multiprocessor.
    pub(crate) fn resident_blocks(self) -> usize {
        if self.has_tail { 1 } else { self.block.resident_warps() / self.block.warps }
    }

    pub(crate) fn rows(self) -> usize {
        self.size * self.block.rows()
    }

    pub(crate) fn threads(self) -> usize {
        32 * self.block.warps
    }
}
