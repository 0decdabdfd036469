// The constants and arguments of `eigh_symv`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
#define SHARED_BYTES 7200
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
    Region<const real> work;
    Region<real> exchange;
    i64 batch;
    i64 n;
    i64 pivot;
    Strides work_strides;
    ExchangeLayout layout;
};
