// The constants and arguments of `mxfp4_row_peaks`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define VALUE_TYPE 0
#define ENCODING 1
#endif

#include "../../common.cuh"

enum KernelEncoding : i64 { MXFP4 = 0, NVFP4 = 1 };

struct Arguments {
    Region<const uint4> values;
    Region<u32> peaks;
    i64 rows;
    i64 k_spans;
};
