// Stores bf16 C from threads that each have one column of it, as the lanes of tensor memory do.
#pragma once

#include "../ptx.cuh"

// Prepacked weights have the steps of a *run* of so many rows one after another.
constexpr int RUN_ROWS = 64;

// The row of the weights that a `thread` has, if they are prepacked: of every 16, the even ones come first.
DEVICE u32 prepacked_row(u32 thread) { return (thread & ~15) + thread % 8 * 2 + thread / 8 % 2; }

// Some rows of a warp's 32 columns, on their way through shared memory.
union alignas(16) Transposed {
    u16 rows[8][32];
    float sums[4][32];
};

// The lanes of a warp have 32 neighbouring columns, in any order.
struct ColumnStores {
    static constexpr int VECTOR = 16 / sizeof(u16);

    u16* const c;
    const i64 m, n, column;
    Transposed& transposed;
    const bool has_whole_vectors = (column | 31) < n && (u64(c) / 2 | n) % VECTOR == 0;

    // Short of an edge, each lane stores 16 bytes of one row. The warp must meet between two calls.
    template <int COUNT>
    DEVICE void store(i64 first_row, const float (&x)[COUNT]) const {
        if (has_whole_vectors) {
            const u32 own_row = threadIdx.x % 32 / 4, own_column = threadIdx.x % 4 * VECTOR;
#pragma unroll
            for (int e = 0; e < COUNT; ++e)
                transposed.rows[e][column % 32] = pack_bf16(x[e], 0);
            __syncwarp();
            if (own_row < COUNT && first_row + own_row < m)
                *reinterpret_cast<uint4*>(c + (first_row + own_row) * n + (column & ~31) + own_column) =
                    *reinterpret_cast<const uint4*>(&transposed.rows[own_row][own_column]);
            return;
        }
#pragma unroll
        for (int e = 0; e < COUNT; ++e) {
            if (first_row + e < m && column < n) c[(first_row + e) * n + column] = pack_bf16(x[e], 0);
        }
    }
};
