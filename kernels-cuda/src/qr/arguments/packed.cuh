// The constants and arguments of `qr_packed`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
#define TALL 0
// Whether a warp has each matrix. WGSL has no such form.
#define BY_WARPS 0
// The values in WGSL's workgroup memory.
#define CAPACITY 4096
#endif

#include "../../dense/real.cuh"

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

struct Arguments {
    Region<const real> a;
    // H if there is a tau, and otherwise R.
    Region<real> h;
    Region<real> tau;
    Region<real> q;
    i64 has_tau;
    i64 has_q;
    Packing packing;
    i64 n;
    Strides a_strides;
    Strides h_strides;
    Strides q_strides;
    i64 h_rows;
    i64 q_columns;
    i64 nonnegative;
};
