// The constants and arguments of `mxfp4_dequantize`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define VALUE_TYPE 0
#endif

#include "../../common.cuh"

struct Arguments {
    Region<uint4> values;
    Region<const u32> codes;
    Region<const u8> scales;
    i64 blocks;
};
