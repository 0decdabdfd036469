// What the mma.sync kernels for experts share: a block's group of rows, and the sum over its warps.

struct Members {
    u32 expert, count;
    const u32* order;

    DEVICE explicit Members(const GroupedArguments& args) {
        if (args.waits_first) grid_dependency_wait();
        const Group group = args.groups.get()[blockIdx.y + gridDim.y * blockIdx.z];
        expert = group.expert;
        count = group.count;
        order = args.rows_of(group);
    }

    // The row of C.
    DEVICE u32 operator[](u32 place) const { return order[place]; }

    template <typename T>
    DEVICE Region<const T> own(Region<const char> stack, i64 stride) const {
        return {stack.offset + expert * stride, stack.base};
    }

    DEVICE Extents extents(const GroupedArguments& args) const {
        return {count, args.n, args.blocks, (args.blocks + STEP_BLOCKS - 1) / STEP_BLOCKS};
    }
};

// Adds up the warps along K, and stores the outputs.
DEVICE void finish_group(const Sums& tile, const Members& members, const Epilogue<GroupedArguments>& epilogue) {
    constexpr int TILES = N_WARPS * N_TILES * M_TILES;
    float4* shares = reinterpret_cast<float4*>(shared_memory()) + tile.lane;  // [MMA tile][warp along K][lane]
    auto column = [&](int index) { return tile.block_n + index / M_TILES * 16 + tile.lane / 4 * 2; };
    const float2 first_bias = epilogue.bias_at(column(tile.warp));
    __syncthreads();  // the fragments have been read
    tile.each_tile([&](int n_tile, int m_tile, float4 sum) {
        shares[32 * ((n_tile * M_TILES + m_tile) * K_WARPS + tile.k_warp)] = sum;
    });
    __syncthreads();
#pragma unroll 1
    for (int index = tile.warp; index < TILES; index += WARPS) {
        float4 sum = shares[32 * index * K_WARPS];
#pragma unroll
        for (int share = 1; share < K_WARPS; ++share)
            sum = plus(sum, shares[32 * (index * K_WARPS + share)]);
        const u32 place = index % M_TILES * 8 + tile.lane % 4 * 2;
        const float2 bias = index < WARPS ? first_bias : epilogue.bias_at(column(index));
        if (place < members.count)
            epilogue.store(column(index) < tile.size.n, members[place], column(index), sum.x + bias.x, sum.z + bias.y);
        if (place + 1 < members.count)
            epilogue.store(column(index) < tile.size.n, members[place + 1], column(index), sum.y + bias.x,
                           sum.w + bias.y);
    }
}
