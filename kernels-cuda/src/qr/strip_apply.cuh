// Applies block reflectors to a strip on the tensor cores: C -= V (T^T (V^T C)).
#pragma once

#include "strip_exchange.cuh"
#include "strip_products.cuh"
#include "strip_tail.cuh"

// Multiplies V^T C by T^T, and gives the result to every warp of the cluster. `step` counts the reflectors applied so
// far.
DEVICE void multiply_by_t(Strip& s, const uint4* t_factor, int step) {
    // Left unset in the other warps, this would hold its registers through the whole loop.
    uint4 t[T_FRAGMENTS];
#pragma unroll
    for (int i = 0; i < T_FRAGMENTS; ++i)
        t[i] = s.warp < 4 ? t_factor[32 * i + s.lane] : make_uint4(0, 0, 0, 0);
    exchange<WithTop::No>(s, step, [&](int, const float4(&w)[2], void* room) {
        // The high parts of the eight columns take rows 0 to 7 of the product, the low parts the rest.
        constexpr float UNSCALE = 1 / FACTOR_SCALE;
        float y[4][4] = {};
#pragma unroll
        for (int k = 0; k < 2; ++k) {
            const Split first = split(w[k].x * UNSCALE, w[k].y * UNSCALE);
            const Split second = split(w[k].z * UNSCALE, w[k].w * UNSCALE);
            const u32 a[4] = {first.high, first.low, second.high, second.low};
#pragma unroll
            for (int n = 2 * k; n < 4; ++n)
                mma_f16(y[n], a, t[t_fragment(k, n)].z, t[t_fragment(k, n)].w);
#pragma unroll
            for (int n = 2 * k; n < 4; ++n)
                mma_f16(y[n], a, t[t_fragment(k, n)].x, t[t_fragment(k, n)].y);
        }
#pragma unroll
        for (int n = 0; n < 4; ++n) {
            const Split parts = split((y[n][0] + y[n][2]) * UNSCALE, (y[n][1] + y[n][3]) * UNSCALE);
            static_cast<u32*>(room)[32 * n + s.lane] = parts.high;
            static_cast<u32*>(room)[32 * (4 + n) + s.lane] = parts.low;
        }
    });
}

// Applies blocks first..end, of which the first to come is already being fetched, after `step` others. Unless the strip
// `is_full`, its last 16 columns lie beyond the matrix, and a pass that has only those is left out.
DEVICE void apply(Strip& s, const char* reflectors, int first, int end, int step, bool is_full) {
    if (TAILED && first < end) post_tail_projections(s, first);
#pragma unroll 1
    for (int block = DESCENDS ? end - 1 : first; DESCENDS ? block >= first : block < end; block += ONWARDS) {
        project<0>(s, block);
        if constexpr (HALVES == 1)
            if (is_full) project<2>(s, block);
        TailUpdate tail{block, block + 1 < end};
        if (TAILED) tail.begin(s);
        multiply_by_t(s, reinterpret_cast<const uint4*>(reflectors + reflector_offset(block, s.end_tile)), step++);
        // The tail's loads would queue behind those of the next block.
        if (TAILED) pass_y_to_tail(s, 1), tail.finish(s);
        if constexpr (HALVES == 1)
            if (is_full) subtract<2>(s, reflectors, block, end);
        subtract<0>(s, reflectors, block, end);
    }
}
