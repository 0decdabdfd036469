// Gathers each group's rows into staged A in E4M3, where a group is a tile.

#include "arguments/stage_fp8.cuh"
#include "slices.cuh"
#include "../mxfp4/fp8_staging.cuh"

extern "C" __global__ void __launch_bounds__(512) experts_stage_fp8(const Arguments args) {
    grid_dependency_wait();
    launch_dependents();
    const Group* groups = args.groups.get();
    // Neighbouring blocks take the same places of different groups. Those have nearby tokens, which L2 then still
    // holds.
    const u32 count = args.group_count, k_blocks = args.k_blocks;
    const Group group = groups[blockIdx.x % count];
    uint4* const tile = args.staged.get() + slice_start(group, 0, steps_of(k_blocks));
#pragma unroll 1
    for (u32 place = blockIdx.x / count; place < group.count; place += gridDim.x / count) {
        const u32 row = rows_of(groups, count, group)[place] / u32(args.fan_out);
        stage_row(args.a.get() + 4 * u64(row) * k_blocks, k_blocks, tile, group.count, place,
                  args.row_scales.get()[group.first + place]);
        __syncthreads();  // shared memory is free for the next row
    }
}
