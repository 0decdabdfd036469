// Quantises one span in a thread.
#pragma once

#include "encoding.cuh"

struct Span {
    float x[SPAN_ELEMENTS];

    // Loads values of type TYPE.
    template <int TYPE>
    DEVICE static Span load(const uint4* all, i64 index) {
        constexpr int VECTORS = SPAN_ELEMENTS / (TYPE == F32 ? 4 : 8);
        Span span;
#pragma unroll
        for (int i = 0; i < VECTORS; ++i) {
            const uint4 loaded = all[index * VECTORS + i];
            const u32 words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
            for (int w = 0; w < 4; ++w) {
                if constexpr (TYPE == F32) {
                    span.x[4 * i + w] = __uint_as_float(words[w]);
                } else {
                    span.x[8 * i + 2 * w] = widen_16<TYPE>(words[w] & 0xffff);
                    span.x[8 * i + 2 * w + 1] = widen_16<TYPE>(words[w] >> 16);
                }
            }
        }
        return span;
    }

    // The bits of its largest magnitude.
    DEVICE u32 largest() const {
        u32 bits = 0;
#pragma unroll
        for (int k = 0; k < SPAN_ELEMENTS; ++k)
            bits = max(bits, magnitude_bits(x[k]));
        return bits;
    }

    // The same, or 0 if it holds NaN or Inf, which must spoil no other span.
    DEVICE u32 largest_if_finite() const { return largest() < 0x7f800000u ? largest() : 0; }
};
