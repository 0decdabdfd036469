// The constants and arguments of `experts_combine`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#endif

#include "../../common.cuh"

struct Arguments {
    // By token, then by choice, and then by column.
    Region<const float> outputs;
    // The ids.
    Region<const u32> routing;
    Region<const char> gates;
    Region<char> c;
    i64 tokens;
    i64 columns;
    i64 top_k;
    i64 experts;
    // The 32-bit words of an id.
    i64 index_words;
    i64 gates_type;
    i64 c_type;
};
