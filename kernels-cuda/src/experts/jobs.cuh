// How a grouped wgmma kernel walks its tiles. Its arguments must come first.
//
// A tile is one group by 64 N_TILES rows of the weights for each warpgroup. The blocks are persistent: each takes the
// next tile when it has fetched the last, so that the pipeline fills for one while another is being stored.
#pragma once

#include "slices.cuh"
#include "../mxfp4/weight_feed.cuh"

constexpr int TILE_ROWS = 16 * N_TILES * WARPS;

static_assert(K_WARPS == 1, "one producer takes the jobs");

// A tile. After the last comes one whose group is empty.
struct Job {
    Group group;
    u32 across;
};

// Each job is beside the stage of its first step.
DEVICE Job* jobs() { return reinterpret_cast<Job*>(shared_memory() + sizeof(Stages)); }

// The producer's work, which one thread does.
DEVICE void produce(Pipeline& pipeline, const Arguments& args) {
    Stages& stages = pipeline.stages;
    Group* groups = args.groups.get();
    const u32 tiles = (args.n + TILE_ROWS - 1) / TILE_ROWS;
    const u32 slices = (args.k_blocks * STEP_SLICES + STEP_BLOCKS - 1) / STEP_BLOCKS;
    // An expert's groups follow each other, and then nothing reads its weights again. L2 is better spent on A and C.
    const u64 policy = cache_policy(true);
#pragma unroll 1
    for (u32 index = blockIdx.x;; index = gridDim.x + atomicAdd(&groups[args.earlier_products].tiles_taken, 1u)) {
        Job job = {{}, index % tiles};
        if (const Group* from = groups + index / tiles; index / tiles < args.group_count)
            job.group = {from->expert, from->first, from->count, 0};
        mbarrier_wait(&stages.empty[pipeline.stage], pipeline.phase ^ 1);  // the first time round, that does not wait
        jobs()[pipeline.stage] = job;
        // The empty groups are the last.
        if (job.group.count == 0) {
            mbarrier_arrive(&stages.full[pipeline.stage]);
            mbarrier_arrive(&stages.full[pipeline.stage]);
            return;
        }
        const u32 slice_bytes = 128 * job.group.count;
        const char* staged = args.a.get() + 16 * slice_start(job.group, 0, slices);
        WeightFeed weights(pipeline, args.codes.get() + job.group.expert * args.codes_stride,
                           args.scales.get() + job.group.expert * args.scales_stride, i64(job.across) * TILE_ROWS);
#pragma unroll 1
        for (int step = 0; step < pipeline.steps; ++step, pipeline.advance()) {
            const int stage = pipeline.stage, count = min(u32(STEP_SLICES), slices - STEP_SLICES * step);
            mbarrier_wait(&stages.empty[stage], pipeline.phase ^ 1);
            weights.fetch(stages, stage, policy);
            mbarrier_expect_bytes(&stages.full[stage], count * slice_bytes);
#pragma unroll 1
            for (int slice = 0; slice < count; ++slice, staged += slice_bytes)
                tma_copy(stages.a[stage] + slice * SLICE_BYTES, staged, slice_bytes, &stages.full[stage]);
        }
    }
}

template <typename Multiply>
DEVICE void consume(Pipeline& pipeline, const Arguments& args, Multiply multiply) {
    // This bound is never reached. Without one, ptxas takes the loop for a spin in which lanes may part.
#pragma unroll 1
    for (u32 turn = 0; turn < ~0u; ++turn) {
        mbarrier_wait(&pipeline.stages.full[pipeline.stage], pipeline.phase);
        const Job job = jobs()[pipeline.stage];
        if (__any_sync(ALL_LANES, job.group.count == 0)) return;
        if (WARPS == 4 ||
            __any_sync(ALL_LANES, i64(job.across) * TILE_ROWS + pipeline.warp / 4 * 64 * N_TILES < args.n)) {
            multiply(pipeline, job);
            continue;
        }
        // This warpgroup's rows are beyond the edge.
#pragma unroll 1
        for (int step = 0; step < pipeline.steps; ++step) {
            mbarrier_wait(&pipeline.stages.full[pipeline.stage], pipeline.phase);
            pipeline.advance();
            pipeline.release();
        }
    }
}

// The whole of a kernel. multiply(pipeline, job) starts once the job's first step is there, and releases its stages.
template <typename Multiply>
DEVICE void run_jobs(const Arguments& args, Multiply multiply) {
    const Extents size = {0, args.n, args.k_blocks, steps_of(args.k_blocks)};
    Pipeline pipeline(nullptr, size);
    grid_dependency_wait();
    launch_dependents();
    if (pipeline.warp >= WARPS) {
        if constexpr (CONSUMER_REGISTERS > 0) setmaxnreg_decrease<PRODUCER_REGISTERS>();
        if (pipeline.warp == WARPS && is_elected()) produce(pipeline, args);
    } else {
        if constexpr (CONSUMER_REGISTERS > 0) setmaxnreg_increase<CONSUMER_REGISTERS>();
        consume(pipeline, args, multiply);
    }
}
