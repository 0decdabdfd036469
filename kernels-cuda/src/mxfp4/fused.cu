// C = A B^T in one launch, for few rows of A.
//
// Each block quantises its rows of A, over its whole share of K, into shared memory while the first
// weights are on their way. Its warps then stream weights through registers with no further barrier.

// Steps of weights that a warp has in flight.
constexpr int DEPTH = N_TILES == 1 ? 4 : 2;
// Steps that a warp asks L2 for while the launch before this one is still running.
constexpr int EARLY_STEPS = 8;

// Four tiles of weights need more than the 128 registers that 512 threads would leave each.
constexpr int MOST_THREADS = N_TILES < 4 ? 512 : 256;

extern "C" __global__ void __launch_bounds__(MOST_THREADS) mxfp4_fused(const __grid_constant__ MatmulArguments args) {
    Tile tile(args);
    Fragment* fragments = reinterpret_cast<Fragment*>(shared_memory());  // [step][M_TILES]
    for (int i = 0; i < EARLY_STEPS; ++i) tile.prefetch(tile.k_warp + i * tile.k_warps);
    await_earlier_launches();
    admit_next_launch();
    Weights ahead[DEPTH];
#pragma unroll
    for (int i = 0; i < DEPTH; ++i) ahead[i] = tile.load(tile.k_warp + i * tile.k_warps);

    // Rows beyond M stay unset: they reach only outputs that are dropped.
    const u32 rows = min(args.m - tile.first_m, i64(8 * M_TILES));
    for (int index = threadIdx.x; index < tile.steps * int(rows) * STEP_BLOCKS; index += blockDim.x) {
        const int row = u32(index) / STEP_BLOCKS % rows, step = u32(index) / STEP_BLOCKS / rows;
        const int g = (tile.first_step + step) * STEP_BLOCKS + index % STEP_BLOCKS;
        const uint4* from = g < tile.blocks ? args.a.get() + 4 * ((tile.first_m + row) * tile.blocks + g) : nullptr;
        fill_fragment(fragments[step * M_TILES + row / 8], row % 8 * 4 + index % STEP_BLOCKS, from, args.bias);
    }
    __syncthreads();

    for (int first = tile.k_warp; first < tile.steps; first += DEPTH * tile.k_warps) {
#pragma unroll
        for (int i = 0; i < DEPTH; ++i) {
            const int step = first + i * tile.k_warps;
            if (step >= tile.steps) break;
            tile.multiply(ahead[i], &fragments[step * M_TILES]);
            ahead[i] = tile.load(step + DEPTH * tile.k_warps);
        }
    }
    tile.finish();
}
