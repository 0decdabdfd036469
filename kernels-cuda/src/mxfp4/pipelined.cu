// C = A B^T on wgmma, from an image of A and prepacked weights. If ROUTED, int8 may serve.

struct PipelinedArguments {
    Region<const char> image;
    Region<const SlabCodes> codes;
    Region<const SlabScales> scales;
    Region<u16> c;
    Region<Route> route;
    Extents size;

    DEVICE bool in_integers() const { return ROUTED && !route.get()->needs_bf16; }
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
    const int step_bytes = args.in_integers() ? PLANE_BYTES : 2 * PLANE_BYTES;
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

DEVICE void multiply_integers(Pipeline& pipeline, const float* units) {
    u32 bases[N_TILES][2];
#pragma unroll
    for (int at = 0; at < 2 * N_TILES; ++at)
        bases[at / 2][at % 2] = base_scale(units[pipeline.weight_row(at / 2) + at % 2]);
    int totals[N_TILES][M_TILES][4] = {};
    pipeline.each_step(totals, [&](const Weights& w) { pipeline.add_step<1>(totals, IntegerWidener(w, bases)); });
    // The planner pads the units of A to a whole group of rows.
    const float2* row_units =
        reinterpret_cast<const float2*>(units + (pipeline.size.n + 15) / 16 * 16 + pipeline.first_m) +
        pipeline.lane % 4;
#pragma unroll
    for (int at = 0; at < 4 * N_TILES * M_TILES; ++at) {
        const int j = at / 4 / N_TILES, i = at / 4 % N_TILES, e = at % 4;
        pipeline.sums[i][j][e] = float(totals[i][j][e]) * (e % 2 ? row_units[4 * j].y : row_units[4 * j].x) *
                                 power_of_two(int(bases[i][e / 2]) - 128);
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
        if (ROUTED && __any_sync(ALL_LANES, args.in_integers()))
            multiply_integers(pipeline, args.route.get()->units());
        else
            pipeline.multiply_bf16();
        pipeline.finish();
    }
}
