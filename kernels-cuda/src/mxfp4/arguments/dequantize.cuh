// The constants and arguments of `mxfp4_dequantize`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define VALUE_TYPE 0
#define ENCODING 0
#endif

#include "../../common.cuh"

enum KernelEncoding : i64 { MXFP4 = 0, NVFP4 = 1 };

struct Arguments {
    Region<uint4> values;
    Region<const u32> codes;
    Region<const u8> scales;
    // Those of every row, in this launch or not.
    Region<const float> tensor_scales;
    i64 has_tensor_scales;
    i64 spans;
    // The spans of a row.
    i64 k_spans;
    // Those that earlier launches have taken.
    i64 earlier_spans;
};
