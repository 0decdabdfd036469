// C = A B^T on wgmma, from staged A and prepacked weights.

#include "arguments/pipelined.cuh"
#include "pipeline.cuh"

// Staged A is in the order in which a lane's own block widens: part p has pair p of each word.
struct StagedOrder {
    Weights w;

    DEVICE explicit StagedOrder(const Pipeline& pipeline) {
#pragma unroll
        for (int i = 0; i < N_TILES; ++i) {
            w.codes[i][0] = pipeline.own_codes(i)[pipeline.lane];
            w.codes[i][1] = pipeline.own_codes(i)[32 + pipeline.lane];
            w.scales[i] = pipeline.own_scales(i)[pipeline.lane];
        }
    }

    template <bool USUAL>
    DEVICE u32 operand(int i, int row, int v, int part) const {
        return widen<USUAL>(w, i, row, v, part);
    }
};

// The producer's work, which one thread does.
DEVICE void produce(Pipeline& pipeline, const Arguments& args) {
    Stages& stages = pipeline.stages;
    WeightFeed weights(pipeline, args.codes.get(), args.scales.get(), pipeline.first_n);
    // This launch starts only once all before the one that stages A have ended, so the weights are there.
#pragma unroll 1
    for (int to = 0; to < STAGES && to * K_WARPS < pipeline.steps; ++to)
        weights.fetch(stages, to, pipeline.steps_of_round(to * K_WARPS));
    grid_dependency_wait();
    constexpr int step_bytes = STEP_SLICES * SLICE_BYTES;
    const char* staged = args.staged.get() + (i64(blockIdx.y) * pipeline.all_steps + pipeline.first_step) * step_bytes;
#pragma unroll 1
    for (int step = 0; step < pipeline.steps; step += K_WARPS, pipeline.advance()) {
        const bool refill = step >= STAGES * K_WARPS;
        const int stage = pipeline.stage, steps = pipeline.steps_of_round(step), bytes = steps * step_bytes;
        if (refill) mbarrier_wait(&stages.empty[stage], pipeline.phase ^ 1);
        mbarrier_expect_bytes(&stages.full[stage], bytes);
        tma_copy(stages.a[stage], staged, bytes, &stages.full[stage]);
        staged += K_WARPS * step_bytes;
        if (refill) weights.fetch(stages, stage, steps);
    }
}

extern "C" __global__ void __launch_bounds__(32 * (WARPS + PRODUCER_WARPS), RESIDENT_BLOCKS)
    mxfp4_pipelined(const __grid_constant__ Arguments args) {
    Pipeline pipeline(args.c.get(), extents_of(args));
    if (pipeline.warp >= WARPS) {
        if constexpr (CONSUMER_REGISTERS > 0) setmaxnreg_decrease<PRODUCER_REGISTERS>();
        if (pipeline.warp == WARPS && is_elected()) produce(pipeline, args);
        __syncwarp();
        pipeline.stand_by();
    } else {
        if constexpr (CONSUMER_REGISTERS > 0) setmaxnreg_increase<CONSUMER_REGISTERS>();
        grid_dependency_wait();
        launch_dependents();
        pipeline.start_from(pipeline.load_columns(columns_of(args)));
        pipeline.multiply<StagedOrder>();
        pipeline.finish();
    }
}
