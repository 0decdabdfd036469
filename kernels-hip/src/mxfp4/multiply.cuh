// C = A B^T, where C is of type A_TYPE. A tile's `splits` blocks take the steps of K in turn, and mxfp4_reduce adds
// their sums in a fixed order.
#pragma once

#include "sums.cuh"

// Stores four outputs of row m, from column n on. The first split of K adds the bias.
DEVICE void store(const Arguments& args, u16* c, float* split_sums, i64 m, i64 n, Floats sums) {
    if (m >= args.m) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const i64 column = min(n + i, args.n - 1);
        if (Encoding::HAS_TENSOR_SCALES)
            sums[i] *= sum_factor(args.tensor_scales.get()[column], __uint_as_float(args.input_scale));
        if (BIASED && blockIdx.z == 0) sums[i] += widen_16<A_TYPE>(args.bias.get()[column]);
    }

    c += m * args.n + n;
    if (args.splits == 1 && n + 4 <= args.n && u64(c) % 8 == 0) {
        auto pair = [](float first, float second) {
            return narrow_16<A_TYPE>(first) | narrow_16<A_TYPE>(second) << 16;
        };
        *reinterpret_cast<uint2*>(c) = {pair(sums.x, sums.y), pair(sums.z, sums.w)};
        return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        if (n + i >= args.n) break;
        if (args.splits == 1)
            c[i] = narrow_16<A_TYPE>(sums[i]);
        else
            split_sums[m * args.n + n + i] = sums[i];
    }
}

DEVICE void multiply(const Arguments& args) {
    const i64 first_m = i64(blockIdx.y) * 16 * M_TILES, split = blockIdx.z;
    const Operands operands = {.a = args.a.get(),
                               .a_scales = args.a_scales.get(),
                               .codes = args.codes.get(),
                               .scales = args.scales.get(),
                               .n = args.n,
                               .k_blocks = args.k_blocks,
                               .scale_carry = u32(args.scale_carry)};
    u16* const c = args.c.get();
    float* const split_sums = args.partial_sums.get() + split * args.m * args.n;
    for_each_sum(
        operands, {.split = split, .splits = args.splits}, [&](int place) { return min(first_m + place, args.m - 1); },
        [&](int place, i64 column, Floats sums) { store(args, c, split_sums, first_m + place, column, sums); });
}
