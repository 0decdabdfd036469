// The constants and arguments of `qr_reflect`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define WARPS 8
// The tiles of 16 rows in a warp.
#define TILES 4
#define CLUSTERED 0
#define TEAMED 0
#define RESIDENT_BLOCKS 2
#define SHARED_BYTES 104960
// Whether H's columns are contiguous, but do not start at multiples of 16 bytes.
#define UNALIGNED 0
// Whether block reflectors are applied from the last to the first.
#define DESCENDS 0
#endif

#include "../../common.cuh"

struct Teams {
    // The strips that earlier launches of the same work have taken.
    i64 first_job;
    i64 mailbox_bytes;
};

struct Strides {
    // From one matrix to the next.
    i64 matrix;
    // From one row to the next.
    i64 row;
    // From one column to the next.
    i64 column;
};

struct Arguments {
    Region<float> c;
    Region<const float> h;
    Region<const float> tau;
    Region<const char> published;
    Region<const int> flags;
    Region<char> mail;
    i64 has_mail;
    Teams teams;
    i64 m;
    i64 n;
    i64 reflectors;
    Strides c_strides;
    Strides h_strides;
    i64 tau_stride;
    i64 published_stride;
    i64 top_exponent;
    // Whether C starts as the identity, whatever it holds.
    i64 identity;
    // Whether graded strips are looked for, and updated in f32.
    i64 keeps_rows;
};
