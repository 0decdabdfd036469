// The constants and arguments of `qr_complex_leaf`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
#define LEAF 8
#define ROWS_EACH 8
#define SHARED_BYTES 1296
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
    Region<real> tau;
    i64 rows;
    i64 columns;
    Strides c_strides;
    i64 tau_stride;
    // The first column of the leaf that is applied.
    i64 first_of_leaf;
    // That of the first leaf that is stored, and the number of those.
    i64 first_written;
    i64 writers;
};
