// One step of the search for pivots (Businger and Golub, 1965), on a copy of the matrix that is then thrown away.
//
// Step 0 only measures the columns. In step j + 1 every block finds the longest, which is pivot j, reflects its own 16
// columns by it, and measures what is left of them anew, so no norm is ever downdated. No column moves.

#include "arguments/pivot.cuh"

constexpr int THREADS = 256, LANES = 16;
// In place of the squares of a column that has been a pivot.
constexpr real TAKEN = -1;

struct PivotShared {
    real values[THREADS];
    int places[THREADS];
};

// The first of the longest columns that are not taken. The whole block must call this.
DEVICE int longest(PivotShared& shared, const real* squares, int n) {
    real most = TAKEN;
    int place = n;
    auto consider = [&](real other, int other_place) {
        if (other > most || (other == most && other_place < place)) {
            most = other;
            place = other_place;
        }
    };
    for (int j = threadIdx.x; j < n; j += THREADS)
        consider(squares[j], j);
    for (int half = THREADS / 2; half > 0; half /= 2) {
        if (threadIdx.x >= half && threadIdx.x < 2 * half) {
            shared.values[threadIdx.x] = most;
            shared.places[threadIdx.x] = place;
        }
        __syncthreads();
        if (threadIdx.x < half) consider(shared.values[threadIdx.x + half], shared.places[threadIdx.x + half]);
    }
    if (threadIdx.x == 0) shared.places[0] = place;
    __syncthreads();
    return shared.places[0];
}

// The sum over a column's lanes. The whole block must call this.
DEVICE real total(PivotShared& shared, real part) {
    __syncthreads();  // the last ones have been read
    shared.values[threadIdx.x] = part;
    __syncthreads();
    real sum = 0;
    for (int lane = 0; lane < LANES; ++lane)
        sum += shared.values[threadIdx.x / LANES * LANES + lane];
    return sum;
}

extern "C" __global__ void __launch_bounds__(THREADS) qr_pivot(const Arguments args) {
    const i64 groups = (args.n + LANES - 1) / LANES, matrix = folded_block() / groups;
    if (matrix >= args.batch) return;
    PivotShared& shared = *reinterpret_cast<PivotShared*>(shared_memory());
    const int n = args.n, step = args.step, lane = threadIdx.x % LANES,
              column = folded_block() % groups * LANES + threadIdx.x / LANES;
    real *const squares = args.squares.get() + 2 * matrix * n, *const after = squares + step % 2 * n;
    const real* const before = squares + (step + 1) % 2 * n;
    real* const own = args.work.get() + place_of(args.work_strides, matrix, 0, column);
    const int paired = args.paired;
    int* const permutation = args.permutation.get() + matrix * (n >> paired);
    const bool ends_pair = paired && step > 0 && step % 2 == 0;
    const int pair = ends_pair ? 2 * permutation[step / 2 - 1] : 0;
    const int pivot = ends_pair ? pair + (before[pair] == TAKEN) : step > 0 ? longest(shared, before, n) : n;
    const bool is_live = column < n && column != pivot && (step == 0 || before[column] != TAKEN);
    const i64 end = is_live ? args.rows : 0;

    real weight = 0;
    const real* const x = step > 0 ? args.work.get() + place_of(args.work_strides, matrix, 0, pivot) : own;
    if (step > 0) {
        real dot = 0;
#pragma unroll 8
        for (i64 i = step - 1 + lane; i < end; i += LANES)
            dot = fused(x[i], own[i], dot);
        dot = total(shared, dot);
        const real alpha = x[step - 1], norm = with_sign(root(before[pivot]), alpha);
        if (is_live && before[pivot] >= TINY_SQUARES) weight = -(dot / norm + own[step - 1]) / (alpha + norm);
    }
    real left = 0;
#pragma unroll 8
    for (i64 i = step + lane; i < end; i += LANES) {
        const real entry = fused(weight, x[i], own[i]);
        own[i] = entry;
        left = fused(entry, entry, left);
    }
    left = total(shared, left);
    if (lane == 0 && column < n) after[column] = !is_live ? TAKEN : is_finite(magnitude_bits(left)) ? left : 0;

    if (step == 0 || column > 0 || lane > 0) return;
    if (!ends_pair) permutation[(step - 1) >> paired] = pivot >> paired;
    // The columns of a wide matrix that are left at the end follow in their order.
    for (int j = 0, next = step >> paired; step == args.rows && j < n; j += 1 + paired)
        if (j != pivot && before[j] != TAKEN) permutation[next++] = j >> paired;
}
