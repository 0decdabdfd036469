// Moves a strip's tiles between global memory and registers, and scales them.
#pragma once

#include "strip_state.cuh"

// A tile is parked in 2 KiB of shared memory, column after column.
DEVICE void park(const float (&tile)[4][4], void* room) {
#pragma unroll
    for (int q = 0; q < 4; ++q)
        static_cast<float4*>(room)[32 * q + threadIdx.x % 32] =
            make_float4(tile[q][0], tile[q][1], tile[q][2], tile[q][3]);
}

DEVICE void unpark(float (&tile)[4][4], const void* room) {
#pragma unroll
    for (int q = 0; q < 4; ++q) {
        const float4 four = static_cast<const float4*>(room)[32 * q + threadIdx.x % 32];
        tile[q][0] = four.x;
        tile[q][1] = four.y;
        tile[q][2] = four.z;
        tile[q][3] = four.w;
    }
}

// Some columns of a matrix in global memory.
struct ColumnsPlace {
    float* strip;
    i64 row_stride, column_stride;
    int rows, columns;

    // So many rows that follow these.
    DEVICE ColumnsPlace below(int count) const {
        return {strip + rows * row_stride, row_stride, column_stride, count, columns};
    }
};

// Moves their tiles. A tile's four rows of a column move as one vector where they can.
//
// If UNALIGNED, H's columns are contiguous but do not start at multiples of 16 bytes. Half a warp then
// moves each column of a tile, which changes hands where it is parked.
struct Columns : ColumnsPlace {
    const int lane = opaque(threadIdx.x) & 31;

    DEVICE bool has_vectors() const {
        return !UNALIGNED && row_stride == 1 && (column_stride | rows) % 4 == 0 && u64(strip) % 16 == 0;
    }
    DEVICE bool changes_hands() const { return UNALIGNED && row_stride == 1; }

    // Calls move(value, address, is_inside) on this thread's 16 entries of the tile at `first_row`.
    template <typename Move>
    DEVICE void each_entry(float (&tile)[4][4], int first_row, bool halves, Move move) const {
        const int row = first_row + (halves ? lane % 16 : lane % 4 * 4), column = halves ? lane / 16 : lane / 4;
        const i64 step = halves ? 2 * column_stride : row_stride;
        float* at = strip + row * row_stride + column * column_stride;
#pragma unroll
        for (int q = 0; q < 4; ++q, at += 8 * column_stride) {
#pragma unroll
            for (int e = 0; e < 4; ++e)
                move(tile[q][e], at + e * step,
                     column + 8 * q + (halves ? 2 * e : 0) < columns && row + (halves ? 0 : e) < rows);
        }
    }

    // The same on four vectors.
    template <typename Move>
    DEVICE void each_vector(float (&tile)[4][4], int first_row, Move move) const {
        const int row = first_row + lane % 4 * 4, column = lane / 4;
        float* at = strip + row + column * column_stride;
#pragma unroll
        for (int q = 0; q < 4; ++q, at += 8 * column_stride)
            move(tile[q], reinterpret_cast<float4*>(at), column + 8 * q < columns && row < rows);
    }

    // Starts to read a tile, with zeros beyond the edges. `arrange` must follow.
    DEVICE void load(float (&tile)[4][4], int first_row) const {
        if (!has_vectors())
            return each_entry(tile, first_row, changes_hands(),
                              [](float& x, const float* at, bool inside) { x = inside ? *at : 0; });
        each_vector(tile, first_row, [](float (&x)[4], const float4* at, bool inside) {
            const float4 four = inside ? *at : make_float4(0, 0, 0, 0);
            x[0] = four.x;
            x[1] = four.y;
            x[2] = four.z;
            x[3] = four.w;
        });
    }

    // Asks L2 for a tile. A lane has a column of it, or half a row.
    DEVICE void prefetch(int tile) const {
        const bool by_columns = row_stride < column_stride;
        const int row = 16 * tile + (by_columns ? 0 : lane / 2), column = by_columns ? lane : lane % 2 * 16;
        if (row < rows && column < columns) prefetch_l2(strip + row * row_stride + column * column_stride);
    }

    DEVICE void arrange(float (&tile)[4][4], void* room) const {
        if (!changes_hands()) return;
#pragma unroll
        for (int at = 0; at < 16; ++at)
            static_cast<float*>(room)[32 * at + lane] = tile[at / 4][at % 4];
        __syncwarp();
        unpark(tile, room);
        __syncwarp();  // the room is free again
    }

    // Writes a tile, which may change hands in `room`.
    DEVICE void store(float (&tile)[4][4], int first_row, void* room) const {
        if (UNALIGNED) {
            park(tile, room);
            __syncwarp();
#pragma unroll
            for (int at = 0; at < 16; ++at)
                tile[at / 4][at % 4] = static_cast<const float*>(room)[32 * at + lane];
        }
        if (!has_vectors())
            return each_entry(tile, first_row, UNALIGNED, [](float x, float* at, bool inside) {
                if (inside) *at = x;
            });
        each_vector(tile, first_row, [](const float (&x)[4], float4* at, bool inside) {
            if (inside) *at = make_float4(x[0], x[1], x[2], x[3]);
        });
    }
};

// The strip of one of some m x n matrices that starts at `column`.
template <typename Float>
DEVICE Columns strip_of(const Region<Float>& matrices, const Strides& strides, i64 m, i64 n, i64 matrix, i64 column) {
    return {const_cast<float*>(matrices.get()) + matrix * strides.matrix + column * strides.column, strides.row,
            strides.column, int(m), int(min(n - column, i64(WIDTH)))};
}

// Multiplies each column by two to the `exponent` of the lane that speaks for it.
DEVICE void rescale_columns(Strip& s, int exponent) {
#pragma unroll
    for (int q = 0; q < 4; ++q) {
        const int by = __shfl_sync(ALL_LANES, exponent, 4 * s.g + q);
#pragma unroll
        for (int i = 0; i < TILES; ++i) {
#pragma unroll
            for (int e = 0; e < 4; ++e)
                s.c[i][q][e] = scale_by(s.c[i][q][e], by);
        }
    }
    if (TAILED) s.tail().exponent += exponent;
}

// Scales the columns, and returns the exponent of this lane's `own_column`.
DEVICE int scale_columns(Strip& s, int top_exponent) {
    float largest[4] = {};
#pragma unroll
    for (int q = 0; q < 4; ++q) {
        if (TAILED) largest[q] = s.of_column(s.tail().largest, q);
#pragma unroll
        for (int i = 0; i < TILES; ++i) {
#pragma unroll
            for (int e = 0; e < 4; ++e)
                largest[q] = fmaxf(largest[q], fabsf(s.c[i][q][e]));
        }
    }
    const int exponent = exponent_below(top_exponent, __float_as_uint(s.reduce(largest, Largest{}).x));
    rescale_columns(s, exponent);
    return exponent;
}
