// The largest of a word from each of a block's threads.
#pragma once

#include "../common.cuh"

// The whole block must call this, once, with a word of shared memory for each thread.
DEVICE u32 block_max(u32 own) {
    u32* words = reinterpret_cast<u32*>(shared_memory());
    constexpr u32 GATHERERS = 16;
    words[threadIdx.x] = own;
    __syncthreads();
    if (threadIdx.x < GATHERERS) {
        for (u32 other = threadIdx.x + GATHERERS; other < blockDim.x; other += GATHERERS)
            own = max(own, words[other]);
        words[threadIdx.x] = own;
    }
    __syncthreads();
    u32 largest = 0;
#pragma unroll
    for (u32 gatherer = 0; gatherer < GATHERERS; ++gatherer)
        largest = max(largest, words[gatherer]);
    return largest;
}
