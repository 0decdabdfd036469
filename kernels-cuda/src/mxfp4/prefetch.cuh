// Has a kernel that stages A bring the weights into L2 meanwhile. Its arguments must come first.
#pragma once

#include "../ptx.cuh"
#include "../hopper.cuh"

constexpr u32 PREFETCH_BYTES = 4096;

DEVICE void prefetch(const char* from, i64 bytes) {
    const i64 first = threadIdx.x * i64(gridDim.x) + blockIdx.x;
    const i64 threads = i64(gridDim.x) * blockDim.x;
    for (i64 at = first * PREFETCH_BYTES; at < bytes; at += threads * PREFETCH_BYTES)
        tma_prefetch(from + at, min(bytes - at, i64(PREFETCH_BYTES)));
}

DEVICE void prefetch_weights(const Arguments& args) {
    prefetch(args.codes.get(), args.prefetched_codes);
    prefetch(args.scales.get(), args.prefetched_scales);
}
