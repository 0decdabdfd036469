// Quantises with Blackwell's conversion.
#pragma once

#include "activations.cuh"
#include "../hopper.cuh"
#include "../blackwell.cuh"

// The codes of eight bf16 elements in a block with this scale. Under the NaN scale they do not matter.
DEVICE u32 codes_of(uint4 x, u32 scale) {
    const float down = power_of_two(int(UNIT_SCALE) - int(min(scale, LARGEST_SCALE)));
    auto byte = [&](u32 pair) {
        return pack_fp4(__uint_as_float(pair << 16) * down, __uint_as_float(pair & 0xffff0000u) * down);
    };
    return byte(x.x) | byte(x.y) << 8 | byte(x.z) << 16 | byte(x.w) << 24;
}

// A block in MXFP4.
struct Fp4Block {
    uint4 codes;
    u32 scale;

    // Block g of a `row` of bf16, which is all zeros beyond its `k_blocks`.
    DEVICE Fp4Block(const uint4* row, u32 g, u32 k_blocks, u32 scale_carry) {
        uint4 x[4] = {};
        u32 peak = 0;
#pragma unroll
        for (int v = 0; v < 4; ++v) {
            if (g < k_blocks) x[v] = row[4 * g + v];
            peak = max_bf16(peak, peaks_of(x[v]));
        }
        scale = scale_of(max_bf16(peak, peak >> 16), scale_carry);
        codes = make_uint4(codes_of(x[0], scale), codes_of(x[1], scale), codes_of(x[2], scale), codes_of(x[3], scale));
    }
};
