//! Strips that have more rows than the device's registers hold. It mirrors kernels-cuda/src/qr/strip_tail.cuh.

use gpu_core::Capabilities;

use super::cluster::{Block, Cluster};
use crate::Shape;
use crate::families::planner::WIDTH;

/// A warp needs the registers of two more tiles for its passes.
pub(super) const LARGEST_BLOCK: Block = Block { warps: 8, tiles: 6 };
/// The most tiles that a warp passes over, so that no sum has more than about a thousand roundings.
const MOST_TAIL_TILES: usize = 512;

/// The team that takes the whole device for a matrix of this `shape`, if that leaves a tail.
pub(super) fn team(Shape { rows, columns, .. }: Shape, caps: &Capabilities) -> Option<Cluster> {
    let size = caps.multiprocessors as usize;
    let team =
        |tiles| Cluster { block: Block { tiles, ..LARGEST_BLOCK }, size, is_team: true, has_tail: true };
    let has_room = |team: &Cluster| team.shared_bytes() <= caps.limits.shared_bytes as usize;
    let team = (2..=LARGEST_BLOCK.tiles).rev().map(team).find(has_room)?;
    let suits = columns <= team.rows()
        && (1..=team.rows() / team.block.tiles * MOST_TAIL_TILES).contains(&rows.saturating_sub(team.rows()));
    (caps.features.cooperative_launch && suits).then_some(team)
}

/// Whether that should be faster than the blocked family, whose wider updates pass over the matrix less often.
pub(super) fn pays(shape: Shape, caps: &Capabilities) -> bool {
    // An H100's microseconds, for 1,024 rows on each multiprocessor.
    const ROWS: f64 = 1024.0;
    const HELD_UPDATE: f64 = 11.0;
    const TAIL_UPDATE: f64 = 25.0;
    const FACTORING: f64 = 45.0;
    /// A blocked panel, with the updates within its block, and what it takes whatever its height.
    const PANEL: f64 = 110.0;
    const PANEL_LATENCY: f64 = 85.0;
    const BLOCKED_UPDATE: f64 = 9.6;

    let Some(team) = team(shape, caps) else { return false };
    let [all, held] = [shape.rows, team.rows()].map(|rows| rows as f64 / team.size as f64 / ROWS);
    // Those that the average strip meets.
    let updates = (shape.columns.div_ceil(WIDTH) - 1) as f64 / 2.0;
    let tailed = all * FACTORING + updates * (held * HELD_UPDATE + (all - held) * TAIL_UPDATE);
    tailed < PANEL_LATENCY + all * (PANEL + updates * BLOCKED_UPDATE)
}
