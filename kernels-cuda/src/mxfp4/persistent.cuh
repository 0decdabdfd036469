// How a dense wgmma kernel walks the tiles of C. Its arguments must come first.
//
// Unless K is split, the blocks are persistent: each takes every gridDim.x-th tile, and the pipeline fills for the next
// while one is being stored.
#pragma once

#include "bands.cuh"
#include "pipeline.cuh"

constexpr bool PERSISTENT = K_WARPS * CLUSTER == 1;
constexpr int TILE_ROWS = 8 * M_TILES, TILE_COLUMNS = 16 * N_TILES * N_WARPS;
// The steps of its first weights that a block asks L2 for while the last launch is ending.
constexpr int PREFETCHED_STEPS = 16;

DEVICE void move_to(Pipeline& pipeline, const Arguments& args, u32 tile) {
    const TilePlace place = place_of(tile, args.tiles_down, args.tiles_across);
    pipeline.first_m = i64(place.down) * TILE_ROWS;
    pipeline.first_n = i64(place.across) * TILE_COLUMNS;
}

// Calls work() at each of this block's tiles.
template <typename Work>
DEVICE void each_own_tile(Pipeline& pipeline, const Arguments& args, Work work) {
    const u32 first = blockIdx.x / CLUSTER;
    const u32 end = PERSISTENT ? u32(args.tiles_down) * u32(args.tiles_across) : first + 1;
#pragma unroll 1
    for (u32 tile = first; tile < end; tile += PERSISTENT ? gridDim.x : 1) {
        move_to(pipeline, args, tile);
        work();
    }
}

// The launch before may be writing the weights, so until it has ended they are only asked of L2.
DEVICE void prefetch(Pipeline& pipeline, const Arguments& args) {
    move_to(pipeline, args, blockIdx.x / CLUSTER);
    const int steps = min(pipeline.steps, PREFETCHED_STEPS);
#pragma unroll 1
    for (int tile = 0; tile < WARPGROUP_TILES; ++tile) {
        const i64 from = pipeline.first_step_of(pipeline.first_n, tile);
        tma_prefetch(args.codes.get() + from * sizeof(WarpgroupCodes), steps * sizeof(WarpgroupCodes));
        tma_prefetch(args.scales.get() + from * sizeof(WarpgroupScales), steps * sizeof(WarpgroupScales));
    }
}

// The producer's work, which one thread does.
template <typename FetchA>
DEVICE void produce(Pipeline& pipeline, const Arguments& args, FetchA fetch_a) {
    Stages& stages = pipeline.stages;
    prefetch(pipeline, args);
    grid_dependency_wait();
    each_own_tile(pipeline, args, [&] {
#pragma unroll 1
        for (int step = 0; step < pipeline.steps; step += K_WARPS, pipeline.advance()) {
            const int stage = pipeline.stage;
            const int steps = min(K_WARPS, pipeline.steps - step);
            mbarrier_wait(&stages.empty[stage], pipeline.phase ^ 1);  // the first time round, that does not wait
            pipeline.fetch_weights(args.codes.get(), args.scales.get(), pipeline.first_n, step, stage);
            mbarrier_expect_bytes(&stages.full[stage], steps * STEP_SLICES * SLICE_BYTES);
            fetch_a(stages.a[stage], pipeline.first_step + step, steps, &stages.full[stage]);
        }
    });
}

// The whole of a kernel. fetch_a(to, first_step, steps, mbarrier) starts the copies of the tile's rows of A, and
// multiply() leaves the tile's sums in the pipeline, with its stages released if the block is persistent.
template <typename FetchA, typename Multiply>
DEVICE void run_tiles(Pipeline& pipeline, const Arguments& args, FetchA fetch_a, Multiply multiply) {
    if (pipeline.warp >= WARPS) {
        if constexpr (CONSUMER_REGISTERS > 0) setmaxnreg_decrease<PRODUCER_REGISTERS>();
        if (pipeline.warp == WARPS && pipeline.lane == 0) produce(pipeline, args, fetch_a);
        __syncwarp();
        pipeline.stand_by();
    } else {
        if constexpr (CONSUMER_REGISTERS > 0) setmaxnreg_increase<CONSUMER_REGISTERS>();
        grid_dependency_wait();
        launch_dependents();
        each_own_tile(pipeline, args, [&] {
            multiply();
            pipeline.finish();
        });
    }
}
