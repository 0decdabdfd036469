// The constants and arguments of `mxfp4_stage_fp4`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
// The rows of A that a block multiplies.
#define ROWS 64
#endif

#include "../../common.cuh"

struct Arguments {
    Region<const uint4> a;
    // By a block's rows of A, and then by step.
    Region<char> staged;
    i64 m;
    i64 k_blocks;
    i64 scale_carry;
};
