// What the launches of a panel pass to each other. Rows go in blocks of TILE, and are padded to whole blocks.
#pragma once

#include "common.cuh"

constexpr int TILE = 64;
// The reflectors of a panel.
constexpr int PANEL = 32;
// A block's sums over its rows: those of V^T x, those of W^T x, and x^T x.
constexpr int SQUARES = 2 * PANEL, RECORD = SQUARES + 1;

// One matrix's. A launch reads the column and records of its own pivot, and writes those of the next.
struct Exchange {
    real* const first;
    const ExchangeLayout& layout;

    DEVICE Exchange(real* all, const ExchangeLayout& layout, i64 matrix)
        : first(all + matrix * layout.stride), layout(layout) {}

    DEVICE int blocks() const { return layout.blocks; }
    DEVICE int rows() const { return blocks() * TILE; }

    // Column `pivot - 1` of the reduced matrix, from row `pivot` down: alpha, and then x.
    DEVICE real* column(int pivot) const { return first + pivot % 2 * rows(); }
    DEVICE real* records(int pivot) const { return first + layout.records + pivot % 2 * blocks() * RECORD; }
    // What each block of x adds to A x.
    DEVICE real* products(int block) const { return first + layout.products + i64(block) * rows(); }
    // What each tile of A adds to x^T A x.
    DEVICE real* forms() const { return first + layout.forms; }
};
