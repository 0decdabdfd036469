// The constants and arguments of `qr_strip`, written by `cargo xtask headers`.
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
// Whether the strip has more rows than its team holds.
#define TAILED 0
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
    Region<const float> a;
    Region<float> h;
    Region<float> tau;
    // A lone strip needs none, unless it has a tail or `keeps_rows`.
    Region<char> scratch;
    Region<char> mail;
    i64 has_scratch;
    i64 has_mail;
    Teams teams;
    // The rows that are held in registers, and those below them.
    i64 m;
    i64 tail_rows;
    i64 n;
    Strides a_strides;
    Strides h_strides;
    i64 scratch_stride;
    i64 reflectors_offset;
    i64 tails_offset;
    // Whether graded strips are looked for, and updated in f32.
    i64 keeps_rows;
    i64 first_strip;
    i64 strip_step;
    i64 strips;
    // The block reflectors to apply.
    i64 first_block;
    i64 end_block;
    // Whether to factor the strip afterwards. It is then `end_block`.
    i64 factor;
    // Whether only the last of those blocks need wait for the launch before.
    i64 starts_early;
    // Whether the launch that factors the next strip is such a one.
    i64 next_starts_early;
    // Columns are scaled to magnitudes below 2 to this power.
    i64 top_exponent;
};
