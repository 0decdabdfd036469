// The constants and arguments of `dense_norm`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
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
    Region<const real> x;
    // A row for each chunk.
    Region<real> to;
    i64 has_x;
    i64 batch;
    i64 rows;
    i64 columns;
    Strides x_strides;
    Strides to_strides;
    i64 chunk_rows;
    i64 chunks;
    i64 lane_bits;
    i64 by_rows;
    i64 upper;
    i64 peak_only;
};
