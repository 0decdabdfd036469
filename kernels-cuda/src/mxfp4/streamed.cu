// C = A B^T for many rows of A, which the stage kernel has already turned into fragments.
//
// In each round the warps along K take one step each. Fragments pass through a ring of STAGES rounds
// in shared memory, and weights through registers, one round ahead.

// Rounds of weights that a warp asks L2 for while the stage kernel is still running.
constexpr int EARLY_ROUNDS = 8;

extern "C" __global__ void __launch_bounds__(256) mxfp4_streamed(const __grid_constant__ MatmulArguments args) {
    constexpr int STEP_VECTORS = M_TILES * sizeof(Fragment) / sizeof(uint4);
    Tile tile(args);
    const int round_vectors = tile.k_warps * STEP_VECTORS;
    uint4* ring = reinterpret_cast<uint4*>(shared_memory());
    const uint4* a = args.a.get() + (i64(blockIdx.y) * tile.all_steps + tile.first_step) * STEP_VECTORS;
    auto fetch = [&](int round) {
        const int count = min(tile.k_warps, tile.steps - round * tile.k_warps) * STEP_VECTORS;
        for (int i = threadIdx.x; i < count; i += blockDim.x)
            copy_async(ring + round % STAGES * round_vectors + i, a + i64(round) * round_vectors + i);
        commit_copies();
    };

    for (int round = 0; round < EARLY_ROUNDS; ++round) tile.prefetch(round * tile.k_warps + tile.k_warp);
    await_earlier_launches();
    admit_next_launch();
    for (int round = 0; round < STAGES - 1; ++round) fetch(round);
    Weights next = tile.load(tile.k_warp);
    for (int round = 0; round * tile.k_warps < tile.steps; ++round) {
        const int step = round * tile.k_warps + tile.k_warp;
        const Weights current = next;
        next = tile.load(step + tile.k_warps);
        tile.prefetch(step + EARLY_ROUNDS * tile.k_warps);
        wait_copies<STAGES - 2>();
        __syncthreads();  // this round has arrived, and the one before it has been read
        fetch(round + STAGES - 1);
        const uint4* fragments = ring + round % STAGES * round_vectors + tile.k_warp * STEP_VECTORS;
        if (step < tile.steps) tile.multiply(current, reinterpret_cast<const Fragment*>(fragments));
    }
    tile.finish();
}
