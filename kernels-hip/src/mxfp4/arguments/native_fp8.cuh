// The constants and arguments of `mxfp4_native_fp8`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define ENCODING 0
#define LAYOUT 1
#define A_TYPE 0
#define BIASED 0
// Whether A is plain MXFP4.
#define STAGED 0
#define M_TILES 2
#define N_TILES 2
#define N_WAVES 1
#define K_WAVES 4
#endif

#include "../../common.cuh"

enum KernelEncoding : i64 { MXFP4 = 0, NVFP4 = 1 };

enum KernelLayout : i64 { PLAIN = 0, AITER = 1, NVIDIA = 2, PREPACKED = 3 };

struct Arguments {
    // Its values, or if STAGED its codes.
    Region<const Words> a;
    Region<const u8> a_scales;
    Region<const Words> codes;
    Region<const u8> scales;
    Region<const float> tensor_scales;
    Region<const u16> bias;
    Region<u16> c;
    // Where blocks split K, the sums of each split, which are as large as C.
    Region<float> partial_sums;
    i64 has_a_scales;
    i64 has_tensor_scales;
    i64 has_bias;
    i64 has_partial_sums;
    i64 m;
    i64 n;
    i64 k_blocks;
    // The bits of an f32 that multiplies the tensor scales.
    i64 input_scale;
    // The blocks that split K.
    i64 splits;
    i64 scale_carry;
};
