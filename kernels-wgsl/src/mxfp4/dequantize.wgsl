// Decodes the plain layout to values of type VALUE_TYPE, eight to an invocation.

#include "encoding.wgsl"

@compute @workgroup_size(THREADS)
fn mxfp4_dequantize(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                    @builtin(local_invocation_index) thread: u32) {
    let word = folded_block(group, groups) * THREADS + thread;
    let span = word / (SPAN_ELEMENTS / 8u);
    if span >= args.spans {
        return;
    }
    let packed = codes[args.codes / 4u + word];
    let at = args.scales + span;
    var tensor_scale = ONE;
    if HAS_TENSOR_SCALES {
        tensor_scale = tensor_scales[args.tensor_scales / 4u + (args.earlier_spans + span) / args.k_spans];
    }
    let unit = unit_of(byte_of(scales[at / 4u], at), tensor_scale);
    for (var pair = 0u; pair < 4u; pair++) {
        let first = value_of(packed >> (8u * pair), unit);
        let second = value_of(packed >> (8u * pair + 4u), unit);
        if VALUE_TYPE == F32 {
            values[args.values / 4u + 8u * word + 2u * pair] = first;
            values[args.values / 4u + 8u * word + 2u * pair + 1u] = second;
        } else {
            values[args.values / 4u + 4u * word + pair] = narrow_16(VALUE_TYPE, first) | (narrow_16(VALUE_TYPE, second) << 16u);
        }
    }
}
