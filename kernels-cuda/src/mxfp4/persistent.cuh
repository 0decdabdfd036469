// How a dense wgmma kernel walks the tiles of C. Its arguments must come first.
//
// Unless K is split, the blocks are persistent: each takes every gridDim.x-th tile, and the pipeline fills for the next
// while one is being stored. If it STREAMS, the tiles of the last wave or two are laid end to end along K instead, and
// each block takes an equal share of their steps.
#pragma once

#include "bands.cuh"
#include "stream_k.cuh"
#include "weight_feed.cuh"

constexpr bool PERSISTENT = K_WARPS * CLUSTER == 1;
constexpr int TILE_ROWS = 8 * M_TILES, TILE_COLUMNS = 16 * N_TILES * N_WARPS;
// The steps of its first weights that a block asks L2 for while the last launch is ending. More would hold up A.
constexpr int PREFETCHED_STEPS = 4;

// The K-slices of a fill.
constexpr int FILL_SLICES = STEP_SLICES / FILLS;

// A share is shorter than two tiles.
constexpr int MOST_MET_TILES = 3;

// Sets the pipeline's tile and its part of K for a job, and returns whether that has any steps. A persistent block
// takes every gridDim.x-th job: its whole tiles, and then those that its share meets. The last of those goes
// first, since its owner may be waiting for it, and since the blocks then read the same steps of A at the same time.
DEVICE bool move_to(Pipeline& pipeline, const Arguments& args, u32 job) {
    const u32 whole_tiles = args.walk.whole_tiles, all_steps = pipeline.all_steps;
    u32 tile = job;
    if (STREAMS && job >= whole_tiles) {
        const u32 start = blockIdx.x * u32(args.walk.share);
        const u32 end = min(start + u32(args.walk.share), u32(args.walk.shared_steps));
        int done = 0;
#pragma unroll
        for (int met = 1; met < MOST_MET_TILES; ++met)
            done += job >= whole_tiles + met * gridDim.x;
        const int shared_tile = (end - 1) / all_steps - done;
        tile = whole_tiles + shared_tile;
        pipeline.first_step = max(int(start - shared_tile * all_steps), 0);
        pipeline.steps = min(int(end - shared_tile * all_steps), int(all_steps)) - pipeline.first_step;
        if (shared_tile < 0 || pipeline.steps <= 0) return false;
    } else if (STREAMS) {
        pipeline.first_step = 0;
        pipeline.steps = all_steps;
    }
    const TilePlace place = place_of(tile, args.walk.tiles_down, args.walk.tiles_across);
    pipeline.first_m = i64(place.down) * TILE_ROWS;
    pipeline.first_n = i64(place.across) * TILE_COLUMNS;
    return true;
}

// Calls work(job) at each of this block's jobs.
template <typename Work>
DEVICE void each_own_job(Pipeline& pipeline, const Arguments& args, Work work) {
    const u32 first = blockIdx.x / CLUSTER;
    const u32 end = PERSISTENT ? u32(args.walk.whole_tiles) + STREAMS * MOST_MET_TILES * gridDim.x : first + 1;
#pragma unroll 1
    for (u32 job = first; job < end; job += PERSISTENT ? gridDim.x : 1)
        if (move_to(pipeline, args, job)) work(job);
}

// Stores the tile in hand, or leaves the block's part of it to its owner.
DEVICE void finish_tile(Pipeline& pipeline, const Arguments& args) {
    pipeline.apply_columns();
    if constexpr (STREAMS) {
        if (pipeline.first_step + pipeline.steps < pipeline.all_steps) return pass_on(pipeline, args);
        // An owner's part starts where its share does.
        const u32 share = args.walk.share;
        take_over(pipeline, args, blockIdx.x - (pipeline.first_step + share - 1) / share);
    }
    pipeline.reduce_and_store();
}

// A producer's work, which one thread does.
template <typename FeedOfA>
DEVICE void produce(Pipeline& pipeline, const Arguments& args) {
    Stages& stages = pipeline.stages;
    // The tiles of one band read the same weights at the same time. If no other follows, L2 is better spent on A and C.
    const u64 policy = cache_policy(u32(args.walk.tiles_down) <= BAND_TILES);
    each_own_job(pipeline, args, [&](u32) {
        const bool is_first = pipeline.last_stage < 0;  // it has filled nothing yet
        WeightFeed weights(pipeline, args.codes.get(), args.scales.get(), pipeline.first_n);
        FeedOfA a(pipeline, args);
        // The first job's addresses are ready when the launch before ends. That may be writing the weights, so until
        // then they are only asked of L2.
        if (is_first) {
            if (pipeline.ring == 0) weights.prefetch(min(pipeline.steps, PREFETCHED_STEPS));
            grid_dependency_wait();
        }
#pragma unroll 1
        for (int step = pipeline.ring; step < pipeline.steps; step += K_WARPS, pipeline.advance()) {
#pragma unroll
            for (int fill = 0; fill < FILLS; ++fill) {
                const int at = fill * ALL_STAGES + pipeline.stage;
                mbarrier_wait(&stages.empty[at], pipeline.phase ^ 1);  // the first time round, that does not wait
                if (fill == 0) weights.fetch(stages, at, policy);
                mbarrier_expect_bytes(&stages.full[at], FILL_SLICES * a.slice_bytes());
                a.fetch(stages.a[pipeline.stage] + fill * SLICE_BYTES, &stages.full[at]);
            }
        }
    });
}

// The whole of a kernel. A `FeedOfA` is made for each job, and starts the copies of its ring's steps of A fill by fill.
// multiply(job) leaves the job's sums in the pipeline, with its stages released if the block is persistent.
template <typename FeedOfA, typename Multiply>
DEVICE void run_tiles(Pipeline& pipeline, const Arguments& args, Multiply multiply) {
    if (pipeline.warp >= WARPS) {
        if constexpr (CONSUMER_REGISTERS > 0) setmaxnreg_decrease<PRODUCER_REGISTERS>();
        if (pipeline.warp < WARPS + K_WARPS && is_elected()) produce<FeedOfA>(pipeline, args);
        __syncwarp();
        pipeline.stand_by();
    } else {
        if constexpr (CONSUMER_REGISTERS > 0) setmaxnreg_increase<CONSUMER_REGISTERS>();
        grid_dependency_wait();
        launch_dependents();
        each_own_job(pipeline, args, [&](u32 job) {
            pipeline.clear();
            multiply(job);
            finish_tile(pipeline, args);
        });
    }
}
