// The constants and arguments of `mxfp4_stage_fp8_rows`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#endif

#include "../../common.cuh"

struct Arguments {
    Region<const uint4> a;
    Region<uint4> staged;
    i64 rows;
    i64 k_blocks;
};
