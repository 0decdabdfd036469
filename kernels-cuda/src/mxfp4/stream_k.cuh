// How the blocks that share a tile of C add up their parts of K (Osama, Merrill, Cecka, Garland and Owens, "Stream-K",
// 2023). The kernel's arguments must come first.
//
// The block that has the tile's last step is its *owner*. Each of the others leaves its sums in global memory, at most
// once in a launch, and raises a flag for each warp. The owner's warps add those of the same warps, in a fixed order.
// An owner waits only for blocks that were started before it, and those wait for nothing until they have left their
// sums.
#pragma once

#include "sums.cuh"

constexpr int WARP_TILES = N_TILES * M_TILES;

// What one warp of a block leaves.
struct Passed {
    float4* sums;  // this lane's, 32 apart
    volatile u32* flag;

    DEVICE Passed(const Sums& own, const Arguments& args, u32 block)
        : sums(args.passed.get() + (block * WARPS + own.warp) * WARP_TILES * 32 + own.lane),
          flag(args.flags.get() + block * WARPS + own.warp) {}
};

DEVICE void pass_on(const Sums& own, const Arguments& args) {
    const Passed passed(own, args, blockIdx.x);
#pragma unroll
    for (int at = 0; at < WARP_TILES; ++at) {
        const float* sum = own.sums[at / M_TILES][at % M_TILES];
        passed.sums[32 * at] = make_float4(sum[0], sum[1], sum[2], sum[3]);
    }
    __syncwarp();  // the fence then covers every lane's stores
    if (own.lane == 0) {
        __threadfence();
        *passed.flag = 1;
    }
    __syncwarp();
}

// Adds what the blocks from `first_block` up to this one have left.
DEVICE void take_over(Sums& own, const Arguments& args, u32 first_block) {
#pragma unroll 1
    for (u32 block = first_block; block < blockIdx.x; ++block) {
        const Passed passed(own, args, block);
        while (__any_sync(ALL_LANES, *passed.flag == 0)) {
        }
        __threadfence();
#pragma unroll
        for (int at = 0; at < WARP_TILES; ++at) {
            const float4 more = passed.sums[32 * at];
            float* sum = own.sums[at / M_TILES][at % M_TILES];
            sum[0] += more.x;
            sum[1] += more.y;
            sum[2] += more.z;
            sum[3] += more.w;
        }
    }
}
