// The constants and arguments of `mxfp4_lower_flags`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#endif

#include "../../common.cuh"

struct Arguments {
    Region<u32> flags;
    i64 count;
};
