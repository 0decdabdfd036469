// Products on gfx950's FP4 matrix cores, which apply the scales themselves.
#pragma once

#include "operands.cuh"

using Weights = Codes;
using Activations = Codes;

// A tile of A for one step, in LDS.
struct SharedTile {
    Words words[WAVE];
    u32 scales[WAVE];

    DEVICE void put(int lane, const Activations& a) { words[lane] = a.words, scales[lane] = a.scale; }
    DEVICE Activations get(int lane) const { return {words[lane], scales[lane]}; }
};

DEVICE Weights weights_of(Codes codes) { return codes; }
DEVICE Activations activations_of(Codes codes, u32) { return codes; }

template <typename Pair>
DEVICE Words narrowed(const Values& x, float unit, Pair pair) {
    Words codes;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const Words eight = x.eights[i];
        const u32 low = narrow_to_fp4<1>(narrow_to_fp4<0>(0, pair(eight.x), unit), pair(eight.y), unit);
        codes[i] = narrow_to_fp4<3>(narrow_to_fp4<2>(low, pair(eight.z), unit), pair(eight.w), unit);
    }
    return codes;
}

// Quantises bf16 by the rule with this `scale_carry`.
DEVICE Activations activations_of(const Values& x, u32 scale_carry) {
    using Pair = Vector<u16, 2>;
    Pair peaks = {};
#pragma unroll
    for (int i = 0; i < 16; ++i)
        peaks = __builtin_elementwise_max(peaks, __builtin_bit_cast(Pair, x.eights[i / 4][i % 4] & 0x7fff7fffu));
    const u32 largest = u32(max(peaks.x, peaks.y)) << 16;
    // Any scale serves for zeros, and any codes under the NaN scale.
    const u32 scale = largest ? scale_byte(largest, scale_carry) : UNIT_SCALE;
    // Below this scale, subnormals round to more than zero. The conversion is spared them, and a unit that is one.
    constexpr u32 LEAST_PLAIN = 3, LIFT = 64;
    if (__builtin_expect(scale < LEAST_PLAIN, 0)) {
        auto lifted = [](u32 pair) {
            return Vector<float, 2>{__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u)} *
                   power_of_two(LIFT);
        };
        return {narrowed(x, __uint_as_float((scale + LIFT) << 23), lifted), scale};
    }
    return {narrowed(x, __uint_as_float(min(scale, LARGEST_SCALE) << 23), [](u32 pair) { return pair; }), scale};
}

DEVICE Floats product(const Weights& w, const Activations& a, Floats sums) {
    return mfma_mxfp4(w.words, w.scale, a.words, a.scale, sums);
}
