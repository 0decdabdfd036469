// Replaces each element of A by the bf16 value of its NVFP4 code times its scale. A workgroup takes a row.
// kernels-cuda/src/mxfp4/round_nvfp4.cu explains the constants.

#include "spans.wgsl"

const ENCODING = NVFP4;
const VALUE_TYPE = BF16;
const LARGEST_LANDS_AT = 10u;
const LEAST_EXPONENT = 11u;

@compute @workgroup_size(THREADS)
fn mxfp4_round_nvfp4(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                     @builtin(local_invocation_index) thread: u32) {
    let row = folded_block(group, groups);
    if row >= args.rows {
        return;
    }
    let spans = BLOCK_SPANS * args.k_blocks;
    let is_given = args.given != 0u;
    let largest = peak_of(row * spans, select(spans, 0u, is_given), thread);
    let measured = (max(largest >> 23u, LEAST_EXPONENT + LARGEST_LANDS_AT) - LARGEST_LANDS_AT) << 23u;
    let input_scale = select(measured, args.given, is_given);
    for (var span = row * spans + thread; span < (row + 1u) * spans; span += THREADS) {
        let scale = scale_for(largest_of(span), 0u, input_scale);
        let units = vec2u(unit_of(scale, input_scale), unit_of(scale, select(measured, ONE, is_given)));
        for (var pair = 8u * span; pair < 8u * span + 8u; pair++) {
            rounded[args.rounded / 4u + pair] = rounded_value(2u * pair, units) | (rounded_value(2u * pair + 1u, units) << 16u);
        }
    }
}

// `units` are those with which it is quantised, and decoded.
fn rounded_value(index: u32, units: vec2u) -> u32 {
    if units.x == NAN {
        return narrow_16(BF16, NAN);
    }
    return narrow_16(BF16, value_of(code_of(value(index), units.x), units.y));
}
