// What the block that ends a round does: Householder's steps on the top block, with the Gram matrix standing in for all
// the rows below it. It is all in f64.
//
// Lane i of warp w has row i of columns w + 8q of four matrices: the Gram matrix G of what is left to factor; the top
// block; the mixture; and the combination N, by which each column that is left is made of those that the round began
// with. The rounding of G is amplified by N, so the steps stop where that would cost the type's accuracy.
#pragma once

#include "gram_state.cuh"

// The most that a term of a column may exceed the column by, squared. f32 data has 29 spare bits in f64, and f64 none.
constexpr double MOST_AMPLIFIED = DOUBLE ? 4 : 0x1p22;
// In f64 a column's squares can underflow. It is then multiplied by GRAM_BOOST, after which less than ZERO_SQUARES
// stands for less than the least subnormal.
constexpr double LEAST_SQUARES = 0x1p-900, GRAM_BOOST = 0x1p600, ZERO_SQUARES = 0x1p-1000;

enum Matrices { GRAM, TOP, MIXTURE, COMBINATION };

// Adds up the tasks' shares, in order. The first is the top block's.
DEVICE void gather(GramShared& shared, const Passed& passed, int tasks) {
    constexpr int EACH = GRAM_VALUES / THREADS;
    const double* const shares = passed.shares[0] + threadIdx.x;
    double below[EACH] = {};
#pragma unroll 8
    for (int task = 1; task < tasks; ++task) {
#pragma unroll
        for (int i = 0; i < EACH; ++i)
            below[i] += shares[task * GRAM_VALUES + i * THREADS];
    }
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
        const int at = threadIdx.x + i * THREADS, tile = at / 128, e = at / 32 % 4, lane = at % 32;
        const int row = tile_row(tile) + lane / 4 + e / 2 * 8, column = tile_column(tile) + lane % 4 * 2 + e % 2;
        if (row > column) continue;
        shared.leader.gram[column][row] = shared.leader.gram[row][column] = below[i] + shares[i * THREADS];
        if (row == column) shared.leader.below[row] = below[i];
    }
    __syncthreads();
}

struct Leader {
    const Panel& panel;
    GramShared& shared;
    const int start;  // the columns that earlier rounds have finished
    const int i = threadIdx.x % 32, warp = threadIdx.x / 32;
    const double squares_at_start = shared.leader.gram[i][i];
    const bool has_more_below = shared.leader.below[i] != 0;
    double held[4][4];  // [matrix][q]

    DEVICE void load() {
#pragma unroll
        for (int q = 0; q < 4; ++q) {
            const int k = warp + 8 * q;
            held[GRAM][q] = shared.leader.gram[k][i];
            held[TOP][q] = i < panel.rows && k < panel.columns ? panel(i, k) : 0;
            held[MIXTURE][q] = held[COMBINATION][q] = i == k;
        }
    }

    // Returns a bit for each column that needs a boost, and gives them one.
    DEVICE u32 boost(u32 boosted) {
        u32 wanted = 0;
        for (int k = start; DOUBLE && k < panel.columns; ++k)
            wanted |= u32(shared.leader.gram[k][k] < LEAST_SQUARES) << k;
        wanted &= ~boosted;
#pragma unroll
        for (int q = 0; q < 4; ++q) {
            if (!(wanted >> warp + 8 * q & 1) || i < start) continue;
            held[TOP][q] *= GRAM_BOOST;
            held[MIXTURE][q] *= GRAM_BOOST;
        }
        return wanted;
    }

