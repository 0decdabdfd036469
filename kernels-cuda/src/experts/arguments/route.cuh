// The constants and arguments of `experts_route`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define MOST_EXPERTS 1024
#endif

#include "../../experts/groups.cuh"

enum RoutingKind : i64 { SINGLE = 0, COUNTS = 1, IDS = 2 };

struct Arguments {
    // The counts or the ids.
    Region<const u32> routing;
    // The groups, and then the order.
    Region<Group> groups;
    // Where counts may leave rows out, the result, in which those are zeroed.
    Region<u16> c;
    i64 has_routing;
    i64 has_c;
    RoutingKind kind;
    // The 32-bit words of a count or an id.
    i64 index_words;
    i64 rows;
    i64 experts;
    // The most rows in a group.
    i64 group_rows;
    i64 group_count;
    // The 16-bit halves in a row of `c`, or 0.
    i64 c_halves;
    // The counted rows that earlier launches have taken. CUDA takes all rows at once, so there it is 0.
    i64 earlier_rows;
};
