// What the blocks of gram_panel.cu share, in global and in shared memory.
#pragma once

#include "../ptx.cuh"
#include "t_doubling.cuh"

constexpr int WIDTH = 32, THREADS = 256, WARPS = THREADS / 32;

// A Gram matrix is the six tiles of 16 x 8 that reach its upper triangle, each as the tensor cores leave it.
constexpr int GRAM_TILES = 6, GRAM_VALUES = GRAM_TILES * 4 * 32;

DEVICE constexpr int tile_row(int tile) { return tile < 4 ? 0 : 16; }
DEVICE constexpr int tile_column(int tile) { return 8 * (tile < 4 ? tile : tile - 2); }

// One matrix's progress. It starts as zeros.
struct Progress {
    u32 tickets;  // the tasks that have been taken, over all rounds
    u32 ended;    // those that have been done
    // The rounds that may start after the first, times 2, plus 1 once the last of them is known.
    u32 opened;
    u32 finished;  // the columns that are reflectors once the open round has applied its mixture
    u32 boosted;   // a bit for each column that has been multiplied by GRAM_BOOST
    u32 unused[3];
};

// What one matrix's rounds pass on.
struct Passed {
    // [column][row]. The rows below the top block are to be multiplied by this, from the right.
    double mixture[WIDTH][WIDTH];
    double shares[1][GRAM_VALUES];  // and one more for each further task
};

struct GramShared {
    union {
        double warps[WARPS / 2][GRAM_VALUES];
        struct {
            double gram[WIDTH][WIDTH + 1];
            double below[WIDTH];  // the diagonal of the Gram matrix of the rows below the top block
            // [step % 2][the Gram matrix, the top block, the mixture, the combination]: the column in hand.
            double columns[2][4][WIDTH];
            double pivot_row[WIDTH];
            Doubling<WIDTH> t;
        } leader;
    };
    double mixture[WIDTH][WIDTH + 4];
    u32 ticket, opened, finished;
};

static_assert(sizeof(GramShared) <= SHARED_BYTES, "the planner's size is out of date");

// One matrix's panel, from its diagonal down.
struct Panel {
    real* first;
    i64 row_stride, column_stride, rows;
    int columns;

    DEVICE real& operator()(i64 row, int column) const { return first[row * row_stride + column * column_stride]; }
};
