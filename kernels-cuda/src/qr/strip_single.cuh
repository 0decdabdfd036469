// The two large products of an update, V^T C and V Y, from the high f16 parts alone.
//
// That leaves about three digits, so check.cu must judge the result. The functions are those of
// strip_triple.cuh.
#pragma once

#include "strip_state.cuh"

// With V's own scaling and the sign folded into Y, the tensor cores add straight into C.
constexpr float Y_SCALE = -1 / FACTOR_SCALE;

DEVICE void fetch_tile(Strip& s, int i, const char* reflectors, int block, int end_block) {
    const int tile = s.tile(i) - 2 * block;
    if (block < end_block && tile >= 0) {
        const char* from = reflectors + reflector_offset(block, s.end_tile) + T_BYTES + tile * TILE_BYTES;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const int high = 64 * half + 32 * (s.lane / 16) + s.lane % 16;
            cp_async(&s.shared.v[s.warp][i][high], from + 16 * high);
        }
    }
    cp_async_commit();
}

template <int Q>
DEVICE void project(Strip& s, int block) {
    float w[HALVES][4][4] = {};
    for_each_constant<TILES>([&](auto index) {
        constexpr int i = index.value;
        if (Q == 0) {
            cp_async_wait<TILES - 1 - i>();
            __syncwarp();  // lanes read what other lanes copied
        }
        if (s.tile(i) < 2 * block) return;
        u32 c[HALVES][4];
#pragma unroll
        for (int at = 0; at < 4 * HALVES; ++at) {
            const int q = at / 2, pair = at % 2;
            c[q / 2][q % 2 + 2 * pair] = pack_f16(s.c[i][Q + q][2 * pair], s.c[i][Q + q][2 * pair + 1]);
        }
#pragma unroll
        for (int k = 0; k < 2; ++k) {
            const uint4 v = ldmatrix(&s.shared.v[s.warp][i][64 * k + 32 * (s.lane / 16) + s.lane % 16]);
#pragma unroll
            for (int half = 0; half < HALVES; ++half) {
                mma_f16(w[half][2 * k], c[half], v.x, v.y);
                mma_f16(w[half][2 * k + 1], c[half], v.z, v.w);
            }
        }
    });
    s.post<Q>(w);
}

template <int Q>
DEVICE void subtract(Strip& s, const char* reflectors, int block, int end_block) {
    u32 y[HALVES][2][4];  // [16 columns][16 reflectors]
#pragma unroll
    for (int at = 0; at < 2 * HALVES; ++at)
        s.load_y(y[at / 2][at % 2], Q + at / 2 * 2, 0, at % 2);
    // The four matrices of a load: 8 reflectors and the next 8, for one pair of rows and then the other.
    const int row = s.lane % 8 + 32 * (s.lane / 8 % 2) + 8 * (s.lane / 16);
#pragma unroll
    for (int i = 0; i < TILES; ++i) {
        if (s.tile(i) >= 2 * block) {
            uint4 v[2];
#pragma unroll
            for (int k = 0; k < 2; ++k)
                v[k] = ldmatrix_transposed(&s.shared.v[s.warp][i][64 * k + row]);
#pragma unroll
            for (int at = 0; at < 4 * HALVES; ++at) {
                const int pair = at % 2, half = at / 2 % HALVES, k = at / 2 / HALVES;
                float *left = &s.c[i][Q + 2 * half][2 * pair], *right = &s.c[i][Q + 2 * half + 1][2 * pair];
                float d[4] = {left[0], left[1], right[0], right[1]};
                mma_f16(d, y[half][k], pair ? v[k].z : v[k].x, pair ? v[k].w : v[k].y);
                left[0] = d[0];
                left[1] = d[1];
                right[0] = d[2];
                right[1] = d[3];
            }
        }
        if (Q == 0) {
            __syncwarp();  // every lane has read the tile
            fetch_tile(s, i, reflectors, block + 1, end_block);
        }
    }
}
