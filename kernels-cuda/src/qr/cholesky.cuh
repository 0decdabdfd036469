// What the two kernels of the search for pivots by Cholesky share.
//
// Cholesky with diagonal pivoting on G = A^T A picks the columns that Householder's search picks on A: after each step,
// G's diagonal holds the squares of what is left of each column. In f64 it resolves as much of an f32 column as
// Householder does in f32, and nearly all of its work is in products.
//
// G's lower triangle stays where it is. The columns that no earlier panel has taken are *live*. They are listed in
// ascending order, and a column's *place* is that in the list. A panel's part of the factor L has a row for each place.
#pragma once

constexpr int PANEL = 32;
// The share of a column's squares below which what is left of it is rounding: two f32 epsilons, squared.
constexpr double NOISE = 0x1p-44;

// One matrix's state.
struct Cholesky {
    i64 n;
    double* gram;    // column-major
    double* factor;  // [PANEL][place]
    double* left;    // for each column, the squares of what is left of it, and no less than its floor
    double* floors;
    int* lists;  // the live columns before each even panel, and then before each odd one

    DEVICE Cholesky(const Arguments& args, i64 matrix)
        : n(args.n),
          gram(args.values.get() + matrix * n * (n + PANEL + 2)),
          factor(gram + n * n),
          left(factor + PANEL * n),
          floors(left + n),
          lists(args.lists.get() + matrix * 2 * n) {}

    // The list for the panel that starts after so many pivots.
    DEVICE int* live(int taken) const { return lists + taken / PANEL % 2 * n; }
};
