// Quantises a row of A to E4M3, exactly as fp8_totals.cuh wants it in shared memory. A block takes a row, and four
// lanes a step of it.
//
// Staged A is [a tile of rows][step][row][128 bytes], swizzled as `swizzled_operand` says. Piece 2v + h of a step
// holds, from each of its four blocks in turn, the h-th four of elements 8v to 8v + 7.
#pragma once

#include "activations.cuh"
#include "fp8_rule.cuh"
#include "../hopper.cuh"

// Lane v of four has elements 8v to 8v + 7 of each block of a step, and zeros beyond the end.
struct Quarter {
    uint4 x[STEP_BLOCKS] = {};

    DEVICE Quarter(const uint4* row, u32 k_blocks, u32 step) {
#pragma unroll
        for (u32 t = 0; t < STEP_BLOCKS; ++t)
            if (step * STEP_BLOCKS + t < k_blocks) x[t] = row[4 * u64(step * STEP_BLOCKS + t) + threadIdx.x % 4];
    }

    // As `top_of`, in a quarter of the instructions.
    DEVICE u32 top() const {
        u32 peaks = 0;
#pragma unroll
        for (int t = 0; t < STEP_BLOCKS; ++t)
            peaks = max_bf16(peaks, peaks_of(x[t]));
        return max(peaks >> 7 & 0xff, peaks >> 23 & 0xff);
    }
};

DEVICE u32 four_codes(u32 first, u32 second, float factor) {
    auto two = [&](u32 pair) {
        return pack_e4m3(__uint_as_float(pair << 16) * factor, __uint_as_float(pair & 0xffff0000u) * factor);
    };
    return two(first) | two(second) << 16;
}

// Stages the row at `from` as row `place` of the `tile`, which has so many `rows`. Its scale goes to `row_scale`.
DEVICE void stage_row(const uint4* from, u32 k_blocks, uint4* tile, u32 rows, u32 place, float& row_scale) {
    const u32 steps = steps_of(k_blocks), own_step = threadIdx.x / 4, stride = blockDim.x / 4;
    // A thread's first step stays in registers, and any others are read twice.
    const Quarter first(from, k_blocks, own_step);
    u32 own_top = first.top();
    for (u32 step = own_step + stride; step < steps; step += stride)
        own_top = max(own_top, Quarter(from, k_blocks, step).top());
    const u32 top = top_of_row(own_top);
    const int exponent = int(top) - 127 - int(LARGEST_LANDS_AT);
    if (threadIdx.x == 0) row_scale = power_of_two(exponent);

    const float factor = top == NOT_FINITE ? __uint_as_float(0x7fc00000u) : power_of_two(-exponent);
    auto write = [&](const Quarter& quarter, u32 step) {
        auto low = [&](int t) { return four_codes(quarter.x[t].x, quarter.x[t].y, factor); };
        auto high = [&](int t) { return four_codes(quarter.x[t].z, quarter.x[t].w, factor); };
        uint4* line = tile + 8 * (u64(step) * rows + place);
        line[(threadIdx.x % 4 * 2 ^ place) % 8] = make_uint4(low(0), low(1), low(2), low(3));
        line[((threadIdx.x % 4 * 2 + 1) ^ place) % 8] = make_uint4(high(0), high(1), high(2), high(3));
    };
    if (own_step < steps) write(first, own_step);
    for (u32 step = own_step + stride; step < steps; step += stride)
        write(Quarter(from, k_blocks, step), step);
}
