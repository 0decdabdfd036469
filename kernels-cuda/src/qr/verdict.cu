// Gives each least-squares problem its status and its residuals. A block has one problem.
//
// R has unit columns in the estimate. Of the probes z, the first are R^-T z and R^-1 of that, whose growth estimates
// the inverse of the least singular value, and the others R z and R^T of that, whose growth estimates the largest.

#include "arguments/verdict.cuh"

constexpr int PROBES = 4;

// The most that any probe grew from `before` to `after`.
DEVICE real growth(const real* before, const real* after) {
    real most = 0;
    for (int probe = 0; probe < PROBES; ++probe)
        most = max(most, after[probe] / before[probe]);
    return most;
}

// The worst of all threads' verdicts.
DEVICE int worst(int verdict) {
    int* const verdicts = reinterpret_cast<int*>(shared_memory());
    verdicts[threadIdx.x] = verdict;
    __syncthreads();
    for (int other = 0; other < THREADS; ++other)
        verdict = max(verdict, verdicts[other]);
    __syncthreads();  // they have been read
    return verdict;
}

DEVICE int verdict_on_a(const Arguments& args, i64 matrix) {
    if (args.n == 0) return SOLVED;
    const real *norms = args.a_notes.get() + matrix * args.a_notes_stride, *probes = norms + args.n;
    int verdict = SOLVED;
    for (i64 j = threadIdx.x; j < args.n; j += THREADS) {
        if (args.has_r && args.r.get()[place_of(args.r_strides, matrix, j, j)] == 0)
            verdict = max(verdict, int(ILL_CONDITIONED));
        if (!is_finite(magnitude_bits(norms[j]))) verdict = NOT_FINITE;
    }
    if (!args.has_r) return worst(verdict);
    // A probe that has overflowed has found a singular value of next to nothing.
    const bool overflowed = threadIdx.x < 2 * PROBES && !is_finite(magnitude_bits(probes[threadIdx.x]));
    const real largest = max(real(1), growth(probes + 2 * PROBES, probes + 3 * PROBES));
    const bool is_ill = growth(probes, probes + PROBES) * from_words(args.rcond.low, args.rcond.high) * largest > 1;
    return worst(max(verdict, int(overflowed || is_ill ? ILL_CONDITIONED : SOLVED)));
}

extern "C" __global__ void __launch_bounds__(THREADS) qr_verdict(const Arguments args) {
    const i64 matrix = folded_block();
    if (matrix >= args.batch) return;
    const int of_a = verdict_on_a(args, matrix);
    real *const b_peaks = args.b_notes.get() + matrix * 3 * args.sides, *const x_peaks = b_peaks + args.sides;
    const real* const residuals = x_peaks + args.sides;
    const real factor = args.has_ridge_root ? args.ridge_root.get()[matrix * args.ridge_root_stride] : 1;
    int of_b = SOLVED, of_x = SOLVED;
    for (i64 side = threadIdx.x; side < args.sides; side += THREADS) {
        const u32 peak = magnitude_bits(b_peaks[side]);
        const int exponent = -guard_exponent(peak);
        if (!is_finite(peak)) of_b = NOT_FINITE;
        if (!is_finite(magnitude_bits(scale_by(x_peaks[side], exponent)))) of_x = OVERFLOW;
        const bool is_solved = of_a == SOLVED && is_finite(peak);
        args.residuals.get()[matrix * args.sides + side] =
            is_solved ? scale_by(residuals[side] * factor, exponent) : not_a_number();
        if (!is_solved) b_peaks[side] = not_a_number();
    }
    of_b = worst(of_b);
    of_x = worst(of_x);
    if (threadIdx.x == 0) args.status.get()[matrix] = of_a ? of_a : of_b ? of_b : of_x;
}
