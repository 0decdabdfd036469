// The constants and arguments of `mxfp4_tensor_scale`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#endif

#include "../../common.cuh"

struct Arguments {
    // Unless the scale is given, they start as the rows' peaks.
    Region<u32> tensor_scales;
    i64 rows;
    // The bits of the scale, or 0.
    i64 given;
};
