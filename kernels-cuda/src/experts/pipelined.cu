// The grouped multiplication on wgmma, from an image of its groups. The blocks stay, and take the tiles of all groups
// in turn, so that the ring fills for one while the last is being stored. Products are only as wide as a group needs.

static_assert(N_TILES == 1 && K_WARPS == 1, "");

constexpr int TILE_ROWS = 16 * WARPS;

// Calls visit(Constant<TILES>, group, first_n) on this block's tiles, the widest first. Each width has a loop of its
// own: with a choice among them inside one loop, ptxas lets no products overlap.
template <int TILES = M_TILES, typename Visit>
DEVICE void each_tile(const GroupedArguments& args, Visit visit) {
    constexpr int NARROWER = TILES > 16 ? TILES - 2 : TILES > 8 ? TILES - 4 : TILES > 2 ? TILES / 2 : 0;
    const u32 across = (args.n + TILE_ROWS - 1) / TILE_ROWS;
#pragma unroll 1
    for (u32 index = blockIdx.x / across, place = blockIdx.x % across; index < args.group_count;) {
        const Group group = args.groups.get()[index];
        if (group.count == 0) break;  // the empty groups are the last
        if (group.count > 8 * NARROWER && group.count <= 8 * TILES) visit(Constant<TILES>{}, group, i64(place) * TILE_ROWS);
        index += (place + gridDim.x) / across, place = (place + gridDim.x) % across;
    }
    if constexpr (NARROWER > 0) each_tile<NARROWER>(args, visit);
}

// The work of one thread.
DEVICE void feed(Pipeline& pipeline, const GroupedArguments& args, const Group& group, i64 first_n) {
    Ring& ring = pipeline.ring;
    const u32 plane_bytes = 128 * group.count;
    const char* image = args.a.get() + i64(group.first) * pipeline.steps * 256;
    const auto* codes = reinterpret_cast<const SlabCodes*>(args.codes.get() + group.expert * args.codes_stride);
    const auto* scales = reinterpret_cast<const SlabScales*>(args.scales.get() + group.expert * args.scales_stride);
#pragma unroll 1
    for (int step = 0; step < pipeline.steps; ++step, pipeline.advance()) {
        const int slot = pipeline.slot;
        wait_inbox(&ring.emptied[slot], pipeline.lap ^ 1);  // on the first lap, that does not wait
        pipeline.fetch_weights(codes, scales, first_n, step, slot);
        expect_bytes(&ring.filled[slot], 2 * plane_bytes);
        for (int plane = 0; plane < 2; ++plane, image += plane_bytes) copy_bulk(ring.images[slot] + plane * PLANE_BYTES, image, plane_bytes, &ring.filled[slot]);
    }
}

template <int TILES>
DEVICE void multiply(Pipeline& pipeline, const GroupedArguments& args, const Group& group, i64 first_n) {
    const Epilogue epilogue{args, group.expert};
    const i64 column = first_n + 16 * pipeline.warp + pipeline.lane / 4 * 2;
    const float2 bias = epilogue.bias_at(column);
    u32 rows[(TILES + 3) / 4];
#pragma unroll
    for (u32 i = 0; 4 * i < TILES; ++i) rows[i] = args.rows_of(group)[min(32 * i + pipeline.lane, group.count - 1)];
    float sums[1][TILES][4] = {};
    pipeline.multiply_bf16(sums);
    pipeline.release();
    const u32 stored = column < args.n ? group.count : 0;
#pragma unroll
    for (int at = 0; at < 2 * TILES; ++at) {
        const u32 j = at / 2, e = at % 2, place = 8 * j + pipeline.lane % 4 * 2 + e;
        epilogue.store(place < stored, __shfl_sync(ALL_LANES, rows[j / 4], place % 32), column, sums[0][j][e] + bias.x, sums[0][j][2 + e] + bias.y);
    }
}

extern "C" __global__ void __launch_bounds__(32 * (WARPS + FEEDING_WARPS), RESIDENT_BLOCKS)
experts_pipelined(const __grid_constant__ GroupedArguments args) {
    const Extents size = {0, args.n, args.blocks, (args.blocks + STEP_BLOCKS - 1) / STEP_BLOCKS};
    Pipeline pipeline({}, size);
    await_earlier_launches();
    admit_next_launch();
    if (pipeline.warp >= WARPS) {
        if constexpr (CLAIMED > 0) shed_registers<32>();
        if (pipeline.warp == WARPS && pipeline.lane == 0) each_tile(args, [&](auto, const Group& group, i64 first_n) { feed(pipeline, args, group, first_n); });
    } else {
        if constexpr (CLAIMED > 0) claim_registers<CLAIMED>();
        each_tile(args, [&](auto tiles, const Group& group, i64 first_n) { multiply<tiles.value>(pipeline, args, group, first_n); });
    }
}
