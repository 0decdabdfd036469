// The constants and arguments of `qr_gram_panel`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
#define SHARED_BYTES 34816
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
    // The panel, from its diagonal down.
    Region<real> h;
    Region<real> tau;
    // Column-major, 32 x 32.
    Region<real> t;
    Region<real> progress;
    Region<double> passed;
    i64 has_t;
    i64 batch;
    i64 rows;
    i64 columns;
    Strides h_strides;
    i64 tau_stride;
    i64 progress_stride;
    i64 passed_stride;
    // Those of a round: the top block, and then so many rows each.
    i64 tasks;
    i64 task_rows;
    i64 blocks_each;
};
