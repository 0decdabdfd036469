// Keeps the digits of small rows, as LAPACK does.
//
// The tensor cores get each value as two f16, which have an absolute floor about 2^-35 below a column's largest entry.
// A strip is *graded* if one of its rows comes near that floor, or if it meets the reflectors of a graded strip. Its
// updates are then made in f32, one reflector at a time, which takes about three times as long.
#pragma once

#include "strip_tail_steps.cuh"

// A row is small if all its entries are this many binades below the top of their columns.
constexpr int SMALL_BINADES = 16;

// The largest of this thread's entries in one of its rows.
DEVICE float size_of_row(const Strip& s, int row) {
    const float (&tile)[4][4] = s.c[row / 4];
    const int e = row % 4;
    return fmaxf(fmaxf(fabsf(tile[0][e]), fabsf(tile[1][e])), fmaxf(fabsf(tile[2][e]), fabsf(tile[3][e])));
}

// Whether one of this thread's rows has no entry as large as `least`. One with a single entry does not count: the edge
// of a band would otherwise be small by chance.
DEVICE bool sees_small_row(const Strip& s, float least) {
    // A bit for each of this thread's rows: it has a large entry, a lane has one that is not zero, and two lanes have.
    u32 large = 0, one = 0, two = 0;
#pragma unroll
    for (int row = 0; row < 4 * TILES; ++row) {
        const float size = size_of_row(s, row);
        large |= u32(size >= least) << row;
        one |= u32(size > 0) << row;
    }
#pragma unroll
    for (int gap = 4; gap < 32; gap *= 2) {
        const u32 other = __shfl_xor_sync(ALL_LANES, one, gap);
        large |= __shfl_xor_sync(ALL_LANES, large, gap);
        two |= __shfl_xor_sync(ALL_LANES, two, gap) | (one & other);
        one |= other;
    }
    return (two & ~large) != 0;
}

// Whether a strip whose columns are below 2^top_exponent has a small row. The whole cluster must call this, and any
// thread may have `found_otherwise` that it is graded.
DEVICE bool has_small_row(Strip& s, int top_exponent, bool found_otherwise = false) {
    const float least = power_of_two(top_exponent - SMALL_BINADES);
    // Most warps can tell at less cost that they have none.
    float smallest = least;
#pragma unroll
    for (int row = 0; row < 4 * TILES; ++row)
        smallest = fminf(smallest, size_of_row(s, row));
    const float found = (__any_sync(ALL_LANES, smallest < least) && sees_small_row(s, least)) || found_otherwise;
    if (!CLUSTERED && !TEAMED) return __syncthreads_or(found > 0);
    return __any_sync(ALL_LANES, s.reduce({found, found, found, found}, Largest{}).x > 0);
}

// A bit for each of this thread's entries in tile i that is below 2^exponent, but not zero. Row e of column q has bit
// 4q + e.
DEVICE u32 entries_below(const Strip& s, int i, int exponent) {
    u32 bits = 0;
#pragma unroll
    for (int at = 0; at < 16; ++at)
        bits |= u32(fabsf(s.c[i][at / 4][at % 4]) < power_of_two(exponent) && s.c[i][at / 4][at % 4] != 0) << at;
    return bits;
}

// Applies the reflectors from `first` to `end` as the arguments' H and tau have them. Each matrix's tau is `tau_stride`
// after the last's.
DEVICE void apply_one_by_one(Strip& s, const Arguments& args, i64 matrix, int first, int end, i64 tau_stride) {
    cp_async_wait<0>();  // nothing more will land where the tiles of V go
#pragma unroll 1
    for (int step = 0; step < end - first; ++step) {
        const int j = DESCENDS ? end - 1 - step : first + step;
        if (step == 0 || j % WIDTH == (DESCENDS ? WIDTH - 1 : 0)) {
            if (TAILED) TailReflection::begin(s, j / WIDTH);
            __syncwarp();  // the last block has been read
#pragma unroll 4
            for (int at = s.lane; at < TILES * 16 * WIDTH; at += 32) {
                const int row = 16 * s.tile(at / (16 * WIDTH)) + at % 16, column = j - j % WIDTH + at / 16 % WIDTH;
                const bool is_stored = row > column && row < args.m && column < end;
                const i64 place =
                    matrix * args.h_strides.matrix + row * args.h_strides.row + column * args.h_strides.column;
                reinterpret_cast<float*>(s.shared.v[s.warp])[at] = is_stored ? args.h.get()[place] : row == column;
            }
            __syncwarp();
        }
        const float tau = args.tau.get()[matrix * tau_stride + j];
        auto own_rows = [&](int i) {
            return reinterpret_cast<const float4*>(s.shared.v[s.warp][i])[4 * (j % WIDTH) + s.t];
        };
        float dots[4] = {};
#pragma unroll
        for (int i = 0; i < TILES; ++i) {
            const float4 v = own_rows(i);
#pragma unroll
            for (int q = 0; q < 4; ++q)
                dots[q] += fmaf(v.x, s.c[i][q][0], v.y * s.c[i][q][1]) + fmaf(v.z, s.c[i][q][2], v.w * s.c[i][q][3]);
        }
        if (TAILED) TailReflection::add_dots(s, j % WIDTH, dots);
        const float weight = -tau * s.reduce(dots, Sum{}).x;
        if (TAILED) TailReflection::step(s, j % WIDTH, weight);
#pragma unroll
        for (int q = 0; q < 4; ++q)
            dots[q] = s.of_column(weight, q);
#pragma unroll
        for (int i = 0; i < TILES; ++i) {
            const float4 four = own_rows(i);
            const float v[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
            for (int at = 0; at < 16; ++at)
                s.c[i][at / 4][at % 4] = fmaf(dots[at / 4], v[at % 4], s.c[i][at / 4][at % 4]);
        }
        if (TAILED && j % WIDTH == WIDTH - 1) TailReflection::end(s, j / WIDTH);
    }
    __syncwarp();  // the tiles are free for parking
}
