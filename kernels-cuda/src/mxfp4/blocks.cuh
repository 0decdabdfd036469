// What every encoding shares: E2M1 codes, in blocks of 16 bytes.
#pragma once

#include "../common.cuh"

constexpr int BLOCK = 32;
// K advances in *steps* of so many blocks.
constexpr int STEP_BLOCKS = 4;
constexpr u32 TOP_BITS = 0x80808080u;

template <typename Count>
DEVICE Count steps_of(Count k_blocks) {
    return (k_blocks + STEP_BLOCKS - 1) / STEP_BLOCKS;
}

// The three low bits of the code nearest to y, which is not negative. The code grows by 2, 1 and then 1/2 for each unit
// of magnitude, so it is the least of three lines; adding 2^23 rounds each to even.
DEVICE u32 magnitude_code(float y) {
    const float code =
        fminf(fminf(fmaf(y, 2, 0x1p23f), y + (0x1p23f + 2)), fminf(fmaf(y, 0.5f, 0x1p23f + 4), 0x1p23f + 7));
    return __float_as_uint(code) & 7;
}

// What the low four bits of `code` mean. Placed at the bottom of an f32's exponent, a code reads as its value times
// 2^-126, subnormal 0.5 included.
DEVICE float code_value(u32 code) { return __uint_as_float((code & 8) << 28 | (code & 7) << 22) * 0x1p126f; }

DEVICE u32 both_halves(u32 half) { return half * 0x10001u; }
