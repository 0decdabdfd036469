// C = A B^T for many rows of A, which stage_fragments.cu or stage_nvfp4.cu has already turned into fragments.
//
// In each round the warps along K take one step each. Fragments pass through a pipeline of STAGES rounds
// in shared memory, and weights through registers, one round ahead.

#include "arguments/streamed.cuh"
#if FP4
#include "fragment_fp4.cuh"
#else
#include "fragment_bf16.cuh"
#endif
#include "tile.cuh"

// In native NVFP4 the sums still lack the input scale of each row of A. Those follow the fragments.
DEVICE void apply_input_scales(Tile& tile, const Arguments& args) {
    const Fragment* end = reinterpret_cast<const Fragment*>(args.a.get()) + i64(gridDim.y) * tile.all_steps * M_TILES;
    const float2* own = reinterpret_cast<const float2*>(end) + tile.first_m / 2 + tile.lane % 4;
#pragma unroll
    for (int j = 0; j < M_TILES; ++j) {
        const float2 scales = own[4 * j];
#pragma unroll
        for (int at = 0; at < 4 * N_TILES; ++at)
            tile.sums[at / 4][j][at % 4] *= at % 2 ? scales.y : scales.x;
    }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS) mxfp4_streamed(const __grid_constant__ Arguments args) {
    constexpr int STEP_VECTORS = M_TILES * sizeof(Fragment) / sizeof(uint4);
    Tile tile(args.codes.get(), args.scales.get(), args.c.get(), extents_of(args));
    constexpr int round_vectors = K_WARPS * STEP_VECTORS;
    uint4* stages = reinterpret_cast<uint4*>(shared_memory());
    const uint4* a = args.a.get() + (i64(blockIdx.y) * tile.all_steps + tile.first_step) * STEP_VECTORS;
    auto fetch = [&](int round) {
        const int count = min(K_WARPS, tile.steps - round * K_WARPS) * STEP_VECTORS - int(threadIdx.x);
        uint4* to = stages + round % STAGES * round_vectors + threadIdx.x;
        const uint4* from = a + i64(round) * round_vectors + threadIdx.x;
#pragma unroll
        for (int i = 0; i < round_vectors; i += 32 * WARPS)
            if (i < count) cp_async(to + i, from + i);
        cp_async_commit();
    };

    for (int round = 0; round < min(tile.rounds, int(args.prefetch_rounds)); ++round)
        tile.prefetch(round);
    grid_dependency_wait();
    launch_dependents();
    for (int round = 0; round < STAGES - 1; ++round)
        fetch(round);
    Weights next = {};
    tile.load(next, 0);
    tile.load_columns(columns_of(args));
    for (int round = 0; round * K_WARPS < tile.steps; ++round) {
        const Weights current = next;
        tile.load(next, round + 1);
        tile.prefetch(round + int(args.prefetch_rounds));
        cp_async_wait<STAGES - 2>();
        __syncthreads();  // this round has arrived, and the one before it has been read
        fetch(round + STAGES - 1);
        const uint4* fragments = stages + round % STAGES * round_vectors + tile.k_warp * STEP_VECTORS;
        if (round < tile.rounds) tile.multiply(current, reinterpret_cast<const Fragment*>(fragments), [] {});
    }
    if constexpr (FP4 && Encoding::HAS_TENSOR_SCALES) apply_input_scales(tile, args);
    tile.finish();
}
