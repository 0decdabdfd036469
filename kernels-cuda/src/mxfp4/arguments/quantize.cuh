// The constants and arguments of `mxfp4_quantize`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define VALUE_TYPE 0
#define ENCODING 0
#endif

#include "../../common.cuh"

enum KernelEncoding : i64 { MXFP4 = 0, NVFP4 = 1 };

struct Arguments {
    Region<const uint4> values;
    Region<uint4> codes;
    // In WGSL, four invocations share each word.
    Region<u8> scales;
    // The one that all the rows have.
    Region<const float> tensor_scale;
    i64 has_tensor_scale;
    i64 spans;
    i64 scale_carry;
};
