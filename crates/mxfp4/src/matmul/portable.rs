//! The portable tier: A is quantised or staged into scratch, and a kernel in plain f32 multiplies.

use gpu_core::{ArtifactFormat, Capabilities, Plan, Region, Result, pieces};

use super::{Problem, Slots, VALUE};
use crate::kernels::{
    PORTABLE_SHARED_BYTES, PORTABLE_SIDE, Portable, STAGED_BLOCK_BYTES, THREADS, WGSL_THREADS, WGSL_TILE,
    bands, expect_short_products, items, launch_stage, most_items,
};

/// The most scratch that staged rows take, unless one row is larger.
const MOST_STAGED: usize = 64 << 20;

pub(super) fn plan(
    plan: &mut Plan,
    slots: &Slots,
    problem: &Problem,
    m: usize,
    caps: &Capabilities,
) -> Result<()> {
    let (weights, activations) = (problem.weights, problem.activations);
    let (n, k, blocks) = (weights.rows(), weights.columns(), weights.blocks());
    let kernel =
        Portable::Multiply.typed(caps, activations.element())?.with("LAYOUT", weights.layout().code() as i32);
    let whole = [plan.whole(slots.codes), plan.whole(slots.scales)];
    // With K = 0 nothing is read, but the kernel must still be given regions.
    let given = |region: Region, c: Region| if k == 0 { c } else { region };

    if caps.accepts(ArtifactFormat::CudaSource) {
        let (a, c, rule) = (plan.whole(slots.a), plan.whole(slots.c), activations.rule().filter(|_| k > 0));
        let [a, a_scales] = rule.map_or(Ok([a, a]), |rule| slots.quantize(plan, caps, a, rule))?;
        let kernel = kernel
            .with("QUANTIZED", rule.is_some().into())
            .with("SHARED_BYTES", PORTABLE_SHARED_BYTES as i32);
        plan.launch(kernel, caps.folded_grid(m.div_ceil(PORTABLE_SIDE) * n.div_ceil(PORTABLE_SIDE)), THREADS)
            .shared(PORTABLE_SHARED_BYTES)
            .regions([a, a_scales, whole[0], whole[1], c].map(|region| given(region, c)))
            .scalars([m, n, blocks]);
        return Ok(());
    }

    expect_short_products(caps, blocks)?;
    let staged_row = blocks * STAGED_BLOCK_BYTES;
    let across = bands(caps, [weights]).next().map_or(1, |band| band.len().div_ceil(WGSL_TILE[1]));
    let in_grid = (caps.limits.grid[0] as usize).saturating_mul(caps.limits.grid[1] as usize) / across;
    let at_once = most_items(caps, staged_row.max(n * VALUE))
        .min(MOST_STAGED / staged_row.max(1))
        .min(in_grid.saturating_mul(WGSL_TILE[0]))
        .max(1);
    for rows in pieces(0..m, at_once) {
        let (staged, c) = (slots.reserve(plan, 0, rows.len() * staged_row), items(slots.c, &rows, n * VALUE));
        launch_stage(plan, caps, activations, blocks, [items(slots.a, &rows, k * VALUE), staged])?;
        for band in bands(caps, [weights]) {
            let ([codes, scales], skipped) = (weights.band(whole, &band), (band.start * VALUE) as u64);
            let c = c.slot.region(c.offset + skipped, c.bytes - skipped);
            let grid =
                caps.folded_grid(rows.len().div_ceil(WGSL_TILE[0]) * band.len().div_ceil(WGSL_TILE[1]));
            plan.launch(kernel.clone(), grid, WGSL_THREADS)
                .regions([staged, codes, scales, c].map(|region| given(region, c)))
                .scalars([rows.len(), band.len(), blocks, n]);
        }
    }
    Ok(())
}
