// What the kernels of a merge share. crates/eigh/src/steps/merge.rs has the mathematics, and names the tables' columns.
#pragma once

#include "common.cuh"

constexpr int THREADS = 64;
// Long sums and products go by chunks of so many terms, or the many small ones would each be rounded away.
constexpr int CHUNK = 64;

// The rows of one matrix that two solved halves have between them. The second may be short, or empty.
struct Node {
    i64 matrix;
    int n, start, size, half;
    real* reals;
    int* integers;

    DEVICE Node(const Arguments& args, i64 matrix, int row)
        : matrix(matrix),
          n(args.level.n),
          start(row - row % int(args.level.width)),
          size(min(int(args.level.width), n - start)),
          half(min(int(args.level.width) / 2, size)),
          reals(args.reals.get() + matrix * args.level.reals_stride + start),
          integers(args.integers.get() + matrix * args.level.integers_stride + start) {}

    DEVICE real* operator[](RealColumn column) const { return reals + column * n; }
    DEVICE int* operator[](IntegerColumn column) const { return integers + column * n; }

    // The poles that were not deflated. They have the first slots, in ascending order.
    DEVICE int poles() const { return *(*this)[POLE_COUNT]; }
};

// For a kernel with a thread for each row of each matrix.
struct Place {
    i64 matrix;
    int row;

    DEVICE explicit Place(const Level& level)
        : matrix((folded_block() * THREADS + threadIdx.x) / level.n),
          row((folded_block() * THREADS + threadIdx.x) % level.n) {}
};
