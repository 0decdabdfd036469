// The constants and arguments of `qr_complex_panel`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
#define FACTORS 1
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
    Region<real> c;
    // A factorisation has none.
    Region<real> h;
    Region<real> tau;
    i64 has_h;
    i64 batch;
    i64 rows;
    i64 columns;
    i64 reflectors;
    Strides c_strides;
    Strides h_strides;
    i64 tau_stride;
    i64 lane_bits;
    // The columns that each matrix has threads for.
    i64 column_slots;
    i64 first_step;
    i64 end_step;
    i64 adjoint;
};
