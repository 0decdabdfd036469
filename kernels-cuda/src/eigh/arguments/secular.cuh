// The constants and arguments of `eigh_secular`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
#define APPROXIMATE 1
#endif

#include "../../dense/real.cuh"

enum RealColumn : i64 { SORTED_VALUE = 0, SORTED_WEIGHT = 1, COSINE = 2, SINE = 3, POLE = 4, WEIGHT = 5, ORIGIN = 6, OFFSET = 7, EIGENVALUE = 8 };

enum IntegerColumn : i64 { POLE_COUNT = 0, ROW = 1, SLOT = 2, SLOT_BY_RANK = 3 };

struct Level {
    i64 batch;
    i64 n;
    // The rows of each node but the last.
    i64 width;
    i64 reals_stride;
    i64 integers_stride;
};

struct Arguments {
    Region<real> reals;
    Region<int> integers;
    Region<real> tridiagonal;
    Level level;
};
