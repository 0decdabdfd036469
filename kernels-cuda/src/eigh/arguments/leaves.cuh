// The constants and arguments of `eigh_leaves`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
#define APPROXIMATE 1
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
    Region<real> tridiagonal;
    Region<real> vectors;
    i64 batch;
    i64 n;
    // The rows of each leaf but the last.
    i64 width;
    Strides vector_strides;
};
