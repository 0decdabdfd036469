// The constants and arguments of `mxfp4_tcgen05`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define ENCODING 0
#define LAYOUT 3
#define BIASED 0
// A block's rows of A.
#define ROWS 64
#define CLUSTER 2
#define STAGES 8
// The columns of tensor memory.
#define COLUMNS 128
#define SHARED_BYTES 139744
#endif

#include "../../mxfp4/tensor_map.cuh"

enum KernelEncoding : i64 { MXFP4 = 0, NVFP4 = 1 };

enum KernelLayout : i64 { PLAIN = 0, AITER = 1, NVIDIA = 2, PREPACKED = 3 };

struct Arguments {
    // Tiles of 128 lines of 64 bytes, with zeros beyond the edges.
    TensorMap codes;
    Region<const char> staged;
    Region<const u8> scales;
    Region<const float> tensor_scales;
    // In NVFP4, one for each row of A.
    Region<const float> input_scales;
    Region<const u16> bias;
    Region<u16> c;
    i64 has_tensor_scales;
    i64 has_input_scales;
    i64 has_bias;
    i64 m;
    i64 n;
    i64 k_blocks;
    // The steps of K that a block takes.
    i64 split_steps;
};
