// Applies block reflectors to a strip on the tensor cores: C -= V (T^T (V^T C)).
#pragma once

#include "strip_products.cuh"

// Sums the shares of V^T C, multiplies by T^T, and gives the result to every warp of the cluster. One
// warp does this for each quarter of the columns. `step` counts the reflectors applied so far.
//
// Each buffer here is next written only after every reader has passed the following barrier or
// mbarrier, which it reaches only after reading.
DEVICE void multiply_by_t(Strip& s, const uint4* t_factor, int step) {
    // Left unset in the other warps, this would hold its registers through the whole loop.
    uint4 t[T_FRAGMENTS];
#pragma unroll
    for (int i = 0; i < T_FRAGMENTS; ++i)
        t[i] = s.warp < 4 ? t_factor[32 * i + s.lane] : make_uint4(0, 0, 0, 0);
    __syncthreads();
    for (int q = s.warp; q < 4; q += WARPS) {
        float4 w[2];
#pragma unroll
        for (int k = 0; k < 2; ++k) {
#pragma unroll
            for (int other = 0; other < WARPS; ++other) {
                const float2 first = s.shared.projections[q][other][2 * k][s.lane];
                const float2 second = s.shared.projections[q][other][2 * k + 1][s.lane];
                const float4 share = make_float4(first.x, first.y, second.x, second.y);
                w[k] = other == 0 ? share : plus(w[k], share);
            }
        }
#if CLUSTERED
        const int owner = q % s.cluster_blocks;
        auto* shares = &s.shared.cluster_projections[q - owner];
        u64* mbarrier = &s.shared.projections_mbarrier[q];
        if (s.rank != owner) {
#pragma unroll
            for (int k = 0; k < 2; ++k)
                store_remote(owner, &shares[s.rank][k][s.lane], mbarrier, bits_of(w[k]));
            continue;
        }
        if (s.lane == 0) mbarrier_expect_bytes(mbarrier, (s.cluster_blocks - 1) * sizeof(shares[0]));
        mbarrier_wait(mbarrier, step % 2);
#pragma unroll
        for (int peer = 0; peer < MAX_CLUSTER; ++peer) {
            if (peer < s.cluster_blocks && peer != owner) {
                w[0] = plus(w[0], shares[peer][0][s.lane]);
                w[1] = plus(w[1], shares[peer][1][s.lane]);
            }
        }
#endif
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
        // In a cluster, the result is laid out where this warp's shares were, and sent from there.
        u32* to = CLUSTERED ? reinterpret_cast<u32*>(s.shared.projections[q]) : reinterpret_cast<u32*>(s.shared.y[q]);
        if (CLUSTERED) __syncwarp();
#pragma unroll
        for (int n = 0; n < 4; ++n) {
            const Split parts = split((y[n][0] + y[n][2]) * UNSCALE, (y[n][1] + y[n][3]) * UNSCALE);
            to[32 * n + s.lane] = parts.high;
            to[32 * (4 + n) + s.lane] = parts.low;
        }
#if CLUSTERED
        __syncwarp();
        const uint4 high = reinterpret_cast<uint4*>(to)[s.lane], low = reinterpret_cast<uint4*>(to)[32 + s.lane];
        for (int peer = 0; peer < s.cluster_blocks; ++peer) {
            store_remote(peer, &s.shared.y[q][0][s.lane], &s.shared.y_mbarrier, high);
            store_remote(peer, &s.shared.y[q][1][s.lane], &s.shared.y_mbarrier, low);
        }
#endif
    }
#if CLUSTERED
    if (threadIdx.x == 32 * WARPS - 1) mbarrier_expect_bytes(&s.shared.y_mbarrier, sizeof(s.shared.y));
    mbarrier_wait(&s.shared.y_mbarrier, step % 2);
#endif
    __syncthreads();
}

// Applies blocks first..end, of which the first to come is already being fetched. Unless the strip `is_full`,
// its last 16 columns lie beyond the matrix, and a pass that has only those is left out.
DEVICE void apply(Strip& s, const char* reflectors, int first, int end, bool is_full) {
#pragma unroll 1
    for (int block = DESCENDS ? end - 1 : first; DESCENDS ? block >= first : block < end; block += ONWARDS) {
        project<0>(s, block);
        if constexpr (HALVES == 1)
            if (is_full) project<2>(s, block);
        multiply_by_t(s, reinterpret_cast<const uint4*>(reflectors + reflector_offset(block, s.end_tile)),
                      DESCENDS ? end - 1 - block : block - first);
        if constexpr (HALVES == 1)
            if (is_full) subtract<2>(s, reflectors, block, end);
        subtract<0>(s, reflectors, block, end);
    }
}
