// Stages A exactly as the pipelined kernel wants it in shared memory, through MXFP4 if QUANTIZED.
//
// Staged A is [a block's rows][step][K-slice][row][128 bytes], swizzled as `swizzled_operand` says. A step is two
// K-slices. Its 16-byte piece 4p + v holds, from each of the four blocks in turn, pair p of elements 8v to 8v + 7.
//
// Four lanes take a step of a row, and the grid strides over those.

#include "arguments/stage_slices.cuh"
#include "activations.cuh"

// Rounds four blocks to MXFP4, of which each of four lanes has a quarter. The whole warp must call this.
DEVICE void round_step(uint4 (&x)[STEP_BLOCKS], u32 scale_carry) {
    u32 peaks[STEP_BLOCKS];  // each block's largest magnitude, in both halves
    __syncwarp();            // without this, ptxas starts the last two loads only when the first two are there
#pragma unroll
    for (int t = 0; t < STEP_BLOCKS; t += 2) {
        const u32 first = peaks_of(x[t]), second = peaks_of(x[t + 1]);
        u32 both = max_bf16(__byte_perm(first, second, 0x5410), __byte_perm(first, second, 0x7632));
        both = max_bf16(both, __shfl_xor_sync(ALL_LANES, both, 1));
        both = max_bf16(both, __shfl_xor_sync(ALL_LANES, both, 2));
        peaks[t] = __byte_perm(both, 0, 0x1010);
        peaks[t + 1] = __byte_perm(both, 0, 0x3232);
    }
    round_to_mxfp4(x, peaks, scale_carry);
}

// A quarter of one step of a row: four lanes hold a step, and lane v has elements 8v to 8v + 7 of each block.
struct Quarter {
    const uint4* from;
    uint4* line;  // the row's 128 bytes in the step's first K-slice
    u32 row;
    int blocks;  // from the step's first to the row's end, or 0 beyond the last row

    // For the step with this `index` in all of A.
    DEVICE Quarter(const Arguments& args, u32 index) {
        const u32 steps = steps_of(args.k_blocks), k_blocks = args.k_blocks, rows = args.tile_rows;
        row = index / steps;
        const u32 step = index % steps, place = row % rows;
        from = pinned(args.a.get() + 4 * (u64(row) * k_blocks + step * STEP_BLOCKS) + threadIdx.x % 4);
        line = pinned(args.staged.get() + 8 * (2 * (u64(row - place) * steps + u64(step) * rows) + place));
        blocks = row < u32(args.m) ? k_blocks - step * STEP_BLOCKS : 0;
    }

    // The whole warp must call this. What lies beyond K is zero.
    DEVICE void stage(const Arguments& args) const {
        uint4 x[STEP_BLOCKS] = {};
#pragma unroll
        for (int t = 0; t < STEP_BLOCKS; ++t)
            if (t < blocks) x[t] = from[4 * t];
        if (QUANTIZED) round_step(x, args.scale_carry);
        if (blocks == 0) return;
#pragma unroll
        for (int t = 0; t < STEP_BLOCKS; ++t)
            x[t] = in_pairs(x[t]);
        // Pieces v and 4 + v of each K-slice, swizzled.
        const u32 low = (threadIdx.x % 4 ^ row) % 8, high = low ^ 4, slice = 8 * u32(args.tile_rows);
        line[low] = make_uint4(x[0].x, x[1].x, x[2].x, x[3].x);
        line[high] = make_uint4(x[0].y, x[1].y, x[2].y, x[3].y);
        line[slice + low] = make_uint4(x[0].z, x[1].z, x[2].z, x[3].z);
        line[slice + high] = make_uint4(x[0].w, x[1].w, x[2].w, x[3].w);
    }
};

extern "C" __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS) mxfp4_stage_slices(const Arguments args) {
    launch_dependents();  // already, so that its blocks start as soon as those of the launch before end
    const u32 count = args.m * steps_of(args.k_blocks), block_steps = blockDim.x / 4;
    u32 first = blockIdx.x * block_steps;
#pragma unroll 1
    do {
        const Quarter quarter(args, first + threadIdx.x / 4);
        grid_dependency_wait();  // only now, so that the first addresses are ready by then
        quarter.stage(args);
        first += gridDim.x * block_steps;
    } while (first < count);
    for (int at = threadIdx.x; at < args.flag_count && blockIdx.x == 0; at += blockDim.x)
        args.flags.get()[at] = 0;
}
