// Loads a strip of 32 columns, applies a run of block reflectors to it, and factors it if asked.
//
// A strip's first visit reads A and scales each column by a power of two, so that its norm is below
// 2^14 and fits f16 with room for every intermediate. Between visits the strip rests in H, scaled.
// Whichever visit finishes a row of R stores it unscaled.
//
// A launch that `starts_early` runs beside the one that makes its last block reflector, and waits only before that
// block.
//
// Preconditions: the cluster holds the rows from block `first_block` to row `m`, and the grid has a cluster for
// each of `strips` strips of each matrix. A may be H itself.

#include "arguments/strip.cuh"
#include "factoring.cuh"
#include "strip_apply.cuh"
#include "strip_graded.cuh"
#include "strip_store.cuh"

// A visit has no more rounds than this for each block that it applies, even if it also factors a column at a time.
constexpr int STAMPS_A_BLOCK = 4 * WIDTH;

// Which strip of which matrix a block holds. Each part of the kernel works it out anew, by a route that the compiler
// cannot see through, so that no address made from it takes registers in between.
struct Place {
    const Arguments& args;
    u32 matrix, strip;

    DEVICE Place(const Strip& s, const Arguments& args) : args(args) {
        const u32 job = __shfl_sync(ALL_LANES, s.job(args.teams), 0);
        matrix = job / u32(args.strips);
        strip = args.first_strip + job % u32(args.strips) * args.strip_step;
    }

    DEVICE i64 column() const { return i64(WIDTH) * strip; }
    DEVICE int* exponents() const { return exponents_of(args, matrix) + column(); }
    DEVICE int& graded_flag(int of_strip) const { return graded_flags_of(args, matrix)[of_strip]; }
    DEVICE Columns a() const { return strip_of(args.a, args.a_strides, args.m, args.n, matrix, column()); }
    DEVICE Columns h() const { return strip_of(args.h, args.h_strides, args.m, args.n, matrix, column()); }
};

// Once this launch has waited for the one before, the next knows that all but this one have ended.
DEVICE void pass_the_turn(const Arguments& args) {
    grid_dependency_wait();
    if (args.next_starts_early) launch_dependents();
}

// Loads and scales the strip, and starts to fetch the first of the blocks before `end`. Returns whether it is graded.
DEVICE bool load(Strip& s, const Arguments& args, int end) {
    const Place place(s, args);
    const int first_block = args.first_block;
    const bool first_visit = first_block == 0;
    const Columns source = first_visit ? place.a() : place.h();
    const char* reflectors = reflectors_of(args, place.matrix);
    s.open_mailbox(args, place.matrix * ((args.n + WIDTH - 1) / WIDTH) + place.strip, STAMPS_A_BLOCK * first_block);
    if (!args.starts_early) pass_the_turn(args);

    // An earlier visit may have found it graded, or the last of the blocks, which has met those before. Odd lanes read
    // one flag and even lanes the other.
    const bool is_known = args.keeps_rows && (s.lane % 2 ? first_block : end) > 0;
    int flag = is_known ? place.graded_flag(s.lane % 2 ? place.strip : end - 1) : 0;
#pragma unroll
    for (int i = 0; i < TILES; ++i)
        source.load(s.c[i], s.tile(i) < 0 ? int(args.m) : 16 * s.tile(i));
#pragma unroll
    for (int i = 0; i < TILES; ++i)
        source.arrange(s.c[i], s.shared.v[s.warp][i]);
    fetch_block(s, reflectors, first_block, end);
    s.join();
    if (TAILED) open_tail(s, {source.below(args.tail_rows)}, tails_of(args, place.matrix), place.strip);
    int exponent = first_visit ? 0 : place.exponents()[s.own_column()];
    if (first_visit) {
        exponent = scale_columns(s, args.top_exponent);
        if (s.warp == 0 && !args.factor && s.rank == 0) place.exponents()[s.own_column()] = exponent;
        if (args.keeps_rows) {
            flag |= has_small_row(s, args.top_exponent);
            if (s.rank == 0 && threadIdx.x == 0) place.graded_flag(place.strip) = 0;
        }
    }
    // Applying and factoring both pass a barrier before anything reads this.
    if (s.warp == 0) s.shared.exponents[s.own_column()] = exponent;
    return __any_sync(ALL_LANES, flag);
}

// Applies the blocks before `end`, and then any that is still being made. Returns whether the strip is then graded.
DEVICE bool update(Strip& s, const Arguments& args, int end, bool graded) {
    const int first_block = args.first_block, end_block = args.end_block;
    int begin = first_block;
#pragma unroll 1
    for (;;) {
        if (TEAMED && TILES == 2) s.start_afresh();  // or that kernel spills
        const Place place(s, args);
        const char* reflectors = reflectors_of(args, place.matrix);
        if (!graded) {
            apply(s, reflectors, begin, end, begin - first_block, args.n - place.column() > 16);
            begin = end;
        }
        if (end == end_block) break;
        pass_the_turn(args);
        const int flag = args.keeps_rows ? place.graded_flag(end) : 0;
        ++end;
        fetch_block(s, reflectors, begin, end);
        graded |= __any_sync(ALL_LANES, flag);
    }
    if (graded) {
        s.start_afresh();
        const Place place(s, args);
        const i64 diagonal = min(args.m, args.n);
        // A block of the cluster that reads the new flag has inherited the same.
        if (s.rank == 0 && threadIdx.x == 0) place.graded_flag(place.strip) = 1;
        apply_one_by_one(s, args, place.matrix, WIDTH * begin, min(WIDTH * end_block, int(diagonal)), diagonal);
    }
    return graded;
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, RESIDENT_BLOCKS) qr_strip(const Arguments args) {
    Strip s(*reinterpret_cast<StripShared*>(shared_memory()));
    const int first_block = args.first_block, end_block = args.end_block, ready = end_block - args.starts_early;
    s.first_tile = 2 * first_block;
    s.start_tile = args.factor ? 2 * end_block : s.first_tile;
    s.end_tile = (args.m + 15) / 16;
    const bool graded = update(s, args, ready, load(s, args, ready));

    const int diagonal = min(args.m, args.n), count = min(diagonal - WIDTH * end_block, WIDTH);
    Reflector own = {};
    if (args.factor) {
        s.start_afresh();
        retire_tiles(s);
        own = factor(s, args.m - WIDTH * end_block, count, end_block - first_block, args.top_exponent,
                     graded || !args.keeps_rows);
    }

    s.start_afresh();
    const Place place(s, args);
    if (args.factor && s.rank == 0 && s.warp == 0 && s.own_column() < count)
        args.tau.get()[i64(place.matrix) * diagonal + place.column() + s.own_column()] = own.tau;
    const bool publishes = args.factor && place.column() + WIDTH < args.n;
    char* published = publishes ? reflectors_of(args, place.matrix) + reflector_offset(end_block, s.end_tile) : nullptr;
    store_strip(s, place.h(), 2 * end_block, args.factor, own, published);
    if (published) publish_t(s, published);
    if (TAILED) finish_tail(s, place.h().below(args.tail_rows), own.inverse, publishes);
    s.leave();
}
