// The constants and arguments of `mxfp4_convert`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define ENCODING 0
#endif

#include "../../common.cuh"

enum KernelEncoding : i64 { MXFP4 = 0, NVFP4 = 1 };

enum KernelLayout : i64 { PLAIN = 0, AITER = 1, NVIDIA = 2, PREPACKED = 3 };

struct Arguments {
    // These four are absent if K is 0.
    Region<const uint4> codes;
    Region<const u8> scales;
    Region<uint4> new_codes;
    // In WGSL, four invocations share each word.
    Region<u8> new_scales;
    Region<const u32> tensor_scales;
    Region<u32> new_tensor_scales;
    i64 has_codes;
    i64 has_scales;
    i64 has_new_codes;
    i64 has_new_scales;
    i64 has_tensor_scales;
    i64 has_new_tensor_scales;
    i64 rows;
    i64 k_spans;
    KernelLayout old_layout;
    KernelLayout new_layout;
    // The rows that the new scales have room for.
    i64 padded_rows;
    // And their spans, or 1 if that is none.
    i64 padded_spans;
};
