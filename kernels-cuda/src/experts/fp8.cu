// The grouped multiplication on Hopper's FP8 tensor cores, from A staged in E4M3. `a_scales` has the scale of each row
// in the order, and a group's worth more.

#include "arguments/fp8.cuh"

constexpr int K_WARPS = 1;

#include "without_options.cuh"
#include "../mxfp4/fp8_totals.cuh"
#include "epilogue.cuh"
#include "jobs.cuh"

template <int TILES>
DEVICE void store(const Arguments& args, const Job& job, const float (&sums)[TILES][4], u32 warp, u32 lane) {
    const Group& group = job.group;
    const Epilogue epilogue{args, group.expert};
    const i64 column = i64(job.across) * TILE_ROWS + 16 * warp + lane / 4 * 2;
    const Affine affine = epilogue.affine_at(column);
    const u32* const order = rows_of(args.groups.get(), args.group_count, group);
    u32 rows[(TILES + 3) / 4];
#pragma unroll
    for (u32 i = 0; i < (TILES + 3) / 4; ++i)
        rows[i] = order[min(32 * i + lane, group.count - 1)];
#pragma unroll
    for (int at = 0; at < 2 * TILES; ++at) {
        const int j = at / 2, e = at % 2;
        const u32 place = 8 * j + lane % 4 * 2 + e, row = __shfl_sync(ALL_LANES, rows[j / 4], place % 32);
        epilogue.store(place < group.count && column < args.n, row, column, affine.first(sums[j][e]),
                       affine.second(sums[j][2 + e]));
    }
}

// Multiplies at the least width that holds the group.
template <int TILES = M_TILES>
DEVICE void multiply(Pipeline& pipeline, const Arguments& args, const Job& job) {
    constexpr int NARROWER = M_TILES > 12 ? TILES - 4 : TILES - 2;
    if constexpr (NARROWER > 0)
        if (__any_sync(ALL_LANES, job.group.count <= 8 * NARROWER)) return multiply<NARROWER>(pipeline, args, job);
    float sums[TILES][4] = {};
    Totals<TILES> totals{pipeline, sums};
    totals.multiply();
    totals.finish(reinterpret_cast<const float*>(args.a_scales.get()) + job.group.first);
    store(args, job, sums, pipeline.warp, opaque(pipeline.lane));
}

extern "C" __global__ void __launch_bounds__(32 * (WARPS + PRODUCER_WARPS), RESIDENT_BLOCKS)
    experts_fp8(const __grid_constant__ Arguments args) {
    run_jobs(args, [&](Pipeline& pipeline, const Job& job) { multiply(pipeline, args, job); });
}
