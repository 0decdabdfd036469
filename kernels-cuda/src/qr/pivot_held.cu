// The whole of pivot.cu's search in one launch, for a matrix that fits shared memory. A block has one matrix, and a
// thread one column. Each thread finds the longest for itself, so a step takes one barrier.

#include "arguments/pivot_held.cuh"

constexpr int MOST_THREADS = 256;
// In place of the squares of a column that has been a pivot.
constexpr real TAKEN = -1;

DEVICE int longest(const real* squares, int n) {
    int place = 0;
    real most = squares[0];
#pragma unroll 8
    for (int j = 1; j < n; ++j) {
        place = squares[j] > most ? j : place;
        most = max(most, squares[j]);
    }
    return place;
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS) qr_pivot_held(const Arguments args) {
    const i64 matrix = folded_block();
    if (matrix >= args.batch) return;
    // An odd pitch puts the threads' columns in different banks. The squares are for each step % 2.
    const int n = args.n, rows = args.rows, pitch = rows | 1, paired = args.paired, column = threadIdx.x;
    real *const squares = reinterpret_cast<real*>(shared_memory()), *const entries = squares + 2 * n;
    real* const own = entries + column * pitch;
    const real* const work = args.work.get() + matrix * args.work_strides.matrix;
    int* const permutation = args.permutation.get() + matrix * (n >> paired);
#pragma unroll 8
    for (int at = threadIdx.x; at < rows * n; at += blockDim.x)
        entries[at / rows * pitch + at % rows] = work[at / rows * args.work_strides.column + at % rows];
    __syncthreads();

    const real* x = own;
    real weight = 0;
    int pivot = 0;
    bool is_live = column < n;
    for (int step = 0; step < rows; ++step) {
        real* const now = squares + step % 2 * n;
        real left = 0;
#pragma unroll 8
        for (int i = step; i < (is_live ? rows : 0); ++i) {
            own[i] = fused(weight, x[i], own[i]);
            left = fused(own[i], own[i], left);
        }
        if (column < n) now[column] = !is_live ? TAKEN : is_finite(magnitude_bits(left)) ? left : 0;
        __syncthreads();

        pivot = paired && step % 2 == 1 ? pivot ^ 1 : longest(now, n);
        if (column == 0) permutation[step >> paired] = pivot >> paired;
        is_live &= column != pivot;
        x = entries + pivot * pitch;
        real dot = 0;
#pragma unroll 8
        for (int i = step; i < (is_live ? rows : 0); ++i)
            dot = fused(x[i], own[i], dot);
        const real alpha = x[step], norm = with_sign(root(now[pivot]), alpha);
        weight = is_live && now[pivot] >= TINY_SQUARES ? -(dot / norm + own[step]) / (alpha + norm) : 0;
    }
    // The columns of a wide matrix that are left at the end follow in their order.
    const real* const last = squares + (rows - 1) % 2 * n;
    for (int j = 0, next = rows >> paired; column == 0 && j < n; j += 1 + paired)
        if (j != pivot && last[j] != TAKEN) permutation[next++] = j >> paired;
}
