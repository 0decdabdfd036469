// The constants and arguments of `qr_cholesky_gram`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define STARTS 1
#endif

#include "../../common.cuh"

struct Strides {
    // From one matrix to the next.
    i64 matrix;
    // From one row to the next.
    i64 row;
    // From one column to the next.
    i64 column;
};

struct Arguments {
    // Column-major, with aligned columns.
    Region<const float> work;
    Region<double> values;
    Region<int> lists;
    Region<int> permutation;
    i64 batch;
    i64 rows;
    i64 n;
    Strides work_strides;
    // The pivots of earlier panels.
    i64 taken;
    i64 paired;
};
