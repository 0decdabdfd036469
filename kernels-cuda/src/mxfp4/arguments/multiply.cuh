// The constants and arguments of `mxfp4_multiply`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define A_TYPE 0
#define ENCODING 0
#define LAYOUT 0
// Whether A is plain MXFP4.
#define QUANTIZED 1
#define SHARED_BYTES 8448
#endif

#include "../../common.cuh"

enum KernelEncoding : i64 { MXFP4 = 0, NVFP4 = 1 };

enum KernelLayout : i64 { PLAIN = 0, AITER = 1, NVIDIA = 2, PREPACKED = 3 };

struct Arguments {
    // Its values, or if QUANTIZED its codes. It and the weights are absent if K is 0.
    Region<const u16> a;
    Region<const u8> a_scales;
    Region<const u16> codes;
    Region<const u8> scales;
    Region<const float> tensor_scales;
    Region<const u16> bias;
    Region<u16> c;
    i64 has_a;
    i64 has_a_scales;
    i64 has_codes;
    i64 has_scales;
    i64 has_tensor_scales;
    i64 has_bias;
    i64 m;
    i64 n;
    i64 k_blocks;
    // The bits of an f32 that multiplies the tensor scales.
    i64 input_scale;
};
