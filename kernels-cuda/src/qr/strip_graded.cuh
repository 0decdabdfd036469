// Keeps the digits of small rows, as LAPACK does.
//
// The tensor cores get each value as two f16, which have an absolute floor about 2^-35 below a column's largest entry.
// A strip is *graded* if one of its rows comes near that floor, or if it meets the reflectors of a graded strip. Its
// updates are then made in f32, one reflector at a time, which takes about three times as long.
#pragma once

#include "strip_columns.cuh"

// A row is small if all its entries are this many binades below the top of their columns.
constexpr int SMALL_BINADES = 16;

// Whether a freshly scaled strip has a small row. One with a single entry does not count: the edge of a band would
// otherwise be small by chance. The whole cluster must call this.
DEVICE bool has_small_row(Strip& s, int top_exponent) {
    const float least = power_of_two(top_exponent - SMALL_BINADES);
    // A bit for each of this thread's rows: it has a large entry, one that is not zero, and two such.
    u32 large = 0, one = 0, two = 0;
#pragma unroll
    for (int row = 0; row < 4 * TILES; ++row) {
        float sizes[4];
#pragma unroll
        for (int q = 0; q < 4; ++q)
            sizes[q] = fabsf(s.c[row / 4][q][row % 4]);
        const float left = fmaxf(sizes[0], sizes[1]), right = fmaxf(sizes[2], sizes[3]), first = fmaxf(left, right);
        const float second = fmaxf(fminf(left, right), fmaxf(fminf(sizes[0], sizes[1]), fminf(sizes[2], sizes[3])));
        large |= u32(first >= least) << row;
        one |= u32(first > 0) << row;
        two |= u32(second > 0) << row;
    }
#pragma unroll
    for (int gap = 4; gap < 32; gap *= 2) {
        const u32 other = __shfl_xor_sync(ALL_LANES, one, gap);
        large |= __shfl_xor_sync(ALL_LANES, large, gap);
        two |= __shfl_xor_sync(ALL_LANES, two, gap) | (one & other);
        one |= other;
    }
    const float found = (two & ~large) != 0;
    return s.reduce({found, found, found, found}, Largest{}).x > 0;
}

// Applies the first `count` reflectors of the factored strip `v`, which is block `block`, with their `taus`.
DEVICE void apply_one_by_one(Strip& s, const Columns& v, int block, const float* taus, int count) {
    cp_async_wait<0>();  // nothing more will land where the tiles are parked
    __syncwarp();
#pragma unroll 1
    for (int i = 0; i < TILES; ++i) {
        float tile[4][4];
        v.load(tile, s.tile(i) < 2 * block ? v.rows : 16 * s.tile(i));
        v.arrange(tile, s.shared.v[s.warp][i]);
        park(tile, s.shared.v[s.warp][i]);
    }
    const float own_tau = s.lane < count ? taus[s.lane] : 0;
    __syncwarp();  // lanes read what other lanes parked
#pragma unroll 1
    for (int j = 0; j < count; ++j) {
        float x[TILES][4], dots[4] = {};
#pragma unroll
        for (int i = 0; i < TILES; ++i) {
            const float4 four = reinterpret_cast<const float4*>(s.shared.v[s.warp][i])[4 * j + s.t];
            const float stored[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
            for (int e = 0; e < 4; ++e) {
                const int below = 16 * s.tile(i) + 4 * s.t + e - (WIDTH * block + j);
                x[i][e] = below > 0 ? stored[e] : below == 0;
#pragma unroll
                for (int q = 0; q < 4; ++q)
                    dots[q] = fmaf(x[i][e], s.c[i][q][e], dots[q]);
            }
        }
        const float weight = -__shfl_sync(ALL_LANES, own_tau, j) * s.reduce(dots, Sum{}).x;
#pragma unroll
        for (int q = 0; q < 4; ++q) {
            const float column_weight = s.of_column(weight, q);
#pragma unroll
            for (int at = 0; at < 4 * TILES; ++at)
                s.c[at / 4][q][at % 4] = fmaf(column_weight, x[at / 4][at % 4], s.c[at / 4][q][at % 4]);
        }
    }
}
