// E4M3 in plain arithmetic.
#pragma once

#include "../common.cuh"

// The byte nearest to y, which lies from 0 to 448. Ties go to even.
DEVICE u32 nearest_e4m3(float y) {
    constexpr float LEAST = 0x1p-9f, LEAST_NORMAL = 0x1p-6f;
    // Adding 2^23 rounds a count of the least value to even.
    if (y < LEAST_NORMAL) return __float_as_uint(y / LEAST + 0x1p23f) & 0xff;
    const u32 bits = __float_as_uint(y) - (120 << 23);
    return (bits + 0x7ffff + (bits >> 20 & 1)) >> 20;
}
