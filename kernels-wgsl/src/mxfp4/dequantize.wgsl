// Decodes plain MXFP4 to values of type VALUE_TYPE, eight to an invocation.

#include "format.wgsl"

@compute @workgroup_size(THREADS)
fn mxfp4_dequantize(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                    @builtin(local_invocation_index) thread: u32) {
    let word = folded_block(group, groups) * THREADS + thread;
    if word >= 4u * args.blocks {
        return;
    }
    let packed = codes[args.codes / 4u + word];
    let at = args.scales + word / 4u;
    let scale = byte_of(scales[at / 4u], at);
    for (var pair = 0u; pair < 4u; pair++) {
        let first = decode(packed >> (8u * pair), scale);
        let second = decode(packed >> (8u * pair + 4u), scale);
        if VALUE_TYPE == F32 {
            values[args.values / 4u + 8u * word + 2u * pair] = first;
            values[args.values / 4u + 8u * word + 2u * pair + 1u] = second;
        } else {
            values[args.values / 4u + 4u * word + pair] = narrow_16(VALUE_TYPE, first) | (narrow_16(VALUE_TYPE, second) << 16u);
        }
    }
}
