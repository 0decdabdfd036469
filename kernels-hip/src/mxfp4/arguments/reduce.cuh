// The constants and arguments of `mxfp4_reduce`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define C_TYPE 0
#endif

#include "../../common.cuh"

struct Arguments {
    // By split, and then by output.
    Region<const float> partial_sums;
    Region<u16> c;
    i64 outputs;
    i64 splits;
};
