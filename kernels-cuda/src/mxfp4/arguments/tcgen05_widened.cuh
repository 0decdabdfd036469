// The constants and arguments of `mxfp4_widened_tcgen05`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define WEIGHT_TILES 2
// The most rows of A in a tile.
#define ROWS 192
#define STAGES 3
#define SHARED_BYTES 203872
#define ENCODING 0
#define BIASED 0
#endif

#include "../../mxfp4/tensor_map.cuh"

enum KernelEncoding : i64 { MXFP4 = 0, NVFP4 = 1 };

struct Arguments {
    // Its bytes, in tiles of one K-slice.
    TensorMap a;
    Region<const char> codes;
    Region<const char> scales;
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
    // The rows of A in a tile.
    i64 tile_rows;
    // The tiles of C along M.
    i64 tiles_down;
    // And along N.
    i64 tiles_across;
};
