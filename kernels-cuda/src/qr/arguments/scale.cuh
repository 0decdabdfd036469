// The constants and arguments of `qr_scale`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
#define THREADS 256
#endif

#include "../../dense/real.cuh"

enum ScaleStage : i64 { MEASURE = 0, LOAD = 1, RESTORE = 2 };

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
    Region<const real> a;
    Region<real> h;
    // For each matrix, chunk and column, the magnitude bits of the largest entry.
    Region<u32> peaks;
    Grid grid;
    Strides a_strides;
    ScaleStage stage;
};
