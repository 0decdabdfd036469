// Products with a panel's V, a K-slice of 32 rows at a time, in blocks of 128 threads.
//
// A slice is [column][8] of Four, each with every eighth row. A thread makes a 4 x 4 tile: every eighth row from its
// `quad`, of four neighbouring columns. In a launch with both stages a panel is one chunk. Otherwise the first leaves
// each chunk's share of V^T C in scratch, for the second to add up.
#pragma once

#include "portable.cuh"

constexpr int SLICE = 32, QUADS = 8;

// The last is padding.
using Column = Four[QUADS + 1];

struct Tile {
    Four columns[4] = {};

    // Adds a b, or a^T b.
    template <bool TRANSPOSED>
    DEVICE void add(const Tile& a, const Tile& b) {
#pragma unroll
        for (int at = 0; at < 64; ++at) {
            const int i = at % 4, j = at / 4 % 4, k = at / 16;
            columns[j][i] = fused(TRANSPOSED ? a.columns[i][k] : a.columns[k][i], b.columns[j][k], columns[j][i]);
        }
    }

    DEVICE void operator+=(const Tile& other) {
#pragma unroll
        for (int at = 0; at < 16; ++at)
            columns[at / 4][at % 4] += other.columns[at / 4][at % 4];
    }
};

struct Slices {
    const Arguments& args;
    Column* const v = reinterpret_cast<Column*>(shared_memory());
    const Place at{args.grid, folded_block()};
    // Neighbouring threads read the same V, which halves the work of an H100's shared memory.
    const int quad = threadIdx.x / 2 % QUADS, group = threadIdx.x / 16 * 2 + threadIdx.x % 2;
    // Two reflectors of the next slice, as they are stored.
    Four next[2];

    // Rows beyond the end repeat the last, and meet zeros in V.
    DEVICE i64 row(i64 start, int e) const { return min(start + quad + QUADS * e, at.end_row - 1); }

    DEVICE void fetch_v(i64 start) {
        const Matrix h(args.h.get(), args.grid, at.matrix);
#pragma unroll
        for (int i = 0; i < 8; ++i)
            next[i / 4][i % 4] =
                group + i / 4 * 16 < args.reflectors ? h(row(start, i % 4), args.grid.top + group + i / 4 * 16) : 0;
    }

    DEVICE void stage_v(i64 start) {
        if (start == args.grid.top || start + SLICE > at.end_row) {
#pragma unroll
            for (int i = 0; i < 8; ++i) {
                const i64 row = start + quad + QUADS * (i % 4), diagonal = args.grid.top + group + i / 4 * 16;
                if (row <= diagonal || row >= at.end_row)
                    next[i / 4][i % 4] = row == diagonal && group + i / 4 * 16 < args.reflectors;
            }
        }
        v[group][quad] = next[0];
        v[group + 16][quad] = next[1];
    }

    // This thread's tile of the staged V^T times `c`, or of V times it.
    template <bool TRANSPOSED>
    DEVICE Tile product(const Column* c) const {
        Tile sum;
#pragma unroll 2
        for (int k = 0; k < QUADS; ++k) {
            Tile a, b;
#pragma unroll
            for (int e = 0; e < 4; ++e) {
                a.columns[e] = TRANSPOSED ? v[quad + QUADS * e][k] : v[k + QUADS * e][quad];
                b.columns[e] = c[4 * group + e][k];
            }
            sum.add<TRANSPOSED>(a, b);
        }
        return sum;
    }

    DEVICE real& share(i64 chunk, int entry) const {
        return args.shares.get()[((folded_block() - at.chunk + chunk) * 16 + entry) * THREADS + threadIdx.x];
    }

    DEVICE void leave(const Tile& sum) const {
#pragma unroll
        for (int i = 0; i < 16; ++i)
            share(at.chunk, i) = sum.columns[i / 4][i % 4];
    }

    DEVICE Tile gather() const {
        Tile sum;
#pragma unroll 2
        for (i64 chunk = 0; chunk < args.unsummed; ++chunk) {
#pragma unroll
            for (int i = 0; i < 16; ++i)
                sum.columns[i / 4][i % 4] += share(chunk, i);
        }
        return sum;
    }
};
