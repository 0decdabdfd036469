// Turns the diagonal blocks of V^T V into those of T, in place, 64 reflectors to a block.

#include "arguments/t_diagonal.cuh"
#include "t_doubling.cuh"

constexpr int THREADS = 256, SIDE = 64;

extern "C" __global__ void __launch_bounds__(THREADS) qr_t_diagonal(const Arguments args) {
    const i64 blocks = (args.reflectors + SIDE - 1) / SIDE, matrix = folded_block() / blocks;
    if (matrix >= args.batch) return;
    const int first = folded_block() % blocks * SIDE, count = min(int(args.reflectors) - first, SIDE),
              i = threadIdx.x % SIDE;
    auto& own = *reinterpret_cast<Doubling<SIDE>*>(shared_memory());
    real* const t = args.t.get() + place_of(args.t_strides, matrix, first + i, first);
    const real* const tau = args.tau.get() + matrix * args.tau_stride + first;
#pragma unroll 8
    for (int j = threadIdx.x / SIDE; j < count; j += THREADS / SIDE)
        own.entries[j][i] = i < j ? t[j * args.t_strides.column] : tau[j];
    own.make<THREADS>(count);
    for (int j = threadIdx.x / SIDE; j < count; j += THREADS / SIDE)
        if (i <= j) t[j * args.t_strides.column] = own.entries[j][i];
}
