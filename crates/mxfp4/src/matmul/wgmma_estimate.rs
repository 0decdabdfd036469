//! The time of a dense `wgmma` kernel.

use gpu_core::Capabilities;

use super::pipeline::{Pipeline, WARPGROUP_WARPS};
use super::problem::Product;
use super::tiling::{Load, TILE_SUMS_BYTES, Tiling};
use super::walk::Tiles;
use crate::Layout;
use crate::kernels::multiprocessors;

/// What differs between the kernels.
pub(super) struct Costs {
    /// A warpgroup's widening of a step of one tile for each warp.
    pub(super) widen: f64,
    /// Its products for a step of one MMA tile for each warp.
    pub(super) product: f64,
    /// The wait for a round's stage.
    pub(super) round_latency: f64,
    /// Whether a block starts only once, however many tiles it takes.
    pub(super) is_persistent: bool,
}

/// Without any launch before it. Widening and products overlap in part, and so do a multiprocessor's work and memory, so
/// each pair is added in quadrature.
pub(super) fn microseconds(pipeline: Pipeline, costs: &Costs, product: &Product, caps: &Capabilities) -> f64 {
    let tiling @ Tiling { n_tiles, m_tiles, k_warps, cluster, .. } = pipeline.tiling;
    let Product { m, weights, ref rates, .. } = *product;
    let Load { waves, blocks, has_spare_room } = tiling.load(weights, m, pipeline.resident_blocks, caps);
    let mut rounds = tiling.split_steps(weights).div_ceil(k_warps) as f64;
    let (warpgroups, tiles) = ((tiling.warps() / WARPGROUP_WARPS) as f64, (n_tiles * m_tiles) as f64);
    let step = (costs.widen * n_tiles as f64 + rates.wgmma_step_overhead).hypot(tiles * costs.product);
    let mut passing = 0.0;
    if let Tiles { whole_tiles, shared_steps: 1.., share, .. } = Tiles::new(pipeline, weights, m, caps) {
        let (all_steps, full_waves) = (rounds, (whole_tiles / multiprocessors(caps)) as f64);
        // The last wave is only as long as a share, and each owner takes over the sums of the other shares of its tile.
        rounds = (full_waves * all_steps + share as f64) / waves;
        let bytes = tiles * (tiling.warps() * TILE_SUMS_BYTES) as f64;
        passing =
            rates.passing_latency + (1.0 + all_steps / share as f64) * bytes / rates.passed_bytes_per_us;
    }

    let lockstep = 1.0 + rates.wgmma_lockstep * (warpgroups - 1.0);
    let busy = blocks * warpgroups * lockstep * (rounds * step + tiles * rates.wgmma_store);
    let round = rates.wgmma_step_exposed * step + costs.round_latency;
    let reduction = tiling.reduction_bytes() as f64 / rates.wgmma_reduction_bytes_per_us;
    let clusters = if cluster > 1 { rates.wgmma_cluster_latency } else { 0.0 };
    let starts = if costs.is_persistent { 1.0 } else { waves };
    let waiting = waves * (rounds * round + reduction + tiles * rates.wgmma_store_latency + clusters)
        + starts * rates.wgmma_block_latency;
    let crowding = if has_spare_room { rates.wgmma_crowding } else { 1.0 };
    let memory = weights.codes_bytes() as f64 / rates.memory_bytes_per_us;
    let conversion =
        if weights.layout() == Layout::Prepacked { 0.0 } else { rates.conversion(weights.codes_bytes()) };
    crowding * (busy + waiting).hypot(memory) + passing + conversion
}
