// Stages A as fragments for the streamed kernel. Half a warp takes one step of four rows.

#include "arguments/stage_fragments.cuh"
#if FP4
constexpr int ENCODING = MXFP4;
#include "fragment_fp4.cuh"
#else
#include "fragment_bf16.cuh"
#endif

constexpr int ROWS = 4;

extern "C" __global__ void mxfp4_stage_fragments(const Arguments args) {
    grid_dependency_wait();
    launch_dependents();
    const u32 m_tiles = args.m_tiles;
    const u32 steps = steps_of(args.k_blocks);
    const u32 index = (blockIdx.x * u64(blockDim.x) + threadIdx.x) / 16;
    const u32 first = index / steps * ROWS;
    const u32 step = index % steps;
    uint4 x[ROWS] = {};
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
        if (first + i < args.m && step * STEP_BLOCKS + own_block() < args.k_blocks)
            x[i] = args.a.get()[4 * ((first + i) * args.k_blocks + i64(step) * STEP_BLOCKS) + own_vector()];
    }
    prepare<QUANTIZED>(x, args.scale_carry);
    if (first >= args.m) return;
    Fragment* fragments = reinterpret_cast<Fragment*>(args.fragments.get());
    Fragment& to = fragments[(i64(first / 8 / m_tiles) * steps + step) * m_tiles + first / 8 % m_tiles];
#pragma unroll
    for (int i = 0; i < ROWS; ++i)
        put(&to, own_place(first + i), x[i]);
}
