// The products of cholesky.cuh's search, on the f64 tensor cores. If it STARTS, G = A^T A, and the rest of the state is
// set up. Otherwise the next panel's G is the last one's less L L^T.
//
// A block has 64 x 64 places, and each of its warps a quarter. With g = lane / 4 and t = lane % 4, a thread loads
// entries 4t to 4t + 3 of each 16 of K, for the places g + 8i. The order within K is free, so nothing changes hands.

#include "arguments/cholesky_gram.cuh"
#include "../ptx.cuh"
#include "cholesky.cuh"

constexpr int TILE = 64, QUARTER = TILE / 2, DEPTH = 16;

// This thread's part of an operand, for columns that had these places.
DEVICE void load(double (&x)[4][4], const Arguments& args, const Cholesky& c, i64 matrix, const int (&origins)[4],
                 int k) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int place = origins[i];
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
    auto origin = [&](int place) { return STARTS ? min(place, places - 1) : c.origins[min(place, places - 1)]; };
    int rows[4], loaded_columns[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        rows[i] = origin(top + g + 8 * i);
        loaded_columns[i] = origin(side + g + 8 * i);
    }
    double sums[2][4][4] = {};  // [16 places down][8 across]
#pragma unroll
    for (int at = 0; at < 32 && !STARTS; ++at) {
        const int i = at / 16, j = at / 4 % 4, e = at % 4;
        sums[i][j][e] = -c.entry(args.taken - PANEL, rows[2 * i + e / 2], origin(side + 8 * j + 2 * t + e % 2));
    }

#pragma unroll 1
    for (int k = 4 * t; k - 4 * t < (STARTS ? args.rows : PANEL); k += DEPTH) {
        double down[4][4], across[4][4];
        load(down, args, c, matrix, rows, k);
        load(across, args, c, matrix, loaded_columns, k);
#pragma unroll
        for (int at = 0; at < 16; ++at) {
            const int e = at / 8 * 2, i = at / 4 % 2 * 2, j = at % 4;
            mma_f64(sums[i / 2][j], {down[i][e], down[i + 1][e], down[i][e + 1], down[i + 1][e + 1]},
                    {across[j][e], across[j][e + 1]});
        }
    }

#pragma unroll
    for (int at = 0; at < 32; ++at) {
        const int i = at / 16, j = at / 4 % 4, e = at % 4;
        const int down = top + 16 * i + g + e / 2 * 8, across = side + 8 * j + 2 * t + e % 2;
        const double sum = sums[i][j][e];
        if (down >= places) continue;
        if (across < down) c.entry(args.taken, down, across) = STARTS ? sum : -sum;
        if (!STARTS || across != down) continue;
        const double squares = isfinite(sum) ? sum : 0;
        c.left[down] = squares;
        c.floors[down] = squares * NOISE;
        c.live(0)[down] = down;
    }
}
