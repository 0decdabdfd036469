// C = A B^T on Hopper's FP8 tensor cores, from A staged in E4M3 and prepacked weights.

#include "arguments/fp8.cuh"
#include "fp8_totals.cuh"
#include "staged_feed.cuh"

extern "C" __global__ void __launch_bounds__(32 * (WARPS + PRODUCER_WARPS), RESIDENT_BLOCKS)
    mxfp4_fp8(const __grid_constant__ Arguments args) {
    Pipeline pipeline(nullptr, extents_of(args));
    run_tiles<StagedFeed>(pipeline, args, [&](int job) {
        Totals<M_TILES> totals{pipeline, pipeline.sums[0]};
        if (BIASED) prefetch_l2(args.bias.get() + pipeline.weight_row(0));
        totals.multiply();
        // Found again, the job's place and C's take no registers in the loop.
        pin(job);
        move_to(pipeline, args, job);
        pipeline.c = args.c.get();
        pipeline.load_columns({args.bias.get()});
        totals.finish(args.row_scales.get() + pipeline.first_m);
    });
}
