// The grouped multiplication on mma.sync: a block has one group of rows of A, and a tile of its expert's weights.
//
// In each round the warps along K take one step each, as in mxfp4/streamed.cu. Rows are gathered through registers into
// two buffers of fragments, a round ahead.

#include "arguments/streamed.cuh"
#include "members.cuh"

constexpr int ROWS = 8 * M_TILES;
constexpr int HALF_WARPS = 2 * WARPS;
constexpr int LOADS = K_WARPS * ROWS / HALF_WARPS;
// The rounds of weights that a warp asks L2 for ahead.
constexpr int PREFETCH_ROUNDS = 4;

static_assert(K_WARPS * ROWS % HALF_WARPS == 0, "each half warp fills whole steps of rows");

// With more tiles of rows, two blocks to a multiprocessor would leave too few registers.
#define MOST_PAIRED_TILES (__CUDA_ARCH__ >= 1000 && IS_F16 ? 1 : 2)

extern "C" __global__ void __launch_bounds__(32 * WARPS, M_TILES <= MOST_PAIRED_TILES ? 2 : 1)
    experts_streamed(const __grid_constant__ Arguments args) {
    const Members members(args);
    // Every block must wait, or the launch after this one could overtake the one before.
    if (members.count == 0) return grid_dependency_wait();
    Tile tile = members.tile(args);
    for (int round = 0; round < PREFETCH_ROUNDS; ++round)
        tile.prefetch(round);

    const uint4* sources[LOADS];
    auto piece = [](int i) -> u32 { return i * HALF_WARPS + threadIdx.x / 16; };
#pragma unroll
    for (int i = 0; i < LOADS; ++i)
        sources[i] = reinterpret_cast<const uint4*>(args.a.get()) +
                     members[min(piece(i) % ROWS, members.count - 1)] / u32(args.fan_out) * 4 * args.k_blocks +
                     own_vector();
    uint4 x[LOADS];
    auto load = [&](int round) {
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            const int step = round * K_WARPS + piece(i) / ROWS;
            x[i] = piece(i) % ROWS < members.count && step * STEP_BLOCKS + own_block() < tile.k_blocks
                       ? sources[i][16 * step]
                       : uint4{};
        }
    };

    grid_dependency_wait();
    launch_dependents();
    Weights next = {};
    tile.load(next, 0);
    load(0);
    for (int round = 0; round * K_WARPS < tile.steps; ++round) {
        Fragment* fragments = reinterpret_cast<Fragment*>(shared_memory()) + round % 2 * K_WARPS * M_TILES;
        prepare<QUANTIZED>(x, args.scale_carry);
#pragma unroll
        for (int i = 0; i < LOADS; ++i)
            put(fragments, piece(i) / 8 * 128 + own_place(piece(i)), x[i]);
        const Weights current = next;
        __syncthreads();  // this round is there, and the one before it has been read
        load(round + 1);
        tile.load(next, round + 1);
        tile.prefetch(round + PREFETCH_ROUNDS);
        if (round < tile.rounds) tile.multiply(current, fragments + tile.k_warp * M_TILES, [] {});
    }
    finish_group(tile, members, {args, members.expert});
}
