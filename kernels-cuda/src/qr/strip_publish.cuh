// Publishes a strip's block reflector, in the form that published.cuh describes.
#pragma once

#include "strip_state.cuh"

// Stores this thread's four entries of column quarter q, times `scale`, in a `tile` of V.
DEVICE void store_split(void* tile, int q, const float (&v)[4], float scale) {
    u32* to = static_cast<u32*>(tile) + 128 * q + threadIdx.x % 32;
    const Split first = split(v[0] * scale, v[1] * scale), second = split(v[2] * scale, v[3] * scale);
    to[0] = first.high;
    to[32] = second.high;
    to[64] = first.low;
    to[96] = second.low;
}

DEVICE void publish_v(const Strip& s, char* published, int i, int q, const float (&v)[4]) {
    store_split(published + T_BYTES + s.turn(i) * TILE_BYTES, q, v, FACTOR_SCALE);
}

// Column j of T is tau_j (e_j - T V^T v_j). A warp records that from each lane's `dot`: v_j times its `own_column` of
// V.
DEVICE void record_for_t(Strip& s, int j, float tau, float dot) {
    const int column = s.own_column();
    s.shared.t_system[j][column] = column < j ? tau * dot : column == j ? tau : 0;
}

// The rows of T that a warp makes at once.
constexpr int T_ROWS = WARPS >= 8 ? 4 : WARPS >= 4 ? 8 : 16;

// Solves T L^T = Z. `t_system` holds L, which has a unit diagonal, below its own, and Z from there up. No entry of T
// exceeds 4. Its rows are independent, so the cluster's warps share them, and a lane has a column.
DEVICE void publish_t(Strip& s, char* published) {
    // The first rows take the longest, and the last warps have the fewest tiles.
    const int warps = s.cluster_blocks * WARPS;
#pragma unroll 1
    for (int first = T_ROWS * (warps - 1 - s.turn(0)); first < WIDTH; first += T_ROWS * warps) {
        float t[T_ROWS];
#pragma unroll
        for (int r = 0; r < T_ROWS; ++r)
            t[r] = s.lane >= first + r ? s.shared.t_system[first + r][s.lane] * FACTOR_SCALE : 0;
#pragma unroll 2
        for (int j = first; j < WIDTH; ++j) {
            const float l = s.lane > j ? s.shared.t_system[s.lane][j] : 0;
#pragma unroll
            for (int r = 0; r < T_ROWS; ++r)
                t[r] = fmaf(-__shfl_sync(ALL_LANES, t[r], j), l, t[r]);
        }
        const int k = first / 16, n = s.lane / 8;
#pragma unroll
        for (int r = 0; r < T_ROWS; r += 2) {
            const int row = (first + r) % 16, reader = 4 * (s.lane % 8) + row % 8 / 2;
            u32* to = &reinterpret_cast<uint4*>(published)[32 * t_fragment(k, n) + reader].x + row / 8;
            const Split parts = split(t[r], t[r + 1]);
            if (n >= 2 * k) to[0] = parts.high, to[2] = parts.low;
        }
    }
}
