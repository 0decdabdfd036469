// Loads a strip of 32 columns, applies a run of block reflectors to it, and factors it if asked.
//
// A strip's first visit reads A and scales each column by a power of two, so that its norm is below
// 2^14 and fits f16 with room for every intermediate. Between visits the strip rests in H, scaled.
// Whichever visit finishes a row of R stores it unscaled.
//
// Preconditions: the cluster holds the rows from block `first_block` down, and the grid has a cluster for
// each of `strips` strips of each matrix. A may be H itself.

#include "arguments/strip.cuh"
#include "factoring.cuh"
#include "strip_apply.cuh"
#include "strip_factor.cuh"
#include "strip_graded.cuh"

// Parks and zeroes the tiles before `end`, unscaling those before `finished`.
DEVICE void retire_tiles(Strip& s, int finished, int end) {
#pragma unroll
    for (int i = 0; i < TILES; ++i) {
        const int tile = s.tile(i);
        if (tile < 0 || tile >= end) continue;
        if (tile < finished) {
#pragma unroll
            for (int q = 0; q < 4; ++q) {
                const int by = -s.shared.exponents[s.g + 8 * q];
#pragma unroll
                for (int e = 0; e < 4; ++e)
                    s.c[i][q][e] = scale_by(s.c[i][q][e], by);
            }
        }
        park(s.c[i], s.shared.v[s.warp][i]);
#pragma unroll
        for (int q = 0; q < 4; ++q) {
#pragma unroll
            for (int e = 0; e < 4; ++e)
                s.c[i][q][e] = 0;
        }
    }
}

// Whether an earlier visit has found the strip graded, or the last block that it meets, which has met those before.
// Even lanes read one flag and odd lanes the other.
DEVICE int inherited_flag(const Strip& s, const Arguments& args, i64 matrix, int strip) {
    const bool is_known = args.keeps_rows && (s.lane % 2 ? args.first_block : args.end_block) > 0;
    return is_known ? graded_flags_of(args, matrix)[s.lane % 2 ? strip : args.end_block - 1] : 0;
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, RESIDENT_BLOCKS) qr_strip(const Arguments args) {
#if CLUSTERED
    const u32 job = blockIdx.x / cluster_size();
#else
    const u32 job = blockIdx.x;
#endif
    const u32 matrix = job / u32(args.strips);
    Strip s(*reinterpret_cast<StripShared*>(shared_memory()));
    const i64 column = WIDTH * (args.first_strip + job % u32(args.strips) * args.strip_step);
    const int m = args.m, first_block = args.first_block, end_block = args.end_block;
    s.first_tile = 2 * first_block;
    s.start_tile = args.factor ? 2 * end_block : s.first_tile;
    s.end_tile = (m + 15) / 16;
    int* exponents = exponents_of(args, matrix) + column;
    char* reflectors = reflectors_of(args, matrix);

    const bool first_visit = first_block == 0;
    const Columns source = first_visit ? strip_of(args.a, args.a_strides, args.m, args.n, matrix, column)
                                       : strip_of(args.h, args.h_strides, args.m, args.n, matrix, column);
    grid_dependency_wait();
    int flag = inherited_flag(s, args, matrix, column / WIDTH);
#pragma unroll
    for (int i = 0; i < TILES; ++i)
        source.load(s.c[i], s.tile(i) < 0 ? m : 16 * s.tile(i));
#pragma unroll
    for (int i = 0; i < TILES; ++i) {
        source.arrange(s.c[i], s.shared.v[s.warp][i]);
        fetch_tile(s, i, reflectors, first_block, end_block);
    }
    s.join();
    int exponent = first_visit ? 0 : exponents[s.own_column()];
    if (first_visit) {
        exponent = scale_columns(s, args.top_exponent);
        if (s.warp == 0 && !args.factor && s.rank == 0) exponents[s.own_column()] = exponent;
        if (args.keeps_rows) {
            flag |= has_small_row(s, args.top_exponent);
            if (s.rank == 0 && threadIdx.x == 0) graded_flags_of(args, matrix)[column / WIDTH] = 0;
        }
    }
    // Applying and factoring both pass a barrier before anything reads this.
    if (s.warp == 0) s.shared.exponents[s.own_column()] = exponent;
    const bool graded = __any_sync(ALL_LANES, flag);
    const i64 diagonal = min(args.m, args.n);
    auto apply_in_f32 = [&] {
        // A block of the cluster that reads the new flag has inherited the same.
        if (s.rank == 0 && threadIdx.x == 0) graded_flags_of(args, matrix)[column / WIDTH] = 1;
        apply_one_by_one(s, args, matrix, WIDTH * first_block, min(WIDTH * end_block, int(diagonal)), diagonal);
    };
    // Only one of the three does any work. In another order, or as branches of an `if`, they make some kernels spill.
    constexpr bool F32_COMES_FIRST = !CLUSTERED && TILES == 2;
    if (graded && F32_COMES_FIRST) apply_in_f32();
    apply(s, reflectors, first_block, graded ? first_block : end_block, args.n - column > 16);
    if (graded && !F32_COMES_FIRST) apply_in_f32();
    retire_tiles(s, 2 * end_block, args.factor ? s.start_tile : s.end_tile);

    char* published = nullptr;
    if (args.factor) {
        const int count = min(diagonal - column, i64(WIDTH));
        const Reflector own = factor(s, count);
        if (column + WIDTH < args.n) published = reflectors + reflector_offset(end_block, s.end_tile);
        park_factors(s, own, published);
        if (s.rank == 0 && s.warp == 0 && s.own_column() < count)
            args.tau.get()[matrix * diagonal + column + s.own_column()] = own.tau;
    }
    // One rolled loop stores every tile, since code that runs only once is slow to fetch.
    const Columns h = strip_of(args.h, args.h_strides, args.m, args.n, matrix, column);
    __syncwarp();
#pragma unroll 1
    for (int i = 0; i < TILES && s.tile(i) >= 0; ++i)
        h.store(16 * s.tile(i), s.shared.v[s.warp][i]);
    if (s.rank == 0 && s.warp == WARPS - 1 && published) publish_t(s, published);
    s.leave();
}
