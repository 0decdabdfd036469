// The eigenvalues of a tridiagonal matrix, by bisection on Sturm counts (Barth, Martin and Wilkinson, 1967).
//
// A thread finds one. It halves a range of keys, so it ends after one step for each bit. All threads go down the same
// tree, so the results ascend even where rounding makes the counts fall.

#include "arguments/bisect.cuh"
#include "reciprocals.cuh"

constexpr int THREADS = 64;
constexpr real BEYOND_SPECTRUM = 0x1p20, LEAST_PIVOT = DOUBLE ? 0x1p-800 : 0x1p-80;

// The number of eigenvalues up to `x`.
DEVICE int count_up_to(const real* diagonal, int n, real x) {
    int count = 0;
    real pivot = 1;
#pragma unroll 8
    for (int i = 0; i < n; ++i) {
        pivot = fused(-diagonal[n + i] * diagonal[n + i], reciprocal(pivot), diagonal[i] - x);
        count += pivot < LEAST_PIVOT;
        pivot = absolute(pivot) < LEAST_PIVOT ? -LEAST_PIVOT : pivot;
    }
    return count;
}

extern "C" __global__ void __launch_bounds__(THREADS) eigh_bisect(const Arguments args) {
    const i64 index = folded_block() * THREADS + threadIdx.x, matrix = index / args.n;
    if (matrix >= args.batch) return;
    const real* const diagonal = args.tridiagonal.get() + matrix * 2 * args.n;
    const int rank = index % args.n;
    Key low = key_of(-BEYOND_SPECTRUM), high = key_of(BEYOND_SPECTRUM);
    while (high - low > 1) {
        const Key middle = low + (high - low) / 2;
        const bool is_above = count_up_to(diagonal, args.n, value_of(middle)) > rank;
        low = is_above ? low : middle;
        high = is_above ? middle : high;
    }
    args.values.get()[index] = absolute(value_of(high)) <= 2 * LEAST_PIVOT ? 0 : value_of(high);
}
