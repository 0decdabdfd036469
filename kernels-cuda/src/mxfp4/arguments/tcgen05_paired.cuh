// The constants and arguments of `mxfp4_paired_tcgen05`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
// The rows of A in a tile.
#define ROWS 192
#define STAGES 12
#define SHARED_BYTES 198992
#define ENCODING 0
#define BIASED 0
#endif

#include "../../mxfp4/tensor_map.cuh"

enum KernelEncoding : i64 { MXFP4 = 0, NVFP4 = 1 };

struct Arguments {
    // Tiles of 128 lines of 64 bytes, with zeros beyond the edges.
    TensorMap codes;
    Region<const char> staged;
    Region<const char> scales;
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
    // The tiles of C along M.
    i64 tiles_down;
    // And along N.
    i64 tiles_across;
};
