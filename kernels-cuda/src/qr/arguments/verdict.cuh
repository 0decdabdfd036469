// The constants and arguments of `qr_verdict`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
#define THREADS 32
#endif

#include "../../dense/real.cuh"

enum Code : i64 { SOLVED = 0, ILL_CONDITIONED = 1, NOT_FINITE = 2, OVERFLOW = 3 };

struct Strides {
    // From one matrix to the next.
    i64 matrix;
    // From one row to the next.
    i64 row;
    // From one column to the next.
    i64 column;
};

struct Words {
    // The low half of an f64.
    i64 low;
    // Its high half, or an f32.
    i64 high;
};

struct Arguments {
    // Without it there are no probes, and no problem is ill conditioned.
    Region<const real> r;
    // The norms of R's columns, and then those of the probes.
    Region<const real> a_notes;
    // The peaks of B's columns, those of X's, and the norms of the residuals, which are all scaled as B was.
    Region<real> b_notes;
    // What the norms of the residuals are multiplied by.
    Region<const real> ridge_root;
    Region<real> residuals;
    Region<int> status;
    i64 has_r;
    i64 has_b_notes;
    i64 has_ridge_root;
    i64 has_residuals;
    i64 batch;
    i64 n;
    i64 sides;
    Strides r_strides;
    i64 a_notes_stride;
    i64 ridge_root_stride;
    Words rcond;
};
