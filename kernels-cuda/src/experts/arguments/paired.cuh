// The constants and arguments of `experts_paired_tcgen05`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
// The most rows in a group.
#define ROWS 192
#define STAGES 12
#define SHARED_BYTES 198992
#define ENCODING 0
// Whether SwiGLU is applied.
#define GATED 1
#define C_TYPE 0
#endif

#include "../../experts/paired_types.cuh"

enum KernelEncoding : i64 { MXFP4 = 0, NVFP4 = 1 };

struct EpilogueScalars {
    i64 bias_type;
    // SwiGLU's alpha, as the bits of an f32.
    i64 alpha;
    // And its limit.
    i64 limit;
    // And what multiplies the tensor scales.
    i64 input_scale;
};

struct Arguments {
    // Those of every expert, in tiles of 128 lines of 64 bytes.
    TensorMap codes;
    // The staged codes.
    Region<const char> a;
    Region<const char> a_scales;
    Region<const char> scales;
    Region<const float> tensor_scales;
    Region<const char> bias;
    Region<char> c;
    // The groups, and then the order.
    Region<const Group> groups;
    i64 has_tensor_scales;
    i64 has_bias;
    i64 n;
    i64 k_blocks;
    i64 group_count;
    EpilogueScalars epilogue;
};
