// The constants and arguments of `mxfp4_fused`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define N_TILES 2
#define M_TILES 2
#define N_WARPS 4
#define K_WARPS 2
#define CLUSTER 2
#define ENCODING 0
#define LAYOUT 3
// Whether both operands are multiplied in FP4.
#define FP4 0
// Whether A is rounded to MXFP4.
#define QUANTIZED 1
#define A_TYPE 0
#define BIASED 0
// The loads of A that a thread has in flight.
#define LOADS 2
#endif

#include "../../common.cuh"

enum KernelEncoding : i64 { MXFP4 = 0, NVFP4 = 1 };

enum KernelLayout : i64 { PLAIN = 0, AITER = 1, NVIDIA = 2, PREPACKED = 3 };

struct Arguments {
    // Its rows for the fused kernel, and its fragments for the streamed one.
    Region<const uint4> a;
    Region<const uint4> codes;
    Region<const u8> scales;
    Region<const float> tensor_scales;
    Region<const u16> bias;
    Region<u16> c;
    i64 has_tensor_scales;
    i64 has_bias;
    i64 m;
    i64 n;
    i64 k_blocks;
    // The bits of an f32 that multiplies the tensor scales.
    i64 input_scale;
    // The steps of K that a block takes.
    i64 split_steps;
    // Where in shared memory the partial sums go.
    i64 reduction_offset;
    i64 scale_carry;
    // How many rounds ahead a warp asks L2 for its weights, from before the last launch has ended.
    i64 prefetch_rounds;
};
