// Feeds persistent.cuh's pipeline from staged A, which is [a block's rows][step][K-slice][row][128 bytes].
#pragma once

#include "persistent.cuh"

struct StagedFeed {
    static constexpr int STEP_BYTES = STEP_SLICES * SLICE_BYTES;
    const char* next;

    DEVICE StagedFeed(const Pipeline& pipeline, const Arguments& args)
        : next(args.staged.get() + pipeline.first_m * (STEP_BYTES / TILE_ROWS) * pipeline.all_steps +
               i64(pipeline.first_step + pipeline.ring) * STEP_BYTES) {}

    DEVICE u32 slice_bytes() const { return SLICE_BYTES; }

    DEVICE void fetch(char* to, u64* mbarrier) {
        tma_copy(to, next, FILL_SLICES * SLICE_BYTES, mbarrier);
        next += K_WARPS * FILL_SLICES * SLICE_BYTES;
    }
};
