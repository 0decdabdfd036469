// The constants and arguments of `experts_stage_fp8`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#endif

#include "../../experts/groups.cuh"

struct Arguments {
    Region<const uint4> a;
    Region<uint4> staged;
    // For each place in the order.
    Region<float> row_scales;
    // The groups, and then the order.
    Region<const Group> groups;
    i64 k_blocks;
    i64 group_count;
    // The consecutive rows of C that come from one row of A.
    i64 fan_out;
};
