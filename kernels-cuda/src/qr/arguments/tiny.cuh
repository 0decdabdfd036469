// The constants and arguments of `qr_tiny`, written by `cargo xtask headers`.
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
    Region<const real> h;
    Region<const real> tau;
    Region<real> c;
    i64 batch;
    i64 m;
    i64 columns;
    i64 reflectors;
    i64 tau_stride;
    i64 transposed;
    Strides h_strides;
    Strides c_strides;
};
