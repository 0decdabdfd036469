// The constants and arguments of `dense_solve`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
// Whether warps are of 32, and can shuffle.
#define SHUFFLES 1
#define SHARED_BYTES 13440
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
    Region<const real> a;
    Region<real> x;
    i64 n;
    i64 sides;
    Strides a_strides;
    Strides x_strides;
    i64 upper;
    // Whether the diagonal is taken to be 1.
    i64 unit;
    i64 blocks;
};
