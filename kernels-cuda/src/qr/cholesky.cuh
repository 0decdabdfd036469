// What the two kernels of the search for pivots by Cholesky share.
//
// Cholesky with diagonal pivoting on G = A^T A picks the columns that Householder's search picks on A: after each step,
// G's diagonal holds the squares of what is left of each column. In f64 it resolves as much of an f32 column as
// Householder does in f32, and nearly all of its work is in products.
//
// The columns that no earlier panel has taken are *live*. They are listed in ascending order, and a column's *place* is
// that in the list. G and a panel's part of the factor L go by places, so G shrinks until L2 holds it.
#pragma once

constexpr int PANEL = 32;
// The share of a column's squares below which what is left of it is rounding: two f32 epsilons, squared.
constexpr double NOISE = 0x1p-44;

// One matrix's state.
struct Cholesky {
    i64 n;
    double* gram;    // n x n
    double* factor;  // [PANEL][place]
    double* left;    // for each column, the squares of what is left of it, and no less than its floor
    double* floors;
    int* lists;    // the live columns before each even panel, and then before each odd one
    int* origins;  // for each place, the column's place in the panel before

    DEVICE Cholesky(const Arguments& args, i64 matrix)
        : n(args.n),
          gram(args.values.get() + matrix * n * (n + PANEL + 2)),
          factor(gram + n * n),
          left(factor + PANEL * n),
          floors(left + n),
          lists(args.lists.get() + matrix * 3 * n),
          origins(lists + 2 * n) {}

    // The list for the panel that starts after so many pivots.
    DEVICE int* live(int taken) const { return lists + taken / PANEL % 2 * n; }

    // That panel's entry of G for two places. Even panels have the lower triangle and odd ones the upper, turned round.
    // The diagonal is nobody's.
    DEVICE double& entry(int taken, int first, int second) const {
        const i64 below = max(first, second) + min(first, second) * n;
        return gram[taken / PANEL % 2 ? n * n - 1 - below : below];
    }
};
