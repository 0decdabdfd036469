// A task's pass over some rows of a panel, on the f64 tensor cores.
//
// A warp takes 8 rows at a time. With g = lane / 4 and t = lane % 4, x[q][e] is row 2t + e of column g + 8q. That is
// how the product with the mixture leaves them, and serves as both operands of the Gram matrix.
#pragma once

#include "gram_state.cuh"

// The groups of 8 rows that a warp has in flight.
constexpr int GROUPS = DOUBLE ? 2 : 4;

struct Rows {
    const Panel& panel;
    GramShared& shared;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, g = lane / 4, t = lane % 4;
    double sums[GRAM_TILES][4] = {};

    DEVICE void add_to_gram(const real (&x)[4][2]) {
#pragma unroll
        for (int tile = 0; tile < GRAM_TILES; ++tile) {
            const int q = tile_row(tile) / 8, other = tile_column(tile) / 8;
            mma_f64(sums[tile], {x[q][0], x[q + 1][0], x[q][1], x[q + 1][1]}, {x[other][0], x[other][1]});
        }
    }

    DEVICE real entry(i64 row, int column, i64 end) const {
        return row < end && column < panel.columns ? panel(row, column) : 0;
    }

    // The top block: V in the `finished` columns, and in the others what lies below R.
    DEVICE void take_top(int finished) {
        if (warp >= WIDTH / 8) return;
        real x[4][2];
#pragma unroll
        for (int at = 0; at < 8; ++at) {
            const int row = 8 * warp + 2 * t + at % 2, column = g + at / 2 * 8;
            const real stored = entry(row, column, panel.rows);
            x[at / 2][at % 2] = column >= finished ? (row >= finished ? stored : 0)
                                : row > column     ? stored
                                                   : row == column;
        }
        add_to_gram(x);
    }

    DEVICE void take(i64 first, i64 end) {
        for (first += 8 * GROUPS * warp; first < end; first += 8 * GROUPS * WARPS) {
            real x[GROUPS][4][2];
#pragma unroll
            for (int at = 0; at < 8 * GROUPS; ++at)
                x[at / 8][at / 2 % 4][at % 2] = entry(first + at / 8 * 8 + 2 * t + at % 2, g + at / 2 % 4 * 8, end);
#pragma unroll
            for (int group = 0; group < GROUPS; ++group)
                add_to_gram(x[group]);
        }
    }

    // Multiplies the rows by the mixture, which is upper triangular, and stores them.
    DEVICE void mix(i64 first, i64 end, bool needs_gram) {
        for (first += 8 * GROUPS * warp; first < end; first += 8 * GROUPS * WARPS) {
            real stored[GROUPS][8];  // row g, and column t + 4i
#pragma unroll
            for (int at = 0; at < 8 * GROUPS; ++at)
                stored[at / 8][at % 8] = entry(first + at / 8 * 8 + g, t + at % 8 * 4, end);
#pragma unroll
            for (int group = 0; group < GROUPS; ++group) {
                double mixed[2][4] = {};
#pragma unroll
                for (int at = 0; at < 6; ++at) {
                    const int half = at >= 2, k = half ? at - 2 : at;
                    const double* m = &shared.mixture[16 * half + g][8 * k + t];
                    constexpr int EIGHT_COLUMNS = 8 * (WIDTH + 4);
                    mma_f64(mixed[half], {m[0], m[EIGHT_COLUMNS], m[4], m[EIGHT_COLUMNS + 4]},
                            {stored[group][2 * k], stored[group][2 * k + 1]});
                }
                real x[4][2];
#pragma unroll
                for (int at = 0; at < 8; ++at) {
                    const i64 row = first + 8 * group + 2 * t + at % 2;
                    const int column = g + at / 2 * 8;
                    x[at / 2][at % 2] = mixed[at / 4][at % 4];
                    if (row < end && column < panel.columns) panel(row, column) = x[at / 2][at % 2];
                }
                if (needs_gram) add_to_gram(x);
            }
        }
    }

    // Adds up the warps' sums into the task's `share`.
    DEVICE void leave(double* share) {
        double* const own = shared.warps[warp % (WARPS / 2)] + lane;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
#pragma unroll
            for (int at = 0; at < 4 * GRAM_TILES && warp / (WARPS / 2) == half; ++at)
                own[32 * at] = sums[at / 4][at % 4] + (half ? own[32 * at] : 0);
            __syncthreads();
        }
        for (int at = threadIdx.x; at < GRAM_VALUES; at += THREADS)
            share[at] = (shared.warps[0][at] + shared.warps[1][at]) + (shared.warps[2][at] + shared.warps[3][at]);
    }
};
