// The constants and arguments of `eigh_bisect`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
#define APPROXIMATE 1
#endif

#include "../../dense/real.cuh"

struct Arguments {
    Region<const real> tridiagonal;
    Region<real> values;
    i64 batch;
    i64 n;
};
