// Replaces each element of A by the bf16 value of its E4M3 code, for the kernels that multiply in bf16 or f32.

#include "arguments/round_fp8.cuh"
#include "fp8_rule.cuh"

// Keeps four bits of a value, or fewer where that would be finer than E4M3's least step in a row with this `top`.
DEVICE u32 rounded(u32 bits, u32 top) {
    constexpr u32 LEAST_STEP = 9;
    const u32 magnitude = bits & 0x7fff;
    const u32 exponent = max(magnitude >> 7, 1u);
    const u32 significand = magnitude - (exponent - 1) * 128;
    const u32 dropped = min(max(top, exponent + LEAST_STEP + 4) - exponent - LEAST_STEP, 9u);
    const u32 kept = (significand + (1 << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped << dropped;
    return top == NOT_FINITE ? 0x7fc0 : (bits & 0x8000) | (kept ? magnitude - significand + kept : 0);
}

extern "C" __global__ void __launch_bounds__(256) mxfp4_round_fp8(const Arguments args) {
    launch_dependents();
    grid_dependency_wait();
    if (folded_block() >= args.rows) return;
    const i64 vectors = 4 * args.k_blocks;
    const uint4* from = args.a.get() + folded_block() * vectors;
    uint4* to = args.rounded.get() + folded_block() * vectors;
    u32 own = 0;
    for (i64 at = threadIdx.x; at < vectors; at += blockDim.x)
        own = max(own, top_of(from[at]));
    const u32 top = top_of_row(own);
    auto pair = [&](u32 bits) { return rounded(bits & 0xffff, top) | rounded(bits >> 16, top) << 16; };
    for (i64 at = threadIdx.x; at < vectors; at += blockDim.x) {
        const uint4 x = from[at];
        to[at] = make_uint4(pair(x.x), pair(x.y), pair(x.z), pair(x.w));
    }
}
