// The products of cholesky.cuh's search, on the f64 tensor cores. If it STARTS, G = A^T A, and the rest of the state is
// set up. Otherwise G -= L L^T, for the columns that were live before the panel.
//
// A block has 64 x 64 places, and each of its warps a quarter. With g = lane / 4 and t = lane % 4, a thread loads
// entries 4t to 4t + 3 of each 16 of K, for the places g + 8i. The order within K is free, so nothing changes hands.

#include "arguments/cholesky_gram.cuh"
#include "../ptx.cuh"
#include "cholesky.cuh"

constexpr int TILE = 64, QUARTER = TILE / 2, DEPTH = 16;

// This thread's part of an operand, for the places from `first` on.
DEVICE void load(double (&x)[4][4], const Arguments& args, const Cholesky& c, i64 matrix, int first, int k) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int place = min(i64(first + 8 * i), c.n - args.taken - 1);
        if (STARTS) {
            const float* const at =
                args.work.get() + matrix * args.work_strides.matrix + place * args.work_strides.column + k;
            const float4 four = k < args.rows ? *reinterpret_cast<const float4*>(at) : make_float4(0, 0, 0, 0);
            const float entries[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
            for (int e = 0; e < 4; ++e)
                x[i][e] = k + e < args.rows ? entries[e] : 0;
        } else {
#pragma unroll
            for (int e = 0; e < 4; ++e)
                x[i][e] = c.factor[(k + e) * c.n + place];
        }
    }
}

extern "C" __global__ void __launch_bounds__(128, 3) qr_cholesky_gram(const Arguments args) {
    grid_dependency_wait();
    const int places = args.n - args.taken, tiles = (places + TILE - 1) / TILE;
    const i64 matrix = folded_block() / (tiles * tiles);
    const int tile = folded_block() % (tiles * tiles), warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4,
              t = threadIdx.x % 4;
    const int top = tile % tiles * TILE + warp % 2 * QUARTER, side = tile / tiles * TILE + warp / 2 * QUARTER;
    if (matrix >= args.batch || top < side || top >= places) return;
    const Cholesky c(args, matrix);

    // A place beyond the last stands for the last, so that loads need no branch and are all in flight at once.
    int* const live = c.live(args.taken);
    auto column_at = [&](int place) { return STARTS ? min(place, places - 1) : live[min(place, places - 1)]; };
    int rows[4], columns[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        if (i < 4) rows[i] = column_at(top + g + 8 * i);
        columns[i] = column_at(side + 2 * t + i / 2 * 8 + i % 2);
    }
    double sums[2][4][4] = {};  // [16 places down][8 across]
    // Calls visit(sum, stored, is_wanted, diagonal), where `diagonal` is the entry's column if it is on that, or -1.
    auto each_entry = [&](auto visit) {
#pragma unroll
        for (int at = 0; at < 32; ++at) {
            const int i = at / 16, j = at / 4 % 4, e = at % 4;
            const int row = rows[2 * i + e / 2], column = columns[2 * j + e % 2];
            const int down = top + 16 * i + g + e / 2 * 8, across = side + 8 * j + 2 * t + e % 2;
            visit(sums[i][j][e], c.gram[row + column * c.n], across <= down && down < places, row == column ? row : -1);
        }
    };
    if (!STARTS) each_entry([](double& sum, double stored, bool, int) { sum = -stored; });

#pragma unroll 1
    for (int k = 4 * t; k - 4 * t < (STARTS ? args.rows : PANEL); k += DEPTH) {
        double down[4][4], across[4][4];
        load(down, args, c, matrix, top + g, k);
        load(across, args, c, matrix, side + g, k);
#pragma unroll
        for (int at = 0; at < 16; ++at) {
            const int e = at / 8 * 2, i = at / 4 % 2 * 2, j = at % 4;
            mma_f64(sums[i / 2][j], {down[i][e], down[i + 1][e], down[i][e + 1], down[i + 1][e + 1]},
                    {across[j][e], across[j][e + 1]});
        }
    }

    // Or the compiler would keep every entry's address through the loop.
#pragma unroll
    for (int& row : rows)
        row = opaque(row);
    each_entry([&](double sum, double& stored, bool is_wanted, int diagonal) {
        if (!is_wanted) return;
        stored = STARTS ? sum : -sum;
        if (!STARTS || diagonal < 0) return;
        const double squares = isfinite(sum) ? sum : 0;
        c.left[diagonal] = squares;
        c.floors[diagonal] = squares * NOISE;
        live[diagonal] = diagonal;
    });
}
