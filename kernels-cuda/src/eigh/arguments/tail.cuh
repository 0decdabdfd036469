// The constants and arguments of `eigh_tail`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
// The most threads. WGSL has so many, and memory for so many rows.
#define MOST_ORDER 256
#endif

#include "../../dense/real.cuh"

struct Strides {
    // From one matrix to the next.
    i64 matrix;
    // From one row to the next.
    i64 row;
    // From one column to the next.
    i64 column;
};

struct Arguments {
    Region<real> work;
    // The column before the tail, from its first row down, unless the tail is the whole matrix.
    Region<const real> column;
    Region<real> tau;
    Region<real> tridiagonal;
    i64 has_column;
    i64 batch;
    i64 n;
    i64 order;
    // From one row to the next in shared memory.
    i64 pitch;
    Strides work_strides;
    i64 column_stride;
};
