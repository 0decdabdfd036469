// Factors a strip in place, a column at a time.
//
// One reduction serves each column. With x the column below the diagonal, it gives x . c for every
// column c at once: the norm, the products that the update needs, and those with the finished
// columns, from which T is made. A finished column stays as x, and becomes v only when stored.
#pragma once

#include "strip_publish.cuh"
#include "strip_reflector.cuh"
#include "strip_tail_steps.cuh"

// The tiles of a warp that can hold rows of the diagonal block.
constexpr int DIAGONAL_TILES = WARPS == 1 ? 2 : 1;

// Makes reflector j, which is in quarter Q, and applies it to the columns after it. A tiny column is
// only boosted, which sets `boosted`; the next call then finishes it. Returns false if the `tail` must
// catch up, and the call then repeated.
template <int Q>
DEVICE bool factor_column(Strip& s, int j, bool& boosted, Reflector& own, const TailFactoring& tail) {
    const int lead = 4 * (j % 8);
    // For each diagonal tile, the e at which this thread would hold the pivot row.
    int pivot[DIAGONAL_TILES];
#pragma unroll
    for (int i = 0; i < DIAGONAL_TILES; ++i)
        pivot[i] = j - 16 * s.turn(i) - 4 * s.t;

    float x[TILES][4], dots[2][4] = {};
#pragma unroll
    for (int i = 0; i < TILES; ++i) {
#pragma unroll
        for (int e = 0; e < 4; ++e) {
            x[i][e] = __shfl_sync(ALL_LANES, s.c[i][Q][e], lead + s.t);
            if (i < DIAGONAL_TILES && e <= pivot[i]) x[i][e] = 0;
#pragma unroll
            for (int q = 0; q < 4; ++q)
                dots[e % 2][q] = fmaf(x[i][e], s.c[i][q][e], dots[e % 2][q]);
        }
    }
#pragma unroll
    for (int i = 0; i < DIAGONAL_TILES; ++i) {
        if (u32(pivot[i]) >= 4) continue;
#pragma unroll
        for (int q = 0; q < 4; ++q) {
            const float* c = s.c[i][q];
            s.pivot_slots()[q] = j & 2 ? (j & 1 ? c[3] : c[2]) : (j & 1 ? c[1] : c[0]);
        }
    }
#pragma unroll
    for (int q = 0; q < 4; ++q)
        dots[0][q] += dots[1][q];
    if (TAILED) tail.add_dots(s, j, dots[0]);
    const float2 reduced = s.reduce(dots[0], Sum{});
    const float squares = __shfl_sync(ALL_LANES, reduced.x, lead + Q),
                alpha = __shfl_sync(ALL_LANES, reduced.y, lead + Q);
    if (TAILED && tail.is_stale(s, j, squares)) return false;
    Reflector r = make_reflector(alpha, fmaf(alpha, alpha, squares));
    // The whole cluster has the same sums, and so takes the same branch.
    if (__builtin_expect(boosted || squares < TINY_SQUARES, 0)) {
        boosted = !boosted;
        // With no reflector, the update below changes nothing.
        r = boosted ? Reflector{} : make_boosted_reflector(alpha, squares);
        const float factor = boosted && s.g == j % 8 ? BOOST : 1;
#pragma unroll
        for (int i = 0; i < TILES; ++i) {
#pragma unroll
            for (int e = 0; e < 4; ++e)
                if (i >= DIAGONAL_TILES || e > pivot[i]) s.c[i][Q][e] *= factor;
        }
    }

    const float v_dot_c = fmaf(reduced.x, r.inverse, reduced.y);
    const float weight = s.own_column() > j ? -r.tau * r.inverse * v_dot_c : 0;
#pragma unroll
    for (int i = 0; i < DIAGONAL_TILES; ++i) {
#pragma unroll
        for (int e = 0; e < 4; ++e)
            if (e == pivot[i]) x[i][e] = r.divisor;
    }
#pragma unroll
    for (int q = Q; q < 4; ++q) {
        const float column_weight = s.of_column(weight, q);
#pragma unroll
        for (int i = 0; i < TILES; ++i) {
#pragma unroll
            for (int e = 0; e < 4; ++e)
                s.c[i][q][e] = fmaf(column_weight, x[i][e], s.c[i][q][e]);
        }
    }
    if (TAILED) tail.step(s, j, weight);
    if (s.warp == WARPS - 1) record_for_t(s, j, r.tau, own.inverse * v_dot_c);
    if (s.own_column() == j) own = r;
    return !(TAILED && boosted);
}

// Makes `count` reflectors. Returns the one of this lane's `own_column`, or zeros if it has none.
DEVICE Reflector factor_by_columns(Strip& s, int count) {
    Reflector own = {};
    bool boosted = false;
    if (s.warp == WARPS - 1)
        for (int j = count; j < WIDTH; ++j)
            record_for_t(s, j, 0, 0);
    TailFactoring tail;
    int resume = 0;
    for (bool is_stopped = true; is_stopped;) {
        if (TAILED) tail.start(s, resume);
        is_stopped = false;
        for_each_constant<4>([&](auto quarter) {
            constexpr int Q = quarter.value;
#pragma unroll 1
            for (int j = max(8 * Q, resume); j < min(8 * Q + 8, count) && !is_stopped; j += !boosted) {
                is_stopped = !factor_column<Q>(s, j, boosted, own, tail);
                if (is_stopped) resume = j;
            }
        });
        if (TAILED && is_stopped) tail.catch_up(s, boosted && s.own_column() == resume ? BOOST : 1);
    }
    if (TAILED) end_tail_steps(s);
    __syncthreads();  // the last column has been recorded
    return own;
}
