// The constants and arguments of `qr_publish`, written by `cargo xtask headers`.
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
    Region<float> h;
    Region<const float> tau;
    Region<char> published;
    // For each matrix and block, whether it is graded.
    Region<int> flags;
    Region<char> mail;
    i64 has_mail;
    Teams teams;
    i64 m;
    i64 reflectors;
    Strides h_strides;
    i64 tau_stride;
    i64 published_stride;
    i64 reversed;
};
