// Quantises A to E4M3, exactly as fp8.cu wants it in shared memory. A block takes a row, and four lanes a step of it.
//
// Staged A is [a block's rows][step][row][128 bytes], swizzled as `swizzled_operand` says. Piece 2v + h of a step
// holds, from each of its four blocks in turn, the h-th four of elements 8v to 8v + 7.

#include "arguments/stage_fp8.cuh"
#include "mxfp4.cuh"
#include "fp8_rule.cuh"
#include "prefetch.cuh"

// Lane v of four has elements 8v to 8v + 7 of each block of a step, and zeros beyond the end.
struct Quarter {
    uint4 x[STEP_BLOCKS] = {};

    DEVICE Quarter(const uint4* row, u32 k_blocks, u32 step) {
#pragma unroll
        for (u32 t = 0; t < STEP_BLOCKS; ++t)
            if (step * STEP_BLOCKS + t < k_blocks) x[t] = row[4 * u64(step * STEP_BLOCKS + t) + threadIdx.x % 4];
    }

    DEVICE u32 top() const { return max(max(top_of(x[0]), top_of(x[1])), max(top_of(x[2]), top_of(x[3]))); }
};

DEVICE u32 four_codes(u32 first, u32 second, float factor) {
    auto two = [&](u32 pair) {
        return pack_e4m3(__uint_as_float(pair << 16) * factor, __uint_as_float(pair & 0xffff0000u) * factor);
    };
    return two(first) | two(second) << 16;
}

extern "C" __global__ void __launch_bounds__(512) mxfp4_stage_fp8(const Arguments args) {
    prefetch_weights(args);
    grid_dependency_wait();
    launch_dependents();
    const u32 row = blockIdx.x, k_blocks = args.k_blocks;
    if (row >= args.m) return;
    for (int at = threadIdx.x; at < args.flag_count && row == 0; at += blockDim.x)
        args.flags.get()[at] = 0;
    const u32 steps = (k_blocks + STEP_BLOCKS - 1) / STEP_BLOCKS;
    const u32 own_step = threadIdx.x / 4, stride = blockDim.x / 4;
    const uint4* from = args.a.get() + 4 * u64(row) * k_blocks;
    // A thread's first step stays in registers, and any others are read twice.
    const Quarter first(from, k_blocks, own_step);
    u32 own_top = first.top();
    for (u32 step = own_step + stride; step < steps; step += stride)
        own_top = max(own_top, Quarter(from, k_blocks, step).top());
    const u32 top = top_of_row(own_top);
    const int exponent = int(top) - 127 - int(LARGEST_LANDS_AT);
    if (threadIdx.x == 0) args.row_exponents.get()[row] = exponent;

    const float factor = top == NOT_FINITE ? __uint_as_float(0x7fc00000u) : power_of_two(-exponent);
    const u32 tile_rows = args.tile_rows;
    uint4* to = args.staged.get() + 8 * (u64(row / tile_rows) * steps * tile_rows + row % tile_rows);
    auto write = [&](const Quarter& quarter, u32 step) {
        auto low = [&](int t) { return four_codes(quarter.x[t].x, quarter.x[t].y, factor); };
        auto high = [&](int t) { return four_codes(quarter.x[t].z, quarter.x[t].w, factor); };
        uint4* line = to + 8 * u64(step) * tile_rows;
        line[(threadIdx.x % 4 * 2 ^ row) % 8] = make_uint4(low(0), low(1), low(2), low(3));
        line[((threadIdx.x % 4 * 2 + 1) ^ row) % 8] = make_uint4(high(0), high(1), high(2), high(3));
    };
    if (own_step < steps) write(first, own_step);
    for (u32 step = own_step + stride; step < steps; step += stride)
        write(Quarter(from, k_blocks, step), step);
}
