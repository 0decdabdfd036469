// How a row of bf16 is quantised to E4M3, which docs/mxfp4.md defines. A block of threads takes a row.
#pragma once

#include "block_max.cuh"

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

// The exponent that a row's scale follows from, given that of each thread's part. It is called as `block_max` is.
DEVICE u32 top_of_row(u32 own) { return max(block_max(own), LEAST_TOP); }
