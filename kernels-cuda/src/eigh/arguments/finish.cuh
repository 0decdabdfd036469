// The constants and arguments of `eigh_finish`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
#endif

#include "../../dense/real.cuh"

struct Arguments {
    Region<const real> found;
    Region<const real> peak;
    Region<real> values;
    // Contiguous, in either order.
    Region<real> vectors;
    i64 has_vectors;
    i64 batch;
    i64 n;
    i64 found_stride;
};
