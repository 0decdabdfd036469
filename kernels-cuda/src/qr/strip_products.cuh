// The two large products of an update, V^T C and V Y, at f32's accuracy.
//
// Each takes three f16 multiplications: high x high, high x low and low x high. Tensor cores truncate
// as they accumulate, so C itself is never their accumulator.
#pragma once

#include "strip_state.cuh"

// The size of a row of a matrix for `ldmatrix`.
constexpr int ROW_BYTES = 16;

// Where such a row of this warp's first tile lies. It is opaque, or the compiler would keep each address made from it.
DEVICE u32 row_of_v(const Strip& s, int row) { return opaque(shared_address(&s.shared.v[s.warp][0][row])); }

// Starts copying the rows of reflector `block` that meet this warp's tile i. Always one group. `own_row` is
// `row_of_v` of the lane.
DEVICE void fetch_tile(Strip& s, u32 own_row, int i, const char* reflectors, int block, int end_block) {
    const int tile = s.tile(i) - 2 * block;
    if ((DESCENDS ? block >= 0 : block < end_block) && tile >= 0) {
        const char* from = reflectors + reflector_offset(block, s.end_tile) + T_BYTES + tile * TILE_BYTES;
#pragma unroll
        for (int piece = 0; piece < TILE_BYTES; piece += 32 * ROW_BYTES)
            cp_async(own_row + i * TILE_BYTES + piece, from + ROW_BYTES * s.lane + piece);
    }
    cp_async_commit();
}

// The same for all its tiles.
DEVICE void fetch_block(Strip& s, const char* reflectors, int block, int end_block) {
    const u32 own_row = row_of_v(s, s.lane);
#pragma unroll 1
    for (int i = 0; i < TILES; ++i)
        fetch_tile(s, own_row, i, reflectors, block, end_block);
}

// Leaves this warp's share of V^T C in shared memory, for the columns from quarter Q on.
template <int Q>
DEVICE void project(Strip& s, int block) {
    float w[HALVES][4][4] = {};  // [16 columns][8 reflectors]
    const u32 rows = row_of_v(s, s.lane);
    for_each_constant<TILES>([&](auto index) {
        constexpr int i = index.value;
        if (Q == 0) {
            cp_async_wait<TILES - 1 - i>();
            __syncwarp();  // lanes read what other lanes copied
        }
        if (s.tile(i) < 2 * block) return;
        u32 high[HALVES][4], low[HALVES][4];
#pragma unroll
        for (int q = 0; q < 2 * HALVES; ++q) {
#pragma unroll
            for (int pair = 0; pair < 2; ++pair) {
                const Split parts = split(s.c[i][Q + q][2 * pair], s.c[i][Q + q][2 * pair + 1]);
                high[q / 2][q % 2 + 2 * pair] = parts.high;
                low[q / 2][q % 2 + 2 * pair] = parts.low;
            }
        }
        uint4 v[4];
#pragma unroll
        for (int n = 0; n < 4; ++n)
            v[n] = ldmatrix(rows + i * TILE_BYTES + ROW_BYTES * 32 * n);
#pragma unroll
        for (int term = 0; term < 3; ++term) {
#pragma unroll
            for (int at = 0; at < 4 * HALVES; ++at) {
                const int half = at / 4, n = at % 4;
                mma_f16(w[half][n], term == 0 ? low[half] : high[half], term == 1 ? v[n].z : v[n].x,
                        term == 1 ? v[n].w : v[n].y);
            }
        }
    });
    s.post<Q>(w, TAILED);
}

// C -= V Y, for the columns from quarter Q on. The first quarter goes last: as it uses up each tile
// of V, the next reflector's starts to arrive in its place.
template <int Q>
DEVICE void subtract(Strip& s, const char* reflectors, int block, int end_block) {
    // A cluster's kernel has no registers in which to keep these addresses.
    const int lane = CLUSTERED ? opaque(s.lane) & 31 : s.lane;
    const u32 row_of_y = opaque(shared_address(&s.shared.y[lane / 8 % 2][0][8 * (lane / 16) + lane % 8]));
    u32 y[HALVES][2][2][4];  // [16 columns][high, low][16 reflectors]
#pragma unroll
    for (int at = 0; at < 4 * HALVES; ++at) {
        const int half = at / 4, low = at / 2 % 2, k = at % 2;
        const uint4 m = ldmatrix(row_of_y + ROW_BYTES * (64 * (Q + 2 * half) + 32 * low + 16 * k));
        u32* to = y[half][low][k];
        to[0] = m.x, to[1] = m.y, to[2] = m.z, to[3] = m.w;
    }
    const u32 own_row = Q == 0 ? row_of_v(s, s.lane) : 0;
    // The four matrices of a load: the high parts of 8 reflectors and of the next 8, then the low.
    const u32 rows = row_of_v(s, lane % 8 + 32 * (lane / 8 % 2) + 16 * (lane / 16));
#pragma unroll
    for (int i = 0; i < TILES; ++i) {
        if (s.tile(i) >= 2 * block) {
            uint4 v[2][2];  // [pair of rows][16 reflectors]
            float d[HALVES][2][4] = {};
#pragma unroll
            for (int at = 0; at < 4; ++at)
                v[at / 2][at % 2] =
                    ldmatrix_transposed(rows + i * TILE_BYTES + ROW_BYTES * (64 * (at % 2) + 8 * (at / 2)));
            // The small terms go first, so that truncation costs the least.
#pragma unroll
            for (int term = 0; term < 6; ++term) {
                const bool low_y = term / 2 == 0, low_v = term / 2 == 1;
#pragma unroll
                for (int at = 0; at < 2 * HALVES; ++at) {
                    const uint4 b = v[at % 2][term % 2];
                    mma_f16(d[at / 2][at % 2], y[at / 2][low_y][term % 2], low_v ? b.z : b.x, low_v ? b.w : b.y);
                }
            }
#pragma unroll
            for (int q = 0; q < 2 * HALVES; ++q) {
#pragma unroll
                for (int e = 0; e < 4; ++e)
                    s.c[i][Q + q][e] -= d[q / 2][e / 2][q % 2 * 2 + e % 2] * (1 / FACTOR_SCALE);
            }
        }
        if (Q == 0) {
            __syncwarp();  // every lane has read the tile
            fetch_tile(s, own_row, i, reflectors, block + ONWARDS, end_block);
        }
    }
}
