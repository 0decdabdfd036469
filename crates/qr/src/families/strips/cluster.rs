//! The thread blocks that hold a strip in their registers.

use std::fmt;

use gpu_core::{Capabilities, ResidentClusters};

use crate::families::planner::WIDTH;

// These mirror kernels-cuda/src/qr/strip_state.cuh.
pub(crate) const TILE_ROWS: usize = 16;
pub(crate) const TILE_BYTES: usize = 2048;
/// The largest cluster that every device with clusters has, and the largest of all.
const PORTABLE_CLUSTER: usize = ResidentClusters::LARGEST;
pub(crate) const MAX_CLUSTER: usize = ResidentClusters::WIDE;
/// The one block of a cluster that is larger than portable.
const WIDE_BLOCK: Block = Block { warps: 8, tiles: 8 };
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

/// The blocks that hold one strip between them. On a device without clusters, that is one block.
#[derive(Clone, Copy)]
pub(crate) struct Cluster {
    pub(crate) block: Block,
    pub(crate) size: usize,
}

/// How a block shrinks for a strip that would not fill it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shrink {
    /// As far as it can.
    Snug,
    /// By halves, so that the many heights of one plan need few kernels.
    Loose,
}

impl Block {
    pub(crate) fn warp_rows(self) -> usize {
        self.tiles * TILE_ROWS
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
        let others = [(8, 4), (8, 8), (4, 8), (8, 6)].map(|(warps, tiles)| Self { warps, tiles });
        let needed = rows.div_ceil(TILE_ROWS).max(1);
        let cluster = |largest: Self| {
            let tiles = largest.tiles.min(needed.next_power_of_two().max(2));
            let warps = needed.div_ceil(tiles);
            let size = warps.div_ceil(largest.warps);
            let block = match shrink {
                Shrink::Loose => Self { warps: warps.next_power_of_two().min(largest.warps), tiles },
                Shrink::Snug => {
                    let warps = warps.div_ceil(size).max(if size > 1 { FEWEST_CLUSTERED_WARPS } else { 1 });
                    Self { warps, tiles: needed.div_ceil(size * warps).max(2) }
                }
            };
            let cluster = Cluster { block, size };
            let fits = size <= PORTABLE_CLUSTER.min(caps.limits.cluster as usize)
                && cluster.shared_bytes() <= caps.limits.shared_bytes as usize;
            fits.then_some(cluster)
        };
        let Some(usual) = [self].into_iter().chain(others).find_map(cluster) else {
            let wide =
                Cluster { block: WIDE_BLOCK, size: needed.div_ceil(WIDE_BLOCK.warps * WIDE_BLOCK.tiles) };
            let fits = wide.size <= caps.largest_cluster()
                && wide.shared_bytes() <= caps.limits.shared_bytes as usize;
            return fits.then_some(wide);
        };
        // Two of either block fit a multiprocessor, but one holds an eighth more, which can spare a block.
        let roomier = cluster(Self { warps: 6, tiles: 6 })
            .filter(|_| shrink == Shrink::Loose && self == Self { warps: 8, tiles: 4 });
        Some(roomier.filter(|roomier| roomier.size < usual.size && roomier.size <= 2).unwrap_or(usual))
    }
}

impl Cluster {
    /// Whether it is larger than portable. A GPC then holds only one, so a device runs few.
    pub(crate) fn is_wide(self) -> bool {
        self.size > PORTABLE_CLUSTER
    }

    /// The blocks that its kernels have room to hear from.
    pub(crate) fn most_blocks(self) -> usize {
        if self.is_wide() { MAX_CLUSTER } else { PORTABLE_CLUSTER }
    }

    pub(crate) fn shared_bytes(self) -> usize {
        let Block { warps, tiles } = self.block;
        let row = WIDTH * 4;
        let alone = warps * tiles * TILE_BYTES + (warps + 1) * WIDTH * row + (2 * (warps + 1) + 1) * row;
        let clustered = self.most_blocks() * 8 * row + 2 * (self.most_blocks() + 1) * row + 64;
        if self.size > 1 { alone + clustered } else { alone }
    }

    /// The blocks whose registers fit a multiprocessor.
    pub(crate) fn resident_blocks(self) -> usize {
        self.block.resident_warps() / self.block.warps
    }

    pub(crate) fn threads(self) -> usize {
        32 * self.block.warps
    }
}
