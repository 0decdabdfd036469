// Replaces each element of A by the bf16 value of its E4M3 code. A workgroup takes a row.
// kernels-cuda/src/mxfp4/fp8_rule.cuh explains the constants.

#include "mxfp4.wgsl"

const LEAST_TOP = 14u;
const LEAST_STEP = 9u;
const NOT_FINITE = 255u;

var<workgroup> row_top: atomic<u32>;

// Keeps four bits of a value, or fewer where that would be finer than E4M3's least step in a row with this `top`.
fn rounded_value(bits: u32, top: u32) -> u32 {
    let magnitude = bits & 0x7fffu;
    let exponent = max(magnitude >> 7u, 1u);
    let significand = magnitude - (exponent - 1u) * 128u;
    let dropped = min(max(top, exponent + LEAST_STEP + 4u) - exponent - LEAST_STEP, 9u);
    let kept = round_shift(significand, dropped) << dropped;
    return select((bits & 0x8000u) | select(0u, magnitude - significand + kept, kept != 0u), 0x7fc0u, top == NOT_FINITE);
}

fn rounded_pair(pair: u32, top: u32) -> u32 {
    return rounded_value(pair & 0xffffu, top) | (rounded_value(pair >> 16u, top) << 16u);
}

@compute @workgroup_size(THREADS)
fn mxfp4_round_fp8(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                   @builtin(local_invocation_index) thread: u32) {
    let row = folded_block(group, groups);
    if row >= args.rows {
        return;
    }
    let vectors = 4u * args.k_blocks;
    if thread == 0u {
        atomicStore(&row_top, LEAST_TOP);
    }
    workgroupBarrier();
    var own = vec4u();
    for (var at = thread; at < vectors; at += THREADS) {
        let x = a[args.a / 16u + row * vectors + at];
        own = max(own, max((x >> vec4u(7u)) & vec4u(0xffu), (x >> vec4u(23u)) & vec4u(0xffu)));
    }
    atomicMax(&row_top, max(max(own.x, own.y), max(own.z, own.w)));
    workgroupBarrier();
    let top = atomicLoad(&row_top);
    for (var at = thread; at < vectors; at += THREADS) {
        let x = a[args.a / 16u + row * vectors + at];
        rounded[args.rounded / 16u + row * vectors + at] =
            vec4u(rounded_pair(x.x, top), rounded_pair(x.y, top), rounded_pair(x.z, top), rounded_pair(x.w, top));
    }
}
