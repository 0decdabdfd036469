// Adds up the chunks' shares of each strip, in order, into the first. A block takes 32 of a share's values.

#include "arguments/gather.cuh"

constexpr int LANES = THREADS / 32;

extern "C" __global__ void __launch_bounds__(THREADS) qr_gather(const Arguments args) {
    const i64 strip = folded_block() / (args.values / 32);
    if (strip >= args.strips) return;
    real* first = args.shares.get() + strip * args.chunks * args.values + folded_block() % (args.values / 32) * 32 +
                  threadIdx.x % 32;
    real *lanes = reinterpret_cast<real*>(shared_memory()), sum = 0;
#pragma unroll 8
    for (i64 chunk = threadIdx.x / 32; chunk < args.chunks; chunk += LANES)
        sum += first[chunk * args.values];
    lanes[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x >= 32) return;
    for (int lane = 1; lane < LANES; ++lane)
        sum += lanes[32 * lane + threadIdx.x];
    *first = sum;
}
