// The constants and arguments of `qr_t_diagonal`, written by `cargo xtask headers`.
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
    Region<real> t;
    Region<const real> tau;
    i64 batch;
    i64 reflectors;
    Strides t_strides;
    i64 tau_stride;
};
