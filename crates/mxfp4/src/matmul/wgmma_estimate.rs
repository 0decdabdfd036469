//! The time of a dense `wgmma` kernel, on staged A or on A as it lies.

use gpu_core::Capabilities;

use super::pipeline::{Pipeline, WARPGROUP_WARPS};
use super::problem::Product;
use super::tiling::Tiling;
use crate::Layout;

/// Without its launch, where widening a step of a tile takes `widen`.
///
/// A multiprocessor's work and one block's latency overlap in part, so they are added in quadrature.
pub(super) fn microseconds(
    pipeline: Pipeline,
    widen: f64,
    _is_persistent: bool,
    product: &Product,
    caps: &Capabilities,
) -> f64 {
    let Pipeline {
        tiling: tiling @ Tiling { n_tiles, m_tiles, k_warps, cluster, .. }, resident_blocks, ..
    } = pipeline;
    let Product { m, weights, ref rates, .. } = *product;
    let blocks_each = tiling.blocks_each(weights, m, caps);
    let waves = (blocks_each / resident_blocks as f64).ceil();
    let rounds = tiling.split_steps(weights).div_ceil(k_warps) as f64;
    let (warpgroups, tiles) = ((tiling.warps() / WARPGROUP_WARPS) as f64, (n_tiles * m_tiles) as f64);
    let step = (widen * n_tiles as f64 + rates.wgmma_step_overhead).hypot(tiles * rates.wgmma_product);
    let reduced = tiling.reduction_bytes() as f64;

    let work = warpgroups * (rounds * step + tiles * rates.wgmma_store);
    let busy = blocks_each * (work + reduced / rates.wgmma_reduction_bytes_per_us);
    let round = rates.wgmma_step_exposed * step + rates.wgmma_round_latency;
    let clusters = if cluster > 1 { rates.wgmma_cluster_latency } else { 0.0 };
    let latency = waves * (rounds * round + reduced / rates.wgmma_lone_reduction_bytes_per_us + clusters);
    // Room for blocks that never come costs stages, and lets two land on one multiprocessor.
    let crowding = if resident_blocks as f64 > blocks_each { rates.wgmma_crowding } else { 1.0 };
    let conversion =
        if weights.layout() == Layout::Prepacked { 0.0 } else { rates.conversion(weights.codes_bytes()) };
    crowding * busy.hypot(latency) + conversion
}
