// Adds up the partial products of a split-K launch, in order. An entry has 2^lane_bits threads, which lie apart.

#include "arguments/reduce.cuh"

constexpr int THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS) dense_reduce(const Arguments args) {
    const int lanes = 1 << args.lane_bits, together = THREADS / lanes, lane = threadIdx.x / together;
    const i64 entries = args.m * args.n, index = folded_block() * together + threadIdx.x % together;
    const i64 matrix = index / entries, entry = index % entries;
    const real* const partials = args.partials.get() + matrix * args.splits * entries + entry;
    real sum = 0;
#pragma unroll 8
    for (i64 split = lane; matrix < args.batch && split < args.splits; split += lanes)
        sum += partials[split * entries];
    real* const sums = reinterpret_cast<real*>(shared_memory()) + threadIdx.x;
    *sums = sum;
    __syncthreads();
    if (lane > 0 || matrix >= args.batch) return;
    for (int other = 1; other < lanes; ++other)
        sum += sums[other * together];
    real& c = args.c.get()[place_of(args.c_strides, matrix, entry % args.m, entry / args.m)];
    c = (args.adds ? c : 0) + (args.negates ? -sum : sum);
}
