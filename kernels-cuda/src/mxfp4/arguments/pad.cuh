// The constants and arguments of `mxfp4_pad`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#endif

#include "../../common.cuh"

struct Arguments {
    Region<const uint4> a;
    Region<uint4> padded;
    i64 rows;
    // Those of a row.
    i64 vectors;
    i64 padded_vectors;
};
