// The constants and arguments of `mxfp4_pipelined`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define N_TILES 1
#define M_TILES 32
#define N_WARPS 8
#define K_WARPS 1
#define CLUSTER 1
#define ENCODING 0
#define A_TYPE 0
#define BIASED 0
#define STAGES 3
#define STAGES_BYTES 222768
// The parts in which a stage is filled and emptied.
#define FILLS 1
// Whether the partial sums of split-K meet where the stages were.
#define REUSES_STAGES 0
// Whether the blocks share the tiles of a last wave along K.
#define STREAMS 0
#define RESIDENT_BLOCKS 1
// What `setmaxnreg` gives a consumer thread, or 0 if it is not used.
#define CONSUMER_REGISTERS 232
#endif

#include "../../common.cuh"

enum KernelEncoding : i64 { MXFP4 = 0, NVFP4 = 1 };

struct Tiles {
    // The tiles of C along M.
    i64 tiles_down;
    // And along N.
    i64 tiles_across;
    // The first so many are not streamed.
    i64 whole_tiles;
    // The steps of all the others.
    i64 shared_steps;
    // Those of them that a block takes.
    i64 share;
};

struct Arguments {
    Region<const char> staged;
    // In FP8, one for each row of a whole number of tiles.
    Region<const float> row_scales;
    Region<const char> codes;
    Region<const char> scales;
    Region<const float> tensor_scales;
    Region<const u16> bias;
    Region<u16> c;
    // If it streams, the sums that blocks pass on, and whether each warp's are there.
    Region<float4> passed;
    Region<u32> flags;
    i64 has_row_scales;
    i64 has_tensor_scales;
    i64 has_bias;
    i64 has_passed;
    i64 has_flags;
    i64 m;
    i64 n;
    i64 k_blocks;
    // The bits of an f32 that multiplies the tensor scales.
    i64 input_scale;
    // The steps of K that a block takes.
    i64 split_steps;
    // Where in shared memory the partial sums go.
    i64 reduction_offset;
    Tiles walk;
};
