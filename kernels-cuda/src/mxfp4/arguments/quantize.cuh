// The constants and arguments of `mxfp4_quantize`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define VALUE_TYPE 0
#endif

#include "../../common.cuh"

struct Arguments {
    Region<const uint4> values;
    Region<uint4> codes;
    // In WGSL, four invocations share each word.
    Region<u8> scales;
    i64 blocks;
    i64 scale_carry;
};
