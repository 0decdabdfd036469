// Stages A exactly as the pipelined kernel wants it in shared memory, through MXFP4 if QUANTIZED.
//
// Staged A is [a block's rows][step][K-slice][row][128 bytes], swizzled as `swizzled_operand` says. A step is two
// K-slices. Its 16-byte piece 4p + v holds, from each of the four blocks in turn, pair p of elements 8v to 8v + 7.
//
// Four lanes take a step of a row, and the grid strides over those.

#include "arguments/stage_slices.cuh"
#include "activations.cuh"

// Where `piece` of a step of a row goes.
DEVICE uint4* place(const Arguments& args, u32 row, u32 step, int piece) {
    const u32 rows = args.tile_rows;
    const u32 tile = row / rows;
    const i64 slice = (i64(tile) * u32(steps_of(args.k_blocks)) + step) * 2 + piece / 8;
    return args.staged.get() + (slice * rows + (row - tile * rows)) * 8 + (piece ^ row) % 8;
}

// A quarter of one step of a row: four lanes hold a step, and lane v has elements 8v to 8v + 7 of each block.
struct Quarter {
    uint4 x[STEP_BLOCKS] = {};
    u32 peaks[STEP_BLOCKS];  // each block's largest magnitude, in both halves

    // The whole warp must call this. What lies beyond the edges is zero.
    DEVICE Quarter(const Arguments& args, u32 row, u32 step) {
        const u32 first = step * STEP_BLOCKS, end = row < u32(args.m) ? args.k_blocks : 0;
        const uint4* from = args.a.get() + 4 * (u64(row) * u32(args.k_blocks) + first) + threadIdx.x % 4;
#pragma unroll
        for (int t = 0; t < STEP_BLOCKS; ++t) {
            if (first + t < end) x[t] = from[4 * t];
        }
#pragma unroll
        for (int t = 0; QUANTIZED && t < STEP_BLOCKS; t += 2) {
            const u32 first = peaks_of(x[t]), second = peaks_of(x[t + 1]);
            u32 both = max_bf16(__byte_perm(first, second, 0x5410), __byte_perm(first, second, 0x7632));
            both = max_bf16(both, __shfl_xor_sync(ALL_LANES, both, 1));
            both = max_bf16(both, __shfl_xor_sync(ALL_LANES, both, 2));
            peaks[t] = __byte_perm(both, 0, 0x1010);
            peaks[t + 1] = __byte_perm(both, 0, 0x3232);
        }
    }
};

extern "C" __global__ void __launch_bounds__(128) mxfp4_stage_slices(const Arguments args) {
    launch_dependents();  // already, so that its blocks start as soon as those of the launch before end
    grid_dependency_wait();
    for (int at = threadIdx.x; at < args.flag_count && blockIdx.x == 0; at += blockDim.x)
        args.flags.get()[at] = 0;
    const u32 steps = steps_of(args.k_blocks);
    const u32 count = args.m * steps;
    for (u32 first = blockIdx.x * (blockDim.x / 4); first < count; first += gridDim.x * (blockDim.x / 4)) {
        const u32 index = first + threadIdx.x / 4, row = index / steps, step = index % steps;
        Quarter quarter(args, row, step);
        if (index >= count) continue;
        if (QUANTIZED) round_to_mxfp4(quarter.x, quarter.peaks, args.scale_carry);
        const uint4 x[STEP_BLOCKS] = {in_pairs(quarter.x[0]), in_pairs(quarter.x[1]), in_pairs(quarter.x[2]),
                                      in_pairs(quarter.x[3])};
        const int v = threadIdx.x % 4;
        *place(args, row, step, v) = make_uint4(x[0].x, x[1].x, x[2].x, x[3].x);
        *place(args, row, step, 4 + v) = make_uint4(x[0].y, x[1].y, x[2].y, x[3].y);
        *place(args, row, step, 8 + v) = make_uint4(x[0].z, x[1].z, x[2].z, x[3].z);
        *place(args, row, step, 12 + v) = make_uint4(x[0].w, x[1].w, x[2].w, x[3].w);
    }
}
