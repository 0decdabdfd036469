// The constants and arguments of `qr_gather`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
#define THREADS 256
#endif

#include "../../dense/real.cuh"

struct Arguments {
    // By strip, chunk and value.
    Region<real> shares;
    i64 strips;
    i64 chunks;
    i64 values;
};
