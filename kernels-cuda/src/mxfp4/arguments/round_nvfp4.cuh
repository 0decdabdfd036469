// The constants and arguments of `mxfp4_round_nvfp4`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#endif

#include "../../common.cuh"

enum KernelEncoding : i64 { MXFP4 = 0, NVFP4 = 1 };

struct Arguments {
    Region<const uint4> values;
    Region<uint4> rounded;
    i64 rows;
    i64 k_blocks;
    // The bits of the input scale, or 0 if it is to be measured.
    i64 given;
};
