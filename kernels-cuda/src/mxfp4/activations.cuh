// Orders activations for the tensor cores, and rounds those in bf16 to MXFP4.
//
// Eight elements make four pairs, element p with element p + 4, which is the order in which a word of weight codes
// widens most cheaply.
#pragma once

#include "mxfp4.cuh"
#include "../ptx.cuh"

constexpr u32 SIGNS = 0x80008000u, EXPONENTS = 0x7f807f80u;

template <int TYPE>
DEVICE u32 pack(float first, float second) {
    return TYPE == F16 ? pack_f16(first, second) : pack_bf16(first, second);
}

DEVICE uint4 in_pairs(uint4 x) {
    return make_uint4(__byte_perm(x.x, x.z, 0x5410), __byte_perm(x.x, x.z, 0x7632), __byte_perm(x.y, x.w, 0x5410),
                      __byte_perm(x.y, x.w, 0x7632));
}

// Two magnitudes, of which the larger is the largest of the eight.
DEVICE u32 peaks_of(uint4 x) { return max_bf16(peak_bf16(x.x, x.y), peak_bf16(x.z, x.w)); }

// The scale byte of a block whose largest magnitude is in both halves of `peak`.
DEVICE u32 scale_of(u32 peak, u32 scale_carry) { return scale_byte(peak << 16, scale_carry); }

template <typename Map>
DEVICE uint4 each_pair(uint4 x, Map map) {
    return make_uint4(map(x.x), map(x.y), map(x.z), map(x.w));
}

// Rounds to the nearest E2M1 value times `one`, a pair of powers of two. Near 96 times a value's own
// power of two, bf16's spacing is E2M1's at that value, so adding that much rounds it.
DEVICE uint4 nearest(uint4 x, u32 one) {
    constexpr u32 NINETY_SIX = 0x42c042c0u;
    return each_pair(x, [&](u32 pair) {
        const u32 y = clamp_bf16(pair, one + both_halves(0x140));
        const u32 power = max_bf16(y & EXPONENTS, one);
        return fma_bf16(power, NINETY_SIX | SIGNS, fma_bf16(power, NINETY_SIX, y));
    });
}

// The values of the codes of eight elements in a block with this scale.
DEVICE uint4 on_grid(uint4 x, u32 scale) {
    const u32 down = both_halves((2 * UNIT_SCALE - min(scale, LARGEST_SCALE)) << 7);
    return nearest(each_pair(x, [&](u32 pair) { return mul_bf16(pair, down); }), both_halves(UNIT_SCALE << 7));
}

// Replaces each `x`, from a block with that peak, by what its codes would decode to.
template <int COUNT>
DEVICE void round_to_mxfp4(uint4 (&x)[COUNT], const u32 (&peaks)[COUNT], u32 scale_carry) {
    // Between these peaks, and for zeros, the sums in `nearest` are normal and finite with no scaling.
    constexpr u32 LEAST = 0x01800180u, BEYOND = 0x7b807b80u;
    u32 lowest = ~0u, highest = 0;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        lowest = min(lowest, peaks[i] - 1);
        highest = max(highest, peaks[i]);
    }
    if (__builtin_expect(lowest >= LEAST - 1 && highest < BEYOND, 1)) {
#pragma unroll
        for (int i = 0; i < COUNT; ++i)
            x[i] = nearest(x[i],
                           max((peaks[i] + both_halves(scale_carry >> 16)) & EXPONENTS, LEAST) - both_halves(2 << 7));
        return;
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        const u32 scale = scale_of(peaks[i], scale_carry);
        const u32 up = both_halves(scale == NAN_SCALE ? 0x7fc0 : max(scale << 7, 0x40u));
        x[i] = each_pair(on_grid(x[i], scale), [&](u32 pair) { return mul_bf16(pair, up); });
    }
}
