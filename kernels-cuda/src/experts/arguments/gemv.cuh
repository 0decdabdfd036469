// The constants and arguments of `experts_gemv`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define ENCODING 0
#define A_TYPE 0
// Whether this is the first product, with SwiGLU.
#define GATED 1
#define C_TYPE 0
#define STAGES 2
#endif

#include "../../common.cuh"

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
    Region<const uint4> a;
    Region<const uint4> codes;
    Region<const uint4> scales;
    Region<const float> tensor_scales;
    Region<const char> bias;
    Region<char> c;
    Region<const u32> ids;
    Region<const char> gates;
    i64 has_tensor_scales;
    i64 has_bias;
    i64 n;
    i64 k_blocks;
    i64 experts;
    i64 top_k;
    // A block's tiles of 16 rows of the weights.
    i64 tiles;
    i64 k_warps;
    // The 32-bit words of an id.
    i64 index_words;
    i64 gates_type;
    EpilogueScalars epilogue;
    // Whether the launch before this one may have made the ids.
    i64 waits_for_routing;
};
