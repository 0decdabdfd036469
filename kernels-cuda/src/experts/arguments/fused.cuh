// The constants and arguments of `experts_fused`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define N_TILES 2
#define M_TILES 1
#define N_WARPS 4
#define K_WARPS 2
#define ENCODING 0
#define LAYOUT 3
// Whether both operands are multiplied in FP4.
#define FP4 0
#define A_TYPE 0
// Whether SwiGLU is applied.
#define GATED 1
#define C_TYPE 0
#endif

#include "../../experts/groups.cuh"

enum KernelEncoding : i64 { MXFP4 = 0, NVFP4 = 1 };

enum KernelLayout : i64 { PLAIN = 0, AITER = 1, NVIDIA = 2, PREPACKED = 3 };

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
    // Its rows, or their K-slices for TMA. It and the weights are absent if K is 0.
    Region<const char> a;
    // Where `a` has the codes of plain MXFP4, or of E4M3 for TMA, their scales.
    Region<const char> a_scales;
    Region<const char> codes;
    Region<const char> scales;
    Region<const float> tensor_scales;
    Region<const char> bias;
    Region<char> c;
    // The groups, and then the order.
    Region<Group> groups;
    i64 has_a;
    i64 has_a_scales;
    i64 has_codes;
    i64 has_scales;
    i64 has_tensor_scales;
    i64 has_bias;
    i64 n;
    i64 k_blocks;
    i64 group_count;
    // The bytes from one expert's codes to the next's.
    i64 codes_stride;
    i64 scales_stride;
    // The consecutive rows of C that come from one row of A.
    i64 fan_out;
    // The rule, for a kernel that quantises A itself.
    i64 scale_carry;
    EpilogueScalars epilogue;
    // Whether the launch before this one may have made the groups.
    i64 waits_for_routing;
    // How many products have had these groups before: 0 or 1.
    i64 earlier_products;
};
