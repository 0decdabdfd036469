// The constants and arguments of `mxfp4_stage_fp8`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#endif

#include "../../common.cuh"

struct Arguments {
    Region<const uint4> a;
    Region<uint4> staged;
    // The power of two that each row's codes are to be multiplied by.
    Region<int> row_exponents;
    // Those of the next launch, which this one lowers, if it streams.
    Region<u32> flags;
    // The weights, if they are to be brought into L2 meanwhile.
    Region<const char> codes;
    Region<const char> scales;
    i64 has_flags;
    i64 has_codes;
    i64 has_scales;
    i64 m;
    i64 k_blocks;
    // The rows of A that a block multiplies.
    i64 tile_rows;
    i64 flag_count;
    // The sizes of `codes` and `scales`.
    i64 prefetched_codes;
    i64 prefetched_scales;
};
