// The constants and arguments of `qr_update_mfma`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
#define THREADS 256
#define SHARED_BYTES 20480
// Whether each product is three in bf16.
#define SPLIT 0
#endif

#include "../../qr/types.cuh"

enum Stages : i64 { PROJECT = 1, FINISH = 2, BOTH = 3 };

struct Strides {
    // From one matrix to the next.
    i64 matrix;
    // From one row to the next.
    i64 row;
    // From one column to the next.
    i64 column;
};

struct Grid {
    i64 m;
    i64 n;
    // Those of H.
    Strides strides;
    // The first row, and the first reflector.
    i64 top;
    i64 chunk_rows;
    i64 chunks;
    i64 strips;
    i64 blocks;
};

struct Arguments {
    Region<real> h;
    // Column-major.
    Region<const real> t;
    // By matrix, strip, chunk, entry and thread. One chunk needs none.
    Region<real> shares;
    i64 has_shares;
    Grid grid;
    i64 reflectors;
    Stages stages;
    // The shares that the second stage has to add up.
    i64 unsummed;
    i64 first_column;
};
