// Quantises values of type VALUE_TYPE to the plain layout, a span to an invocation.

#include "spans.wgsl"

@compute @workgroup_size(THREADS)
fn mxfp4_quantize(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                  @builtin(local_invocation_index) thread: u32) {
    let span = folded_block(group, groups) * THREADS + thread;
    if span >= args.spans {
        return;
    }
    let own_tensor_scale = select(ONE, tensor_scale[args.tensor_scale / 4u], HAS_TENSOR_SCALES);
    let scale = scale_for(largest_of(span), args.scale_carry, own_tensor_scale);
    let unit = unit_of(scale, own_tensor_scale);
    for (var word = SPAN_ELEMENTS / 8u * span; word < SPAN_ELEMENTS / 8u * (span + 1u); word++) {
        var packed = 0u;
        for (var k = 0u; k < 8u && scale != NOT_A_NUMBER; k++) {
            packed |= code_of(value(8u * word + k), unit) << (4u * k);
        }
        codes[args.codes / 4u + word] = packed;
    }
    let at = args.scales + span;
    atomicAnd(&scales[at / 4u], ~(0xffu << (at % 4u * 8u)));
    atomicOr(&scales[at / 4u], scale << (at % 4u * 8u));
}
