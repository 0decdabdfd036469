//! The portable tier in CUDA: A is quantised into scratch, and a kernel in plain f32 multiplies.

use gpu_core::{Capabilities, Plan, Result};

use super::{Problem, Slots};
use crate::kernels::{PORTABLE_SHARED_BYTES, PORTABLE_SIDE, Portable, THREADS};

pub(super) fn plan(
    plan: &mut Plan,
    slots: &Slots,
    problem: &Problem,
    m: usize,
    caps: &Capabilities,
) -> Result<()> {
    let (weights, activations) = (problem.weights, problem.activations);
    let (n, blocks) = (weights.rows(), weights.blocks());
    let [a, codes, scales, c] = [slots.a, slots.codes, slots.scales, slots.c].map(|slot| plan.whole(slot));
    let rule = activations.rule().filter(|_| blocks > 0);
    let [a, a_scales] = rule.map_or(Ok([a, a]), |rule| slots.quantize(plan, caps, a, rule))?;
    let kernel = (Portable::Multiply.typed(caps, activations.element())?)
        .with("LAYOUT", weights.layout().code() as i32)
        .with("QUANTIZED", rule.is_some().into())
        .with("SHARED_BYTES", PORTABLE_SHARED_BYTES as i32);
    // With K = 0 nothing is read, but the kernel must still be given regions.
    plan.launch(kernel, caps.folded_grid(m.div_ceil(PORTABLE_SIDE) * n.div_ceil(PORTABLE_SIDE)), THREADS)
        .shared(PORTABLE_SHARED_BYTES)
        .regions(if blocks == 0 { [c; 5] } else { [a, a_scales, codes, scales, c] })
        .scalars([m, n, blocks]);
    Ok(())
}
