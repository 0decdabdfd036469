// The constants and arguments of `mxfp4_stage_slices`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
// Whether A is rounded to MXFP4.
#define QUANTIZED 1
#endif

#include "../../common.cuh"

struct Arguments {
    Region<const uint4> a;
    Region<uint4> staged;
    // The weights, if they are to be brought into L2 meanwhile.
    Region<const char> codes;
    Region<const char> scales;
    i64 has_codes;
    i64 has_scales;
    i64 m;
    i64 k_blocks;
    // The rows of A that a block multiplies.
    i64 tile_rows;
    i64 scale_carry;
    // The sizes of `codes` and `scales`.
    i64 prefetched_codes;
    i64 prefetched_scales;
};
