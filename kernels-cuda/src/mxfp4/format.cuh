// MXFP4's numbers, which docs/mxfp4.md defines.
#pragma once

#include "../common.cuh"

constexpr int BLOCK = 32;  // elements that share a scale; their codes are 16 bytes
// K advances in *steps* of so many blocks.
constexpr int STEP_BLOCKS = 4;
constexpr u32 NAN_SCALE = 255, LARGEST_SCALE = 252, UNIT_SCALE = 127;

// The scale byte for a block whose largest magnitude has these f32 bits. A rule's `scale_carry`
// carries into the exponent for just the fractions that the rule rounds up.
DEVICE u32 scale_byte(u32 largest, u32 scale_carry) {
    return largest >= 0x7f800000u ? NAN_SCALE : min(max((largest + scale_carry) >> 23, 2u) - 2, LARGEST_SCALE);
}

// The code of x in a block with a finite scale. The code grows by 2, 1 and then 1/2 for each unit
// of magnitude, so it is the least of three lines; adding 2^23 rounds each to even.
DEVICE u32 encode(float x, u32 scale) {
    const float y = fabsf(x) * power_of_two(int(UNIT_SCALE) - int(scale));
    const float code =
        fminf(fminf(fmaf(y, 2, 0x1p23f), y + (0x1p23f + 2)), fminf(fmaf(y, 0.5f, 0x1p23f + 4), 0x1p23f + 7));
    return (__float_as_uint(code) & 7) | (__float_as_uint(x) >> 28 & 8);
}

// The value of the code in the low four bits of `code`. Placed at the bottom of an f32's exponent,
// a code reads as its value times 2^-126, subnormal 0.5 included.
DEVICE float decode(u32 code, u32 scale) {
    const float factor = __uint_as_float(scale == NAN_SCALE ? 0x7fc00000u : max(scale << 23, 0x400000u));
    return __uint_as_float((code & 8) << 28 | (code & 7) << 22) * 0x1p126f * factor;
}
