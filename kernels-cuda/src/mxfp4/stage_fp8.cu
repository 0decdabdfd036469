// Stages A in E4M3 for fp8.cu.

#include "arguments/stage_fp8.cuh"
#include "fp8_staging.cuh"

extern "C" __global__ void __launch_bounds__(512) mxfp4_stage_fp8(const Arguments args) {
    launch_dependents();  // already, so that its blocks start as soon as those of the launch before end
    const u32 row = blockIdx.x, k_blocks = args.k_blocks, tile_rows = args.tile_rows, place = row % tile_rows;
    uint4* const tile = args.staged.get() + 8 * u64(row - place) * steps_of(k_blocks);
    const uint4* const from = args.a.get() + 4 * u64(row) * k_blocks;
    float& row_scale = args.row_scales.get()[row];
    grid_dependency_wait();  // only now, so that the addresses are loaded by then
    stage_row(from, k_blocks, tile, tile_rows, place, row_scale);
    for (int at = threadIdx.x; at < args.flag_count && row == 0; at += blockDim.x)
        args.flags.get()[at] = 0;
}
