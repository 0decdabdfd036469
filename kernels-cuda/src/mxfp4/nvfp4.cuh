// NVFP4's numbers, which docs/nvfp4.md defines. Each operation on floats rounds as ModelOpt's does.
#pragma once

#include "blocks.cuh"
#include "e4m3.cuh"

// encoding.cuh describes the members.
struct Nvfp4 {
    using BlockScales = u16;
    using LaneScales = u32;
    using SpanCodes = uint2;
    static constexpr bool HAS_TENSOR_SCALES = true;
    static constexpr u32 UNIT = 0x38, NOT_A_NUMBER = 0x7f;

    static constexpr float LARGEST_CODE = 6, LARGEST_SCALE = 448, LEAST_SCALE = 0x1p-9f;
    // With less, a scale times the tensor scale could be subnormal.
    static constexpr float LEAST_TENSOR_SCALE = 0x1p-117f;

    // Placed at the bottom of an f32's exponent, an E4M3 byte reads as its value times 2^-120.
    DEVICE static float scale_value(u32 scale) {
        const u32 placed = (scale & 0x80) << 24 | (scale & 0x7f) << 20;
        return __uint_as_float((scale & 0x7f) == NOT_A_NUMBER ? 0x7fc00000u : placed) * 0x1p120f;
    }

    DEVICE static u32 scale_for(u32 largest, u32, float tensor_scale) {
        if (largest >= 0x7f800000u) return NOT_A_NUMBER;
        const float wanted = __uint_as_float(largest) / (LARGEST_CODE * tensor_scale);
        if (wanted == 0) return UNIT;
        return nearest_e4m3(fminf(fmaxf(wanted, LEAST_SCALE), LARGEST_SCALE));
    }

    DEVICE static u32 code_of(float x, u32 scale, float tensor_scale) {
        const float y = x / (scale_value(scale) * tensor_scale);
        return magnitude_code(fabsf(y)) | (y < 0 ? 8 : 0);
    }

    DEVICE static float value_of(u32 code, u32 scale, float tensor_scale) {
        return code_value(code) * (scale_value(scale) * tensor_scale);
    }

    // The factor for the largest scale just fits bf16, and f16 too.
    static constexpr float WIDENED_SHARE = 0x1p-7f;
    // The others are NaN, and negative ones.
    static constexpr u32 LARGEST_USUAL = 0x7e;

    template <int TYPE>
    DEVICE static u32 unusual_scales(u32 four) {
        return four | (four + 0x01010101u);
    }

    // Both of a block's scales are placed at the bottom of an exponent and raised from there together. That is exact
    // for zero and subnormal ones too, which files with no tensor scale are full of.
    template <typename Pairs>
    DEVICE static u32 usual_factor(u32 scales, int span) {
        constexpr u32 F16_2_TO_15 = 0x78007800u, BF16_2_TO_120 = 0x7b807b80u, BF16_2_TO_119 = 0x7b007b00u;
        const u32 apart = __byte_perm(scales, 0, 0x4140);
        const u32 both = Pairs::TYPE == F16
                             ? Pairs::multiply(apart << 7, F16_2_TO_15)
                             : Pairs::multiply(Pairs::multiply(apart << 4, BF16_2_TO_120), BF16_2_TO_119);
        return __byte_perm(both, 0, span ? 0x3232 : 0x1010);
    }

    DEVICE static u32 usual_part(u32 scale) { return scale & 0x7f; }

    DEVICE static u32 second_factor(u32 scale) {
        return both_halves(usual_part(scale) == NOT_A_NUMBER ? 0x7fc0 : 0x3f80 | (scale & 0x80) << 8);
    }
};
