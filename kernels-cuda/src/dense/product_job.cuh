// A product's work is cut into jobs: one tile of C over one split of K. The kernel's arguments must come first.
#pragma once

#include "product_tiles.cuh"

template <int SIDE, int DEPTH, int LOADING_THREADS>
struct Job {
    struct Stage {
        Tile<SIDE, DEPTH, A_K_MAJOR> a;
        Tile<SIDE, DEPTH, B_K_MAJOR> b;
    };

    Loader<SIDE, DEPTH, A_K_MAJOR, LOADING_THREADS> a;
    Loader<SIDE, DEPTH, B_K_MAJOR, LOADING_THREADS> b;
    real* c;  // the tile's first entry
    i64 first_k, end_k;

    // Neighbouring jobs go along the shorter side, so that they share their part of the larger operand.
    DEVICE static Job numbered(const Arguments& args, u32 index) {
        const u32 down = (args.m + SIDE - 1) / SIDE, across = (args.n + SIDE - 1) / SIDE, shorter = min(down, across);
        const u32 tile = index % (down * across), split = index / (down * across) % u32(args.splits);
        const i64 matrix = index / (down * across) / u32(args.splits);
        const i64 first_row = i64(SIDE) * (down == shorter ? tile % shorter : tile / shorter);
        const i64 first_column = i64(SIDE) * (down == shorter ? tile / shorter : tile % shorter);
        const i64 first_k = split * args.split_depth;
        Job job = {{args.a.get(), args.left, matrix, first_row, args.m},
                   {args.b.get(), args.right, matrix, first_column, args.n},
                   args.c.get() + place_of(args.c_strides, matrix, first_row, first_column) + split * args.split_stride,
                   first_k,
                   min(first_k + args.split_depth, args.k)};
        job.a.narrow(job.first_k, job.end_k);
        job.b.narrow(job.first_k, job.end_k);
        return job;
    }

    // Starts to load the part of K from `k`, with zeros from `end` on.
    DEVICE void load(Stage& stage, i64 k, i64 end) const {
        a.load(stage.a, k, end);
        b.load(stage.b, k, end);
    }
};
