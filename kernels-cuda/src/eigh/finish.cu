// Undoes the scaling of the eigenvalues. If the matrix's peak is not finite, they and their vectors become NaN.

#include "arguments/finish.cuh"

constexpr int THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS) eigh_finish(const Arguments args) {
    const i64 index = folded_block() * THREADS + threadIdx.x, matrix = index / args.n, j = index % args.n;
    if (matrix >= args.batch) return;
    const u32 peak = magnitude_bits(args.peak.get()[matrix]);
    const real found = args.found.get()[matrix * args.found_stride + j];
    args.values.get()[index] = is_finite(peak) ? scale_by(found, -unit_exponent(peak)) : not_a_number();
    if (is_finite(peak) || !args.has_vectors) return;
    for (i64 i = 0; i < args.n; ++i)
        args.vectors.get()[(matrix * args.n + i) * args.n + j] = not_a_number();
}
