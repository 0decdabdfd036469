// The constants and arguments of `mxfp4_stage_nvfp4`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
// The rows of A that a block multiplies.
#define ROWS 64
// Whether that is with `mma.sync`, and not tcgen05.
#define FOR_MMA_SYNC 0
#endif

#include "../../common.cuh"

enum KernelEncoding : i64 { MXFP4 = 0, NVFP4 = 1 };

struct Arguments {
    Region<const uint4> a;
    Region<char> staged;
    // One for each row.
    Region<float> input_scales;
    i64 m;
    i64 k_blocks;
    // The bits of the input scale, or 0 if it is to be measured.
    i64 given;
};
