// C = A B^T on wgmma, from an image of A and prepacked weights.

struct PipelinedArguments {
    Region<const char> image;
    Region<const SlabCodes> codes;
    Region<const SlabScales> scales;
    Region<u16> c;
    Extents size;
};

// The work of one thread.
DEVICE void feed(Pipeline& pipeline, const PipelinedArguments& args) {
    Ring& ring = pipeline.ring;
    auto fetch_weights = [&](int step, int to) {
        pipeline.fetch_weights(args.codes.get(), args.scales.get(), pipeline.block_n, step, to);
    };
    // This launch starts only once all before the image's have ended, so the weights are there.
#pragma unroll 1
    for (int to = 0; to < STAGES && to * K_WARPS < pipeline.steps; ++to)
        fetch_weights(to * K_WARPS, to);
    grid_dependency_wait();
    constexpr int step_bytes = 2 * PLANE_BYTES;
    const char* image = args.image.get() + (i64(blockIdx.y) * pipeline.all_steps + pipeline.first_step) * step_bytes;
#pragma unroll 1
    for (int step = 0; step < pipeline.steps; step += K_WARPS, pipeline.advance()) {
        const bool refill = step >= STAGES * K_WARPS;
        const int slot = pipeline.slot, bytes = min(K_WARPS, pipeline.steps - step) * step_bytes;
        if (refill) mbarrier_wait(&ring.emptied[slot], pipeline.lap ^ 1);
        mbarrier_expect_bytes(&ring.filled[slot], bytes);
        tma_copy(ring.images[slot], image + i64(step) * step_bytes, bytes, &ring.filled[slot]);
        if (refill) fetch_weights(step, slot);
    }
}

extern "C" __global__ void __launch_bounds__(32 * (WARPS + FEEDING_WARPS), RESIDENT_BLOCKS)
    mxfp4_pipelined(const __grid_constant__ PipelinedArguments args) {
    Pipeline pipeline(args.c, args.size);
    if (pipeline.warp >= WARPS) {
        if constexpr (CLAIMED > 0) setmaxnreg_decrease<32>();
        if (pipeline.warp == WARPS && pipeline.lane == 0) feed(pipeline, args);
        __syncwarp();
        pipeline.stand_by();
    } else {
        if constexpr (CLAIMED > 0) setmaxnreg_increase<CLAIMED>();
        grid_dependency_wait();
        launch_dependents();
        pipeline.multiply_bf16();
        pipeline.finish();
    }
}
