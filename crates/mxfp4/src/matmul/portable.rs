//! The portable tier: A is quantised into scratch, and a plain tiled kernel multiplies.

use gpu_core::{ArtifactFormat, Capabilities, Plan, Region, Result, pieces};

use super::{Problem, Slots, VALUE};
use crate::kernels::{
    PORTABLE_SHARED_BYTES as SHARED_BYTES, PORTABLE_SIDE as SIDE, Portable, THREADS, expect_short_loops,
    items, most_items,
};

pub(super) fn plan(
    plan: &mut Plan,
    slots: &Slots,
    problem: &Problem,
    m: usize,
    caps: &Capabilities,
) -> Result<()> {
    let weights = problem.weights;
    let (n, k, blocks) = (weights.rows(), weights.columns(), weights.blocks());
    let wgsl = !caps.accepts(ArtifactFormat::CudaSource);
    expect_short_loops(caps, blocks)?;
    let rule = problem.activations.rule().filter(|_| k > 0);
    let kernel = Portable::Multiply
        .typed(caps, problem.activations.element())?
        .with("LAYOUT", weights.layout().code() as i32)
        .with("QUANTIZED", rule.is_some().into())
        .with("SHARED_BYTES", SHARED_BYTES as i32);
    let at_once = most_items(caps, n.max(k) * VALUE).min(m);
    for rows in pieces(0..m, at_once) {
        let (a, c) = (items(slots.a, &rows, k * VALUE), items(slots.c, &rows, n * VALUE));
        let operand = rule.map_or(Ok([a, a]), |rule| slots.quantize(plan, caps, a, rule))?;
        // With K = 0 nothing is read, but the kernel must still be given regions.
        let regions: [Region; 5] =
            [operand[0], operand[1], plan.whole(slots.codes), plan.whole(slots.scales), c];
        plan.launch(kernel.clone(), caps.folded_grid(rows.len().div_ceil(SIDE) * n.div_ceil(SIDE)), THREADS)
            .shared(if wgsl { 0 } else { SHARED_BYTES })
            .regions(regions.map(|region| if k == 0 { c } else { region }))
            .scalars([rows.len(), n, blocks]);
    }
    Ok(())
}
