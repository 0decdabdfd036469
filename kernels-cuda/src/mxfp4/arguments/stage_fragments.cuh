// The constants and arguments of `mxfp4_stage_fragments`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
// Whether the fragments are in FP4.
#define FP4 0
// Whether A is rounded to MXFP4.
#define QUANTIZED 1
#endif

#include "../../common.cuh"

enum KernelEncoding : i64 { MXFP4 = 0, NVFP4 = 1 };

struct Arguments {
    Region<const uint4> a;
    // By a block's rows of A, then by step, and then by tile.
    Region<char> fragments;
    i64 m;
    i64 k_blocks;
    // The MMA tiles along M of a block that multiplies.
    i64 m_tiles;
    i64 scale_carry;
};
