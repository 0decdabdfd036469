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
