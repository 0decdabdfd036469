// Publishes the block reflectors of a finished factorisation, as strip.cu does on its way.
//
// The kernels that read them apply a block's first reflector first, which is the order of Q^T. For Q, each block's
// columns are `reversed`.
//
// A block is flagged as graded if its V has a small row or a run of small entries, or if a reflector is not as LAPACK
// makes them: orthogonal, and no longer than sqrt(2). Only then is every intermediate sure to fit f16.
//
// Preconditions: the cluster holds all rows, and the grid has a cluster for each block of each matrix.

#include "arguments/publish.cuh"
#include "strip_graded.cuh"
#include "strip_gram.cuh"

DEVICE bool is_usual(float tau, float squares) {
    constexpr float TOLERANCE = 0x1p-15f;
    return squares <= 2 + TOLERANCE && (tau == 0 || fabsf(tau * squares - 2) <= TOLERANCE);
}

// Whether this thread sees four small entries side by side, down a column or along a row. A small row of A leaves those
// under the reflectors of larger rows, though its entries under those of rows like itself are not small.
DEVICE bool has_small_run(const Strip& s) {
    constexpr u32 FIRST_ROWS = 0x1111;
    u32 runs = 0;
#pragma unroll
    for (int i = 0; i < TILES; ++i) {
        const u32 small = entries_below(s, i, -SMALL_BINADES), pairs = small & __shfl_xor_sync(ALL_LANES, small, 4);
        runs |= (pairs & __shfl_xor_sync(ALL_LANES, pairs, 8)) |
                (small & small >> 1 & small >> 2 & small >> 3 & FIRST_ROWS);
    }
    return runs != 0;
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, RESIDENT_BLOCKS) qr_publish(const Arguments args) {
    Strip s(*reinterpret_cast<StripShared*>(shared_memory()));
    const u32 job = s.job(args.teams), blocks = (args.reflectors + WIDTH - 1) / WIDTH;
    const i64 matrix = job / blocks;
    const int m = args.m, block = job % blocks, count = min(int(args.reflectors) - WIDTH * block, WIDTH);
    const int first = WIDTH * block + (args.reversed ? count - 1 : 0), step = args.reversed ? -1 : 1;
    const Columns h = {args.h.get() + matrix * args.h_strides.matrix + first * args.h_strides.column,
                       args.h_strides.row, step * args.h_strides.column, m, count};
    s.open_mailbox(args, job);
    s.first_tile = s.start_tile = 2 * block;
    s.end_tile = (m + 15) / 16;
    char* published = args.published.get() + matrix * args.published_stride + reflector_offset(block, s.end_tile);
#pragma unroll
    for (int i = 0; i < TILES; ++i)
        h.load(s.c[i], s.tile(i) < 0 ? m : 16 * s.tile(i));
#pragma unroll
    for (int at = 0; at < 4 * TILES; ++at) {
        const int i = at / 4, q = at % 4, column = s.g + 8 * q;
        if (s.tile(i) < 0) continue;
#pragma unroll
        for (int e = 0; e < 4; ++e) {
            const int below = 16 * s.tile(i) + 4 * s.t + e - (first + step * column);
            if (column < count && below <= 0) s.c[i][q][e] = below == 0;
        }
        publish_v(s, published, i, q, s.c[i][q]);
    }
    const float tau =
        s.own_column() < count ? args.tau.get()[matrix * args.tau_stride + first + step * s.own_column()] : 0;
    s.join();
    bool graded = has_small_row(s, 0, has_small_run(s));
    stage_as_v(s, FACTOR_SCALE);
    share_gram<WithTop::No>(s, 0);
    auto dot = [&](int j) { return gram_entry(s, j, s.own_column()) * (1 / (FACTOR_SCALE * FACTOR_SCALE)); };
    for (int j = s.warp; j < WIDTH; j += WARPS)
        record_for_t(s, j, __shfl_sync(ALL_LANES, tau, j % 8 * 4 + j / 8), dot(j));
    graded = __any_sync(ALL_LANES, graded || !is_usual(tau, dot(s.own_column())));
    if (s.rank == 0 && threadIdx.x == 0) args.flags.get()[job] = graded;
    __syncthreads();  // every column has been recorded
    publish_t(s, published);
    s.leave();
}
