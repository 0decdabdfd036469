// Quantises values of type VALUE_TYPE to plain MXFP4, a block to an invocation.

#include "format.wgsl"

fn value(index: u32) -> u32 {
    if VALUE_TYPE == F32 {
        return values[args.values / 4u + index];
    }
    return widen_16(VALUE_TYPE, values[args.values / 4u + index / 2u] >> (index % 2u * 16u));
}

@compute @workgroup_size(THREADS)
fn mxfp4_quantize(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                  @builtin(local_invocation_index) thread: u32) {
    let block = folded_block(group, groups) * THREADS + thread;
    if block >= args.blocks {
        return;
    }
    var largest = 0u;
    for (var k = 0u; k < 32u; k++) {
        largest = max(largest, value(32u * block + k) & ~SIGN);
    }
    let scale = scale_byte(largest, args.scale_carry);
    for (var word = 4u * block; word < 4u * block + 4u; word++) {
        var packed = 0u;
        for (var k = 0u; k < 8u && scale != NAN_SCALE; k++) {
            packed |= encode(value(8u * word + k), scale) << (4u * k);
        }
        codes[args.codes / 4u + word] = packed;
    }
    let at = args.scales + block;
    atomicAnd(&scales[at / 4u], ~(0xffu << (at % 4u * 8u)));
    atomicOr(&scales[at / 4u], scale << (at % 4u * 8u));
}
