// The constants and arguments of `dense_product_tcgen05`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define SHARED_BYTES 213056
#define A_K_MAJOR 1
#define B_K_MAJOR 1
// These two are for the loaders that it shares.
#define DOUBLE 0
#define TENSOR_CORES 1
#endif

#include "../../dense/real.cuh"

enum Form : i64 { GENERAL = 0, LOWER = 1, UPPER = 2 };

struct Strides {
    // From one matrix to the next.
    i64 matrix;
    // From one row to the next.
    i64 row;
    // From one column to the next.
    i64 column;
};

struct Operand {
    Strides strides;
    Form form;
    // Whether its diagonal is taken to be 1.
    i64 unit;
};

struct Arguments {
    Region<const real> a;
    Region<const real> b;
    // C, or the partial products if K is split.
    Region<real> c;
    i64 m;
    i64 n;
    i64 k;
    Operand left;
    Operand right;
    Strides c_strides;
    i64 splits;
    i64 split_depth;
    i64 split_stride;
    i64 adds;
    i64 negates;
    // The tiles of every matrix, for every split.
    i64 jobs;
};
