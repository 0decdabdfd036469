// Quantises A for the tcgen05 kernels, in tiles of ROWS rows, a block to a thread. Rows beyond M stay unset: they
// reach only outputs that are dropped.

#include "arguments/stage_fp4.cuh"
#include "fp4_step.cuh"
#include "narrow.cuh"

extern "C" __global__ void __launch_bounds__(128) mxfp4_stage_fp4(const Arguments args) {
    grid_dependency_wait();
    launch_dependents();
    const u32 steps = steps_of(args.k_blocks);
    const u32 index = blockIdx.x * blockDim.x + threadIdx.x;
    const u32 row = index / (steps * STEP_BLOCKS), g = index % (steps * STEP_BLOCKS);
    if (row >= args.m) return;
    const Fp4Block block(args.a.get() + 4 * (row * args.k_blocks), g, args.k_blocks, args.scale_carry);
    auto& step = reinterpret_cast<Fp4Step<ROWS, 1>*>(args.staged.get())[i64(row / ROWS) * steps + g / STEP_BLOCKS];
    step.block(row % ROWS, g % STEP_BLOCKS) = block.codes;
    scale_byte_of(step, row % ROWS, g % STEP_BLOCKS) = block.scale;
}
