// The constants and arguments of `qr_pivot_held`, written by `cargo xtask headers`.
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
    // Column-major, and not tall.
    Region<const real> work;
    Region<int> permutation;
    i64 batch;
    i64 rows;
    i64 n;
    Strides work_strides;
    i64 paired;
};
