// The constants and arguments of `qr_packed_lstsq`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
#define TALL 0
// The values in WGSL's workgroup memory.
#define CAPACITY 4096
#endif

#include "../../dense/real.cuh"

enum Code : i64 { SOLVED = 0, ILL_CONDITIONED = 1, NOT_FINITE = 2, OVERFLOW = 3 };

struct Packing {
    i64 batch;
    i64 m;
    // The columns that stay.
    i64 held;
    // The threads of a matrix.
    i64 width;
    // The matrices of a block.
    i64 together;
    // The values from one column to the next, and from one matrix to the next.
    i64 pitch;
    i64 matrix_pitch;
};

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
    // A, or its transpose if it is wide.
    Region<const real> tall;
    Region<const real> b;
    Region<const real> ridges;
    Region<real> x;
    Region<real> residuals;
    Region<int> status;
    i64 has_ridges;
    Packing packing;
    // The ridge's rows.
    i64 top;
    i64 sides;
    i64 is_wide;
    Strides tall_strides;
    Strides b_strides;
    Strides x_strides;
    i64 ridges_stride;
    Words ridge_root;
    Words rcond;
};
