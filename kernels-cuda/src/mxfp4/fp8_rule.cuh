// How a row of bf16 is quantised to E4M3, which docs/mxfp4.md defines. A block of threads takes a row.
#pragma once

#include "../common.cuh"

// Exponents are biased, as a bf16 has them. A row's largest magnitude lands between 2^7 and 2^8.
constexpr u32 LARGEST_LANDS_AT = 7;
// A row of smaller values is scaled as if it had this, so that E4M3 is never finer than bf16.
constexpr u32 LEAST_TOP = 14;
constexpr u32 NOT_FINITE = 255;

// The exponent of the largest of eight values.
DEVICE u32 top_of(uint4 x) {
    auto of_pair = [](u32 pair) { return max(pair >> 7 & 0xff, pair >> 23 & 0xff); };
    return max(max(of_pair(x.x), of_pair(x.y)), max(of_pair(x.z), of_pair(x.w)));
}

// The exponent that a row's scale follows from, given that of each thread's part. The whole block must call this, with
// a word of shared memory for each thread.
DEVICE u32 top_of_row(u32 own) {
    u32* tops = reinterpret_cast<u32*>(shared_memory());
    constexpr u32 GATHERERS = 16;
    tops[threadIdx.x] = own;
    __syncthreads();
    if (threadIdx.x < GATHERERS) {
        for (u32 other = threadIdx.x + GATHERERS; other < blockDim.x; other += GATHERERS)
            own = max(own, tops[other]);
        tops[threadIdx.x] = own;
    }
    __syncthreads();
    u32 top = LEAST_TOP;
#pragma unroll
    for (u32 gatherer = 0; gatherer < GATHERERS; ++gatherer)
        top = max(top, tops[gatherer]);
    return top;
}
