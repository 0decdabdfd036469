// The constants and arguments of `experts_stage_fp4`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
// The most rows in a group.
#define ROWS 192
#endif

#include "../../experts/groups.cuh"

struct Arguments {
    Region<const uint4> a;
    Region<uint4> codes;
    Region<char> scales;
    // The groups, and then the order.
    Region<const Group> groups;
    i64 k_blocks;
    i64 group_count;
    // The consecutive rows of C that come from one row of A.
    i64 fan_out;
    i64 scale_carry;
};
