// Feeds pipeline.cuh's stages with prepacked weights.
#pragma once

#include "pipeline.cuh"

// A producer's place in the weights. Its one thread has only a step's time for a step's copies, at about eight
// cycles an instruction, so all that can be is worked out beforehand.
struct WeightFeed {
    const WarpgroupCodes* codes;
    const WarpgroupScales* scales;
    // The steps from the first warpgroup tile to each. Those beyond the edge repeat the last.
    i64 to_tile[WARPGROUP_TILES];

    // At the ring's first step, for a tile of C that starts at `first_row` of the weights.
    DEVICE WeightFeed(const Pipeline& pipeline, const char* all_codes, const char* all_scales, i64 first_row) {
        const i64 first = first_row / 64 * pipeline.all_steps + pipeline.first_step + pipeline.ring;
        codes = reinterpret_cast<const WarpgroupCodes*>(all_codes) + first;
        scales = reinterpret_cast<const WarpgroupScales*>(all_scales) + first;
        const int last = min((pipeline.size.n - 1 - first_row) >> 6, i64(WARPGROUP_TILES));
#pragma unroll
        for (int tile = 0; tile < WARPGROUP_TILES; ++tile)
            to_tile[tile] = i64(min(tile, last)) * pipeline.all_steps;
    }

    // Starts the copies of the ring's next step to stage `to`.
    DEVICE void fetch(Stages& stages, int to, u64 policy) {
        mbarrier_expect_bytes(&stages.full[to], sizeof(stages.codes[to]) + sizeof(stages.scales[to]));
#pragma unroll
        for (int tile = 0; tile < WARPGROUP_TILES; ++tile) {
            tma_copy(&stages.codes[to][tile], codes + to_tile[tile], sizeof(*codes), &stages.full[to], policy);
            tma_copy(&stages.scales[to][tile], scales + to_tile[tile], sizeof(*scales), &stages.full[to], policy);
        }
        codes += K_WARPS;
        scales += K_WARPS;
    }

    // Asks L2 for so many `steps`.
    DEVICE void prefetch(int steps) const {
#pragma unroll
        for (int tile = 0; tile < WARPGROUP_TILES; ++tile) {
            tma_prefetch(codes + to_tile[tile], steps * sizeof(*codes));
            tma_prefetch(scales + to_tile[tile], steps * sizeof(*scales));
        }
    }
};
