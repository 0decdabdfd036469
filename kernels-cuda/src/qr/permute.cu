// Column j of the target is column permutation[j] of the source, or the other way round if it `scatters`.

#include "arguments/permute.cuh"

constexpr int THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS) qr_permute(const Arguments args) {
    const i64 index = folded_block() * THREADS + threadIdx.x, i = index % args.rows;
    const i64 j = index / args.rows % args.n, matrix = index / args.rows / args.n;
    if (matrix >= args.batch) return;
    const i64 other = args.permutation.get()[matrix * args.n + j];
    args.to.get()[place_of(args.to_strides, matrix, i, args.scatters ? other : j)] =
        args.source.get()[place_of(args.source_strides, matrix, i, args.scatters ? j : other)];
}
