// The constants and arguments of `qr_wave_panel`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
#define THREADS 256
#define SHARED_BYTES 8896
#define COLUMNS 32
// Whether one block holds the whole panel.
#define RESIDENT 1
#endif

#include "../../qr/types.cuh"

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
    Region<real> tau;
    // T if the panel is resident. Otherwise pairs of sums: by matrix, step % 2, chunk or the pivot row, and column.
    Region<real> t;
    Grid grid;
    i64 reflectors;
    i64 step;
    i64 needs_t;
};
