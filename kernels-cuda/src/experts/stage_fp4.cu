// Gathers each group's rows into staged A in MXFP4, a block of K to a thread.

#include "arguments/stage_fp4.cuh"
#include "fp4_groups.cuh"
#include "../mxfp4/narrow.cuh"

extern "C" __global__ void __launch_bounds__(256) experts_stage_fp4(const Arguments args) {
    grid_dependency_wait();
    launch_dependents();
    // Neighbouring blocks take the same places of different groups. Those have nearby tokens, which L2 then still
    // holds.
    const u32 count = args.group_count, steps = steps_of(args.k_blocks);
    const Group group = args.groups.get()[blockIdx.x % count];
    const StagedGroup staged(group, blockIdx.x % count, steps);
    const u32* const rows = rows_of(args.groups.get(), count, group);
#pragma unroll 1
    for (u32 index = blockIdx.x / count * blockDim.x + threadIdx.x; index < group.count * steps * STEP_BLOCKS;
         index += gridDim.x / count * blockDim.x) {
        const u32 place = index / (steps * STEP_BLOCKS), g = index % (steps * STEP_BLOCKS), step = g / STEP_BLOCKS;
        const uint4* row = args.a.get() + 4 * (rows[place] / u32(args.fan_out) * args.k_blocks);
        const Fp4Block block(row, g, args.k_blocks, args.scale_carry);
        args.codes.get()[STEP_BLOCKS * (staged.line(step) + place) + place_in_line(place, g % STEP_BLOCKS)] =
            block.codes;
        auto& scales = reinterpret_cast<Fp4Scales<ROWS, 1>*>(args.scales.get())[staged.scales(step)];
        scale_byte_of(scales, place, g % STEP_BLOCKS) = block.scale;
    }
}
