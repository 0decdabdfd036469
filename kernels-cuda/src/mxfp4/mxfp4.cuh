// MXFP4's numbers, which docs/mxfp4.md defines.
#pragma once

#include "blocks.cuh"

constexpr u32 NAN_SCALE = 255, LARGEST_SCALE = 252, UNIT_SCALE = 127;

// The scale byte for a block whose largest magnitude has these f32 bits. A rule's `scale_carry`
// carries into the exponent for just the fractions that the rule rounds up.
DEVICE u32 scale_byte(u32 largest, u32 scale_carry) {
    return largest >= 0x7f800000u ? NAN_SCALE : min(max((largest + scale_carry) >> 23, 2u) - 2, LARGEST_SCALE);
}

// The value of the code in the low four bits of `code`.
DEVICE float decode(u32 code, u32 scale) {
    return code_value(code) * __uint_as_float(scale == NAN_SCALE ? 0x7fc00000u : max(scale << 23, 0x400000u));
}

// encoding.cuh describes the members.
struct Mxfp4 {
    using BlockScales = u8;
    using LaneScales = u16;
    using SpanCodes = uint4;
    static constexpr bool HAS_TENSOR_SCALES = false;
    static constexpr u32 UNIT = UNIT_SCALE, NOT_A_NUMBER = NAN_SCALE;

    DEVICE static u32 scale_for(u32 largest, u32 scale_carry, float) { return scale_byte(largest, scale_carry); }

    DEVICE static u32 code_of(float x, u32 scale, float) {
        return magnitude_code(fabsf(x) * power_of_two(int(UNIT_SCALE) - int(scale))) | (__float_as_uint(x) >> 28 & 8);
    }

    DEVICE static float value_of(u32 code, u32 scale, float) { return decode(code, scale); }

    static constexpr float WIDENED_SHARE = 1;
    // One factor cannot undo a code's placement and apply a scale above this: a value above 12.
    static constexpr u32 LARGEST_USUAL = 128;
    // In f16, smaller scales leave values so far below the least normal one that the tensor cores' sums would lose
    // bits. Bytes 0 and 1, which zeros and padding have, are usual all the same, and count as zero.
    static constexpr u32 LEAST_IN_F16 = 110, LARGEST_FLUSHED = 1;

    template <int TYPE>
    DEVICE static u32 unusual_scales(u32 four) {
        auto reaches = [&](u32 least) { return (four & 0x7f7f7f7fu) + (128 - least) * 0x01010101u; };
        const u32 large = four & reaches(LARGEST_USUAL + 1 - 128);
        return TYPE == F16 ? large | (~four & reaches(LARGEST_FLUSHED + 1) & ~reaches(LEAST_IN_F16)) : large;
    }

    template <typename Pairs>
    DEVICE static u32 usual_factor(u32 scale, int) {
        constexpr u32 ZERO_EXPONENT = UNIT_SCALE - 14 - 15;
        return both_halves(Pairs::TYPE == F16 ? (max(scale, ZERO_EXPONENT) - ZERO_EXPONENT) << 10 : (scale + 126) << 7);
    }

    DEVICE static u32 usual_part(u32 scale) { return min(scale, LARGEST_USUAL); }

    DEVICE static u32 second_factor(u32 scale) {
        return both_halves(scale == NAN_SCALE ? 0x7fc0 : (scale - usual_part(scale) + UNIT_SCALE) << 7);
    }
};
