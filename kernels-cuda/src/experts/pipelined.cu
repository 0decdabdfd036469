// The grouped multiplication on wgmma, from the image of its groups. The blocks stay, and take the tiles of all groups
// in turn, so that the ring fills for one while the last is being stored. Products are only as wide as a group needs.

// Calls work(Constant<tiles>) for the fewest tiles of 8 rows, among a few, that hold `count`.
template <typename Work>
DEVICE void with_tiles_for(u32 count, Work work) {
    if (count <= 16) work(Constant<2>{});
    else if (count <= 32) work(Constant<4>{});
    else if (count <= 64 || M_TILES == 8) work(Constant<8>{});
    else if constexpr (M_TILES >= 24) count <= 128 ? work(Constant<16>{}) : count <= 160 ? work(Constant<20>{}) : work(Constant<M_TILES>{});
}

// Calls visit(group, first_n) on this block's tiles. The empty groups are the last.
template <typename Visit>
DEVICE void each_tile(const GroupedArguments& args, Visit visit) {
    const u32 across = (args.n + 16 * WARPS - 1) / (16 * WARPS);
    for (u32 index = blockIdx.x / across, place = blockIdx.x % across; index < args.group_count;) {
        const Group group = args.groups.get()[index];
        if (group.count == 0) return;
        visit(group, i64(place) * 16 * WARPS);
        index += (place + gridDim.x) / across, place = (place + gridDim.x) % across;
    }
}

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

DEVICE void multiply(Pipeline& pipeline, const GroupedArguments& args, const Group& group, i64 first_n) {
    // Each warp has its own list of the rows, so that no warp waits for another.
    u32* rows = reinterpret_cast<u32*>(&pipeline.ring + 1) + pipeline.warp * 8 * M_TILES;
    const Epilogue epilogue{args, group.expert};
    const i64 column = first_n + 16 * pipeline.warp + pipeline.lane / 4 * 2;
    const float2 bias = epilogue.bias_at(column);
    // The shuffle tells the compiler that a whole warp takes each branch. The last list has been read by then.
    const u32 count = __shfl_sync(ALL_LANES, group.count, 0);
    __syncwarp();
#pragma unroll
    for (u32 place = 0; place < 8 * M_TILES; place += 32) rows[place + pipeline.lane] = args.rows_of(group)[min(place + pipeline.lane, count - 1)];
    __syncwarp();
    with_tiles_for(count, [&](auto tiles) {
        float sums[1][tiles.value][4] = {};
        pipeline.multiply_bf16(sums);
        pipeline.release();
        if (column >= args.n) return;
#pragma unroll
        for (int j = 0; j < tiles.value; ++j) {
            const u32 place = 8 * j + pipeline.lane % 4 * 2;
            const uint2 row = *reinterpret_cast<const uint2*>(rows + place);
            epilogue.store(place < count, row.x, column, sums[0][j][0] + bias.x, sums[0][j][2] + bias.y);
            epilogue.store(place + 1 < count, row.y, column, sums[0][j][1] + bias.x, sums[0][j][3] + bias.y);
        }
    });
}

extern "C" __global__ void __launch_bounds__(32 * (WARPS + FEEDING_WARPS), RESIDENT_BLOCKS)
experts_pipelined(const __grid_constant__ GroupedArguments args) {
    static_assert(N_TILES == 1 && K_WARPS == 1 && M_TILES % 4 == 0, "");
    const Extents size = {0, args.n, args.blocks, (args.blocks + STEP_BLOCKS - 1) / STEP_BLOCKS};
    Pipeline pipeline({}, size);
    await_earlier_launches();
    admit_next_launch();
    if (pipeline.warp >= WARPS) {
        if constexpr (CLAIMED > 0) shed_registers<32>();
        if (pipeline.warp == WARPS && pipeline.lane == 0) each_tile(args, [&](const Group& group, i64 first_n) { feed(pipeline, args, group, first_n); });
    } else {
        if constexpr (CLAIMED > 0) claim_registers<CLAIMED>();
        each_tile(args, [&](const Group& group, i64 first_n) { multiply(pipeline, args, group, first_n); });
    }
}
