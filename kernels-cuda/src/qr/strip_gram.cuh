// Makes the Gram matrix of a strip's rows from its diagonal down, on the tensor cores.
#pragma once

#include "strip_exchange.cuh"
#include "strip_publish.cuh"

// Copies the strip to where the products expect V.
DEVICE void stage_as_v(Strip& s, float scale) {
#pragma unroll
    for (int i = 0; i < TILES; ++i) {
        if (s.tile(i) < s.start_tile) continue;
#pragma unroll
        for (int q = 0; q < 4; ++q)
            store_split(s.shared.v[s.warp][i], q, s.c[i][q], scale);
    }
}

// Where G[row][column] lies in `shared.y`. The columns of a row lie in different banks.
DEVICE int gram_place(int row, int column) { return 8 * WIDTH * (column / 8) + 8 * (row ^ column / 8) + column % 8; }

// Posts this warp's share of the staged strip's Gram matrix, but for the first 16 columns' last 16 rows.
DEVICE void post_gram(Strip& s) {
    float w[2][4][4] = {};  // [16 columns][8 rows]
    __syncwarp();           // lanes read what other lanes staged
#pragma unroll 1
    for (int i = 0; i < TILES && s.tile(i) >= s.start_tile; ++i) {
        uint4 v[4];
#pragma unroll
        for (int n = 0; n < 4; ++n)
            v[n] = ldmatrix(&s.shared.v[s.warp][i][32 * n + s.lane]);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const uint4 left = v[2 * half], right = v[2 * half + 1];
            const u32 high[4] = {left.x, right.x, left.y, right.y}, low[4] = {left.z, right.z, left.w, right.w};
#pragma unroll
            for (int n = 0; n < 2 + 2 * half; ++n) {
                // The mixture magnifies what the tensor cores truncate, so tiles are added up outside them.
                float d[4] = {};
                mma_f16(d, low, v[n].x, v[n].y);
                mma_f16(d, high, v[n].z, v[n].w);
                mma_f16(d, high, v[n].x, v[n].y);
#pragma unroll
                for (int at = 0; at < 4; ++at)
                    w[half][n][at] += d[at];
            }
        }
    }
    s.post<0>(w, TAILED);
}

// Leaves that matrix where `gram_entry` finds it, in every block of the cluster. `step` counts the exchanges so far.
template <WithTop TOP>
DEVICE void share_gram(Strip& s, int step) {
    post_gram(s);
    exchange<TOP>(s, step, [&](int q, const float4(&w)[2], void* room) {
#pragma unroll
        for (int k = 0; k < 2; ++k) {
            const float entries[4] = {w[k].x, w[k].y, w[k].z, w[k].w};
#pragma unroll
            for (int e = 0; e < 4; ++e) {
                const int row = 16 * k + 8 * (e / 2) + 2 * s.t + e % 2;
                static_cast<float*>(room)[gram_place(row, 8 * q + s.g) % (8 * WIDTH)] = entries[e];
            }
        }
    });
}

DEVICE float gram_entry(const Strip& s, int row, int column) {
    return reinterpret_cast<const float*>(s.shared.y)[gram_place(min(row, column), max(row, column))];
}
