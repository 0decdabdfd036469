// The type that the dense kernels work in: f64 if DOUBLE, and otherwise f32.
//
// A column whose squares sum to less than TINY_SQUARES, under a diagonal entry below DOMINANT, has lost accuracy to
// underflow. Times BOOST it has not.
#pragma once

#include "../common.cuh"

#if DOUBLE
using real = double;
constexpr real TINY_SQUARES = 0x1p-900, DOMINANT = 0x1p-400, BOOST = 0x1p800;
constexpr int FRACTION_BITS = 20, EXPONENT_BIAS = 1023;  // of the top word

DEVICE real from_words(i64 low, i64 high) { return __longlong_as_double(u64(high) << 32 | low); }
DEVICE u32 top_word(real x) { return u64(__double_as_longlong(x)) >> 32; }
DEVICE u32 magnitude_bits(real x) { return top_word(x) & 0x7fffffffu; }

DEVICE real scale_by(real x, int exponent) {
    return x * from_words(0, exponent / 2 + EXPONENT_BIAS << FRACTION_BITS) *
           from_words(0, exponent - exponent / 2 + EXPONENT_BIAS << FRACTION_BITS);
}

DEVICE real fused(real a, real b, real c) { return fma(a, b, c); }
DEVICE real absolute(real x) { return fabs(x); }
DEVICE real root(real x) { return sqrt(x); }
DEVICE real over_root(real x) { return rsqrt(x); }
DEVICE real with_sign(real x, real sign) { return copysign(x, sign); }
#else
using real = float;
constexpr real TINY_SQUARES = 0x1p-100f, DOMINANT = 0x1p-36f, BOOST = 0x1p96f;
constexpr int FRACTION_BITS = 23, EXPONENT_BIAS = 127;

DEVICE real from_words(i64, i64 high) { return __uint_as_float(high); }
DEVICE u32 top_word(real x) { return __float_as_uint(x); }

DEVICE real fused(real a, real b, real c) { return fmaf(a, b, c); }
DEVICE real absolute(real x) { return fabsf(x); }
DEVICE real root(real x) { return sqrtf(x); }
DEVICE real over_root(real x) { return rsqrtf(x); }  // to two units in the last place
DEVICE real with_sign(real x, real sign) { return copysignf(x, sign); }
#endif

// These take the `magnitude_bits` of a value. The exponent is the one that brings it between 1 and 2.
DEVICE int unit_exponent(u32 bits) { return EXPONENT_BIAS - max(int(bits >> FRACTION_BITS), 1); }
DEVICE bool is_finite(u32 bits) { return bits >> FRACTION_BITS <= 2 * EXPONENT_BIAS; }

// If a column's peak has an exponent in this range, nothing made of it over- or underflows.
constexpr int HIGHEST_SAFE = DOUBLE ? 256 : 64, LOWEST_SAFE = DOUBLE ? -256 : -32;

DEVICE bool needs_no_guard(u32 bits) {
    return (bits >> FRACTION_BITS) - (EXPONENT_BIAS + LOWEST_SAFE) <= u32(HIGHEST_SAFE - LOWEST_SAFE);
}

// The exponent that brings a column with this peak within that range.
DEVICE int guard_exponent(u32 bits) {
    const int own = -unit_exponent(bits);
    return bits == 0 ? 0 : max(min(own, HIGHEST_SAFE), LOWEST_SAFE) - own;
}

// Fixed values in no pattern that data is likely to have, with magnitudes from 1 to 2.
DEVICE real probe_value(u32 index) {
    const u32 bits = ((index + 1) * 0x9e3779b1u >> 7) * 0x85ebca6bu;
    return (bits >> 31 ? -1 : 1) * (1 + real(bits >> 15 & 0xffff) / 0x10000);
}

DEVICE real not_a_number() { return from_words(0, 0x7fff0000); }

// The place of entry (i, j) of matrix `b`. The kernel's own header declares `Strides`, after this one.
template <typename Strides>
DEVICE i64 place_of(const Strides& strides, i64 b, i64 i, i64 j) {
    return b * strides.matrix + i * strides.row + j * strides.column;
}
