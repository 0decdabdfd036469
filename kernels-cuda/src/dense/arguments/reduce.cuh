// The constants and arguments of `dense_reduce`, written by `cargo xtask headers`.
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
    // For each matrix and split, a column-major m x n.
    Region<const real> partials;
    Region<real> c;
    i64 batch;
    i64 m;
    i64 n;
    Strides c_strides;
    i64 splits;
    i64 lane_bits;
    i64 adds;
    i64 negates;
};
