// What the mma.sync kernels for experts share: a block's group of rows, and the sum over its warps.
#pragma once

// In FP4 a block quantises its own rows of A. Otherwise they have been rounded beforehand.
constexpr bool QUANTIZED = FP4;

#include "without_options.cuh"
#include "epilogue.cuh"
#if FP4
#include "../mxfp4/fragment_fp4.cuh"
#else
#include "../mxfp4/fragment_bf16.cuh"
#endif
#include "../mxfp4/tile.cuh"

struct Members {
    u32 expert, count;
    const u32* order;

    DEVICE explicit Members(const Arguments& args) {
        if (args.waits_for_routing) grid_dependency_wait();
        const Group group = args.groups.get()[blockIdx.y + gridDim.y * blockIdx.z];
        expert = group.expert;
        count = group.count;
        order = rows_of(args.groups.get(), args.group_count, group);
    }

    // The row of C.
    DEVICE u32 operator[](u32 place) const { return order[place]; }

    // The group's rows by its expert's weights. The epilogue stores C, so the tile has none.
    DEVICE Tile tile(const Arguments& args) const {
        const auto* codes = reinterpret_cast<const uint4*>(args.codes.get() + expert * args.codes_stride);
        const auto* scales = reinterpret_cast<const u8*>(args.scales.get() + expert * args.scales_stride);
        const i64 steps = steps_of(args.k_blocks);
        return Tile(codes, scales, nullptr, {count, args.n, args.k_blocks, steps});
    }
};

// Adds up the warps along K, and stores the outputs.
DEVICE void finish_group(const Sums& tile, const Members& members, const Epilogue& epilogue) {
    constexpr int TILES = N_WARPS * N_TILES * M_TILES;
    float4* partial_sums = reinterpret_cast<float4*>(shared_memory()) + tile.lane;  // [MMA tile][warp along K][lane]
    auto column = [&](int index) { return tile.first_n + index / M_TILES * 16 + tile.lane / 4 * 2; };
    const Affine first_affine = epilogue.affine_at(column(tile.warp));
    __syncthreads();  // the fragments have been read
    tile.each_tile([&](int n_tile, int m_tile, float4 sum) {
        partial_sums[32 * ((n_tile * M_TILES + m_tile) * K_WARPS + tile.k_warp)] = sum;
    });
    __syncthreads();
#pragma unroll 1
    for (int index = tile.warp; index < TILES; index += WARPS) {
        float4 sum = partial_sums[32 * index * K_WARPS];
#pragma unroll
        for (int split = 1; split < K_WARPS; ++split)
            sum = plus(sum, partial_sums[32 * (index * K_WARPS + split)]);
        const u32 place = index % M_TILES * 8 + tile.lane % 4 * 2;
        const Affine affine = index < WARPS ? first_affine : epilogue.affine_at(column(index));
        const bool is_inside = column(index) < tile.size.n;
        if (place < members.count)
            epilogue.store(is_inside, members[place], column(index), affine.first(sum.x), affine.second(sum.z));
        if (place + 1 < members.count)
            epilogue.store(is_inside, members[place + 1], column(index), affine.first(sum.y), affine.second(sum.w));
    }
}
