// Loads a strip of 32 columns, applies a run of block reflectors to it, and factors it if asked.
//
// A strip's first visit reads A and scales each column by a power of two, so that its norm is below
// 2^14 and fits f16 with room for every intermediate. Between visits the strip rests in H, scaled.
// Whichever visit finishes a row of R stores it unscaled.
//
// Preconditions: the team holds the rows from block `first_block` down, and the grid has a team for
// each of `strips` strips of each matrix. A may be H itself.

static_assert(sizeof(StripShared) == SHARED_BYTES, "the planner's size is out of date");

// Scales the columns, and returns the exponent of this lane's `own_column`.
DEVICE int scale_columns(Strip& s, int top_exponent) {
    float largest[4] = {};
#pragma unroll
    for (int q = 0; q < 4; ++q) {
#pragma unroll
        for (int i = 0; i < TILES; ++i) {
#pragma unroll
            for (int e = 0; e < 4; ++e) largest[q] = fmaxf(largest[q], fabsf(s.c[i][q][e]));
        }
    }
    const int exponent = exponent_below(top_exponent, __float_as_uint(s.reduce(largest, Largest{}).x));
#pragma unroll
    for (int q = 0; q < 4; ++q) {
        const int by = __shfl_sync(ALL_LANES, exponent, 4 * s.g + q);
#pragma unroll
        for (int i = 0; i < TILES; ++i) {
#pragma unroll
            for (int e = 0; e < 4; ++e) s.c[i][q][e] = scale_by(s.c[i][q][e], by);
        }
    }
    return exponent;
}

// Stores and zeroes the tiles before `end`, unscaling those before `finished`.
DEVICE void retire_tiles(Strip& s, const Columns& h, int finished, int end) {
#pragma unroll
    for (int i = 0; i < TILES; ++i) {
        const int tile = s.tile(i);
        if (tile < 0 || tile >= end) continue;
        if (tile < finished) {
#pragma unroll
            for (int q = 0; q < 4; ++q) {
                const int by = -s.shared.exponents[s.g + 8 * q];
#pragma unroll
                for (int e = 0; e < 4; ++e) s.c[i][q][e] = scale_by(s.c[i][q][e], by);
            }
        }
        h.store(s.c[i], 16 * tile + 4 * s.t);
#pragma unroll
        for (int q = 0; q < 4; ++q) {
#pragma unroll
            for (int e = 0; e < 4; ++e) s.c[i][q][e] = 0;
        }
    }
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, RESIDENT_BLOCKS) qr_strip(const StripArguments args) {
    Strip s(*reinterpret_cast<StripShared*>(shared_memory()));
#if CLUSTERED
    if (threadIdx.x == 0) {
        for (u64& inbox : s.shared.projections_inbox) init_inbox(&inbox);
        for (u64& inbox : s.shared.shares_inbox) init_inbox(&inbox);
        init_inbox(&s.shared.y_inbox);
    }
    __syncwarp();
    cluster_arrive();
#endif
    const u32 job = blockIdx.x / s.team;
    const i64 matrix = job / u32(args.strips);
    const i64 column = WIDTH * (args.first_strip + job % u32(args.strips) * args.strip_step);
    const int m = args.m, width = min(args.n - column, i64(WIDTH));
    const int first_block = args.first_block, end_block = args.end_block;
    s.first_tile = 2 * first_block;
    s.start_tile = args.factor ? 2 * end_block : s.first_tile;
    s.end_tile = (m + 15) / 16;

    char* scratch = args.scratch.get() + matrix * args.scratch_stride;
    int* exponents = reinterpret_cast<int*>(scratch) + column;
    char* reflectors = scratch + (args.n + WIDTH - 1) / WIDTH * WIDTH * sizeof(int);
    auto h_columns = [&] {
        return Columns(args.h.get() + matrix * args.h_matrix_stride + column * args.h_column_stride,
                       args.h_row_stride, args.h_column_stride, m, width);
    };

    const bool first_visit = first_block == 0;
    const Columns source = !first_visit ? h_columns()
        : Columns(args.a.get() + matrix * args.a_matrix_stride + column * args.a_column_stride,
                  args.a_row_stride, args.a_column_stride, m, width);
#pragma unroll
    for (int i = 0; i < TILES; ++i) source.load(s.c[i], s.tile(i) < 0 ? m : 16 * s.tile(i) + 4 * s.t);
#pragma unroll
    for (int i = 0; i < TILES; ++i) fetch_tile(s, i, reflectors, first_block, end_block);
#if CLUSTERED
    cluster_wait();  // every block's inboxes exist
#endif
    const int exponent = first_visit ? scale_columns(s, args.top_exponent) : exponents[s.own_column()];
    if (s.warp == 0) {
        // Applying and factoring both pass a barrier before anything reads this.
        s.shared.exponents[s.own_column()] = exponent;
        if (first_visit && !args.factor && s.rank == 0) exponents[s.own_column()] = exponent;
    }

    apply(s, reflectors, first_block, end_block);
    retire_tiles(s, h_columns(), 2 * end_block, args.factor ? s.start_tile : s.end_tile);

    if (args.factor) {
        const i64 diagonal = min(args.m, args.n);
        const int count = min(diagonal - column, i64(WIDTH));
        const Reflector own = factor(s, count);
        char* published = column + WIDTH < args.n ? reflectors + reflector_offset(end_block, s.end_tile) : nullptr;
        store_factors(s, own, h_columns(), published);
        if (s.rank == 0 && s.warp == 0 && s.own_column() < count)
            args.tau.get()[matrix * diagonal + column + s.own_column()] = own.tau;
        if (s.rank == 0 && s.warp == WARPS - 1 && published) publish_t(s, published);
    }
#if CLUSTERED
    // No block leaves while what it sent may be on its way.
    cluster_arrive();
    cluster_wait();
#endif
}
