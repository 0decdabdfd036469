// The constants and arguments of `mxfp4_round_fp8`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#endif

#include "../../common.cuh"

struct Arguments {
    Region<const uint4> a;
    Region<uint4> rounded;
    i64 rows;
    i64 k_blocks;
};
