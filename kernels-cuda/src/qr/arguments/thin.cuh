// The constants and arguments of `qr_thin`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define WARPS 16
#define COLUMNS 7
#define HELD_ROWS 6
#define SHARED_BYTES 2048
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
    Region<const float> a;
    Region<float> h;
    Region<float> tau;
    Region<char> mail;
    i64 batch;
    i64 m;
    Strides a_strides;
    Strides h_strides;
    // Columns are scaled to magnitudes below 2 to this power.
    i64 top_exponent;
};
