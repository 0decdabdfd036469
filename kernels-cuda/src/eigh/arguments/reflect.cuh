// The constants and arguments of `eigh_reflect`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
#define SHARED_BYTES 8192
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

struct ExchangeLayout {
    // The blocks of rows.
    i64 blocks;
    i64 products;
    i64 records;
    i64 forms;
    // From one matrix's to the next.
    i64 stride;
};

struct Arguments {
    Region<real> work;
    // V, W and V again, column-major.
    Region<real> panel;
    Region<real> exchange;
    Region<real> tau;
    Region<real> tridiagonal;
    i64 batch;
    i64 n;
    i64 pivot;
    Strides work_strides;
    ExchangeLayout layout;
};
