// The constants and arguments of `qr_rank`, written by `cargo xtask headers`.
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

struct Words {
    // The low half of an f64.
    i64 low;
    // Its high half, or an f32.
    i64 high;
};

struct Arguments {
    Region<const real> r;
    Region<real> marks;
    Region<int> rank;
    i64 batch;
    i64 order;
    Strides r_strides;
    Words rcond;
    i64 paired;
};
