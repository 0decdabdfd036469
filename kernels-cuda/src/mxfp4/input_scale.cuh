// The input scale under which a row of A is quantised to NVFP4.
#pragma once

constexpr int ENCODING = NVFP4;

#include "block_max.cuh"
#include "spans.cuh"

// A row's largest magnitude lands between 2^10 and 2^11. The least biased exponent keeps every value a normal bf16.
constexpr u32 LARGEST_LANDS_AT = 10, LEAST_EXPONENT = 11;

// The f32 whose bits are `given`, or if those are 0 a power of two that is measured on so many `spans` of bf16
// `values`, from the `first`. The whole block must call this, as for `block_max`.
DEVICE float input_scale_of(const uint4* values, i64 first, i64 spans, u32 given) {
    u32 own = 0;
    for (i64 at = threadIdx.x; at < spans && !given; at += blockDim.x)
        own = max(own, Span::load<BF16>(values, first + at).largest_if_finite());
    const u32 exponent = max(block_max(own) >> 23, LEAST_EXPONENT + LARGEST_LANDS_AT) - LARGEST_LANDS_AT;
    return __uint_as_float(given ? given : exponent << 23);
}