    // Makes reflector j, which is in quarter Q, unless the Gram matrix no longer has the accuracy for it.
    template <int Q>
    DEVICE bool take_step(int j, real* tau) {
        auto& column = shared.leader.columns[j % 2];
        if (warp == j % 8) {
#pragma unroll
            for (int matrix = 0; matrix < 4; ++matrix)
                column[matrix][i] = held[matrix][Q];
        }
        __syncthreads();  // it is there, and every thread has left the step before
        const double squares = column[GRAM][j], alpha = column[TOP][j];
        const double over_norm = copysign(rsqrt(squares), alpha), norm = squares * over_norm;
        const double gram = column[GRAM][i], x = column[TOP][i], m = column[MIXTURE][i], n = column[COMBINATION][i];
        // Every warp has the whole column, and so takes the same branches.
        if (j > start && __any_sync(ALL_LANES, max(m * m, n * n) * squares_at_start > MOST_AMPLIFIED * squares))
            return false;
        const bool is_zero = squares < ZERO_SQUARES;
        const bool reflects = __any_sync(ALL_LANES, (i > j && x != 0) || (m != 0 && has_more_below)) && !is_zero;
        const double inverse = reflects ? 1 / (alpha + norm) : 0;
        if (is_zero) {
            leave_row(j);
        } else {
#pragma unroll
            for (int q = Q; q < 4; ++q) {
                const double dot = column[GRAM][warp + 8 * q] * over_norm,
                             pivot = __shfl_sync(ALL_LANES, held[TOP][q], j);
                if (warp + 8 * q <= j) continue;
                const double weight = (pivot + dot) * inverse, share = dot * over_norm;
                held[GRAM][q] = fma(-share, gram, held[GRAM][q]);
                held[COMBINATION][q] = fma(-share, n, held[COMBINATION][q]);
                held[MIXTURE][q] = fma(-weight, m, held[MIXTURE][q]);
                if (i >= j && reflects) held[TOP][q] = i == j ? -dot : fma(-weight, x, held[TOP][q]);
            }
        }
        if (warp == j % 8) {
            held[MIXTURE][Q] *= inverse;
            if (i >= j) held[TOP][Q] = i > j ? x * inverse : reflects ? -norm : alpha;
            if (i == j) tau[j] = reflects ? fma(alpha, over_norm, 1.0) : 0;
        }
        return true;
    }

    // Takes row j out of the Gram matrix, where a column of zeros has nothing to say about it.
    DEVICE void leave_row(int j) {
#pragma unroll
        for (int q = 0; q < 4 && i == j; ++q)
            shared.leader.pivot_row[warp + 8 * q] = held[TOP][q];
        __syncthreads();
#pragma unroll
        for (int q = 0; q < 4; ++q)
            held[GRAM][q] = fma(-shared.leader.pivot_row[i], shared.leader.pivot_row[warp + 8 * q], held[GRAM][q]);
    }

    // Returns the columns that are then finished.
    DEVICE int factor(real* tau) {
        int j = start;
        bool goes_on = true;
        for_each_constant<4>([&](auto quarter) {
            constexpr int Q = quarter.value;
#pragma unroll 1
            for (; goes_on && j < min(8 * Q + 8, panel.columns); j += goes_on)
                goes_on = take_step<Q>(j, tau);
        });
        return j;
    }

    // The new rows of R lose their boost.
    DEVICE void store(Passed& passed, int finished, u32 boosted) const {
#pragma unroll
        for (int q = 0; q < 4; ++q) {
            const int k = warp + 8 * q;
            const bool loses_boost = (boosted >> k & 1) && i < finished && i <= k;
            if (i >= start && i < panel.rows && k >= start && k < panel.columns)
                panel(i, k) = held[TOP][q] * (loses_boost ? 1 / GRAM_BOOST : 1);
            passed.mixture[k][i] = held[MIXTURE][q];
        }
    }
};

// From the Gram matrix of the finished V.
DEVICE void make_t(GramShared& shared, const real* tau, int count, real* t) {
    const int i = threadIdx.x % 32;
    for (int j = threadIdx.x / 32; j < count; j += WARPS)
        shared.leader.t.entries[j][i] = i == j ? tau[j] : real(shared.leader.gram[j][i]);
    shared.leader.t.make<THREADS>(count);
    for (int j = threadIdx.x / 32; j < count; j += WARPS)
        t[j * WIDTH + i] = shared.leader.t.entries[j][i];
}
