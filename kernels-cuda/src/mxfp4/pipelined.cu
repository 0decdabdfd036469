// C = A B^T on wgmma, from staged A and prepacked weights.

#include "arguments/pipelined.cuh"
#include "staged_feed.cuh"

// Staged A is in the order in which a lane's own block widens: part p has pair p of each word.
struct StagedOrder {
    const OwnWeights own;
    Weights w;

    DEVICE explicit StagedOrder(const Pipeline& pipeline) : own(pipeline, pipeline.lane) {}

    DEVICE void load() {
#pragma unroll
        for (int i = 0; i < N_TILES; ++i) {
            w.codes[i][0] = *own.codes(i, 0);
            w.codes[i][1] = *own.codes(i, 1);
            w.scales[i] = *own.scales(i);
        }
    }

    template <bool USUAL>
    DEVICE u32 operand(int i, int row, int v, int part) const {
        return widen<USUAL>(w, i, row, v, part);
    }
};

extern "C" __global__ void __launch_bounds__(32 * (WARPS + PRODUCER_WARPS), RESIDENT_BLOCKS)
    mxfp4_pipelined(const __grid_constant__ Arguments args) {
    Pipeline pipeline(args.c.get(), extents_of(args));
    run_tiles<StagedFeed>(pipeline, args, [&](u32) {
        pipeline.load_columns(columns_of(args));
        pipeline.multiply<StagedOrder>();
        if (PERSISTENT) pipeline.release();
    });
}
