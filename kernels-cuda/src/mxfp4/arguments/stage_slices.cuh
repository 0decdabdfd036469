// The constants and arguments of `mxfp4_stage_slices`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
// Whether A is rounded to MXFP4.
#define QUANTIZED 1
// Its launch bounds.
#define MOST_THREADS 128
#define RESIDENT_BLOCKS 10
#endif

#include "../../common.cuh"

struct Arguments {
    Region<const uint4> a;
    Region<uint4> staged;
    // In FP8, the power of two that each row's codes are to be multiplied by.
    Region<float> row_scales;
    // Those of the next launch, which this one lowers, if it streams.
    Region<u32> flags;
    i64 has_row_scales;
    i64 has_flags;
    i64 m;
    i64 k_blocks;
    // The rows of A that a block multiplies.
    i64 tile_rows;
    i64 flag_count;
    i64 scale_carry;
};
