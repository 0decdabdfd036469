// What the portable QR kernels share. They work in H, in global memory, on matrices of any height.
//
// A block works on one strip of columns and one chunk of rows. Sums over chunks pass through scratch and are
// added in order.
#pragma once

#include "../dense/real.cuh"

// The most reflectors in a block of them.
constexpr int WIDTH = 32;

// The part of a matrix that this block has.
struct Place {
    i64 matrix, strip, chunk, first_row, end_row;

    DEVICE Place(const Grid& grid, i64 block)
        : matrix(block / grid.chunks / grid.strips),
          strip(block / grid.chunks % grid.strips),
          chunk(block % grid.chunks),
          first_row(grid.top + chunk * grid.chunk_rows),
          end_row(min(first_row + grid.chunk_rows, grid.m)) {}
};

struct Matrix {
    real* first;
    i64 row_stride, column_stride;

    DEVICE Matrix(real* h, const Grid& grid, i64 matrix)
        : first(h + matrix * grid.strides.matrix), row_stride(grid.strides.row), column_stride(grid.strides.column) {}

    DEVICE real& operator()(i64 row, i64 column) const { return first[row * row_stride + column * column_stride]; }
};

// What one load from shared memory brings.
struct alignas(16) Four {
    real values[4];

    DEVICE real& operator[](int i) { return values[i]; }
    DEVICE real operator[](int i) const { return values[i]; }
};
