// Quantises A for the tcgen05 kernel, in tiles of ROWS rows, a block to a thread. Rows beyond M stay unset: they
// reach only outputs that are dropped.

#include "arguments/stage_fp4.cuh"
#include "fp4_step.cuh"
#include "narrow.cuh"

extern "C" __global__ void __launch_bounds__(128) mxfp4_stage_fp4(const Arguments args) {
    grid_dependency_wait();
    launch_dependents();
    const u32 steps = (args.k_blocks + STEP_BLOCKS - 1) / STEP_BLOCKS;
    const u32 index = blockIdx.x * blockDim.x + threadIdx.x;
    const u32 row = index / (steps * STEP_BLOCKS), g = index % (steps * STEP_BLOCKS);
    if (row >= args.m) return;
    uint4 x[4] = {};
    u32 peak = 0;
#pragma unroll
    for (int v = 0; v < 4; ++v) {
        if (g < args.k_blocks) x[v] = args.a.get()[4 * (row * args.k_blocks + g) + v];
        peak = max_bf16(peak, peaks_of(x[v]));
    }
    const u32 scale = scale_of(max_bf16(peak, peak >> 16), args.scale_carry);
    auto& step = reinterpret_cast<Fp4Step<ROWS, 1>*>(args.staged.get())[i64(row / ROWS) * steps + g / STEP_BLOCKS];
    step.block(row % ROWS, g % STEP_BLOCKS) =
        make_uint4(codes_of(x[0], scale), codes_of(x[1], scale), codes_of(x[2], scale), codes_of(x[3], scale));
    scale_byte_of(step, row % ROWS, g % STEP_BLOCKS) = scale;
}
