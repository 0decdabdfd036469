// Publishes a strip's block reflector, in the form that published.cuh describes.
#pragma once

#include "strip_state.cuh"

// This thread's four entries of column quarter q of tile i.
DEVICE void publish_v(const Strip& s, char* published, int i, int q, const float (&v)[4]) {
    u32* to = reinterpret_cast<u32*>(published + T_BYTES + s.turn(i) * TILE_BYTES) + 128 * q + s.lane;
    const Split first = split(v[0] * FACTOR_SCALE, v[1] * FACTOR_SCALE);
    const Split second = split(v[2] * FACTOR_SCALE, v[3] * FACTOR_SCALE);
    to[0] = first.high;
    to[32] = second.high;
    to[64] = first.low;
    to[96] = second.low;
}

// Makes T from V^T V, in the warp that recorded it. Column j of T is -tau_j T (V^T v_j), so its rows
// are independent and each lane makes one. No entry exceeds 4.
DEVICE void publish_t(Strip& s, char* published) {
    __syncwarp();
    // This warp's parked tiles are stored, and make way for T's columns instead.
    auto* columns = reinterpret_cast<float (*)[WIDTH]>(s.shared.v[s.warp]);
    float row[WIDTH];
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) {
        float sum = s.lane == j ? -FACTOR_SCALE : 0;
#pragma unroll
        for (int i = 0; i < j; ++i)
            sum = fmaf(row[i], s.shared.gram[j][i], sum);
        row[j] = -s.shared.gram[j][j] * sum;
    }
#pragma unroll
    for (int j = 0; j < WIDTH; ++j)
        columns[j][s.lane] = row[j];
    __syncwarp();
#pragma unroll
    for (int k = 0; k < 2; ++k) {
#pragma unroll
        for (int n = 2 * k; n < 4; ++n) {
            const float* at = &columns[8 * n + s.g][16 * k + 2 * s.t];
            const Split first = split(at[0], at[1]), second = split(at[8], at[9]);
            reinterpret_cast<uint4*>(published)[32 * t_fragment(k, n) + s.lane] =
                make_uint4(first.high, second.high, first.low, second.low);
        }
    }
}
