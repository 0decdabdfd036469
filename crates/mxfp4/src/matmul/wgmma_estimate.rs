//! The time of a dense `wgmma` kernel.

use gpu_core::Capabilities;

use super::pipeline::{MOST_PRODUCT_ROWS, Pipeline, WARPGROUP_WARPS};
use super::problem::Product;
use super::tiling::{Load, TILE_SUMS_BYTES, Tiling};
use super::walk::Tiles;
use crate::kernels::multiprocessors;

/// Blocks only just fit if they take more than this share of the device's room.
const TIGHT_SHARE: f64 = 0.85;

/// What differs between the kernels.
pub(super) struct Costs {
    /// A warpgroup's widening of a step of one tile for each warp.
    pub(super) widen: f64,
    /// Its products for a step of one MMA tile for each warp.
    pub(super) product: f64,
    /// A warpgroup alone takes this share of a step's time over a round, and then so much more.
    pub(super) step_exposed: f64,
    pub(super) round_latency: f64,
}

/// Without any launch before it. Widening and products overlap in part, and so do work and waiting, so each pair is added in
/// quadrature. Memory's time is added in a norm of its own.
pub(super) fn microseconds(pipeline: Pipeline, costs: &Costs, product: &Product, caps: &Capabilities) -> f64 {
    let tiling @ Tiling { n_tiles, m_tiles, k_warps, cluster, .. } = pipeline.tiling;
    let Product { m, weights, ref rates, .. } = *product;
    let load @ Load { waves, blocks } = tiling.load(weights, m, pipeline.resident_blocks, caps);
    let (warpgroups, tiles) = ((tiling.warps() / WARPGROUP_WARPS) as f64, (n_tiles * m_tiles) as f64);
    let Tiles { tiles_down, tiles_across, whole_tiles, shared_steps, share } =
        Tiles::new(pipeline, weights, m, caps);
    let all_blocks = tiles_down as f64 * tiles_across as f64 * cluster as f64;

    // A block's rounds, on average over its tiles, and the share of the multiprocessors that are at work.
    let mut rounds = tiling.split_steps(weights).div_ceil(k_warps) as f64;
    let mut at_work = (all_blocks / blocks / multiprocessors(caps) as f64).min(1.0);
    let mut passing = if pipeline.streams { rates.passing_latency } else { 0.0 };
    if shared_steps > 0 {
        // Each owner takes over the sums of the other shares of its tile, and the last wave is only as long as a share.
        let bytes = tiles * (tiling.warps() * TILE_SUMS_BYTES) as f64;
        passing += (1.0 + (rounds / share as f64).max(1.0)) * bytes / rates.passed_bytes_per_us;
        rounds = ((whole_tiles / multiprocessors(caps)) as f64 * rounds + share as f64) / waves;
        at_work = 1.0;
    }

    let step = (costs.widen * n_tiles as f64).hypot(tiles * costs.product);
    let (working, waiting) =
        (blocks * warpgroups * step, waves * (costs.step_exposed * step + costs.round_latency));
    let further_rows = if pipeline.fills > 1 { tiling.rows() - MOST_PRODUCT_ROWS } else { 0 };
    let slowing = rates.wgmma_full_device * at_work
        + rates.wgmma_further_block * (pipeline.resident_blocks - 1) as f64
        + rates.wgmma_further_row * further_rows as f64;
    let looping = rounds * working.hypot(waiting) * (1.0 + slowing);

    let reduction = tiling.reduction_bytes() as f64 / rates.wgmma_reduction_bytes_per_us;
    let room = (caps.clusters_at_once(cluster, pipeline.resident_blocks) * cluster) as f64;
    let clusters = match cluster {
        1 => 0.0,
        _ if pipeline.resident_blocks > 1 && all_blocks > TIGHT_SHARE * room => {
            rates.wgmma_cluster_latency + rates.wgmma_tight_fit
        }
        _ => rates.wgmma_cluster_latency,
    };
    let starts = if pipeline.is_persistent() { 1.0 } else { waves };
    let ends = blocks * warpgroups * tiles * rates.wgmma_store
        + waves * (reduction + tiles * rates.wgmma_store_latency + clusters)
        + starts * rates.wgmma_block_latency;
    let crowding = if load.may_crowd(pipeline.room(weights, caps)) { rates.wgmma_crowding } else { 1.0 };
    let memory = weights.codes_bytes() as f64 / rates.memory_bytes_per_us;
    let remote = if cluster > 1 { warpgroups * tiles * rates.wgmma_remote_sums } else { 0.0 };
    let power = rates.wgmma_memory_overlap;
    let busy = ((looping + ends).powf(power) + memory.powf(power)).powf(power.recip());
    crowding * busy + remote + passing + product.prepacking_microseconds()
}
