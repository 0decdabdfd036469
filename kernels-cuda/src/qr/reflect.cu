// Applies Q^T, or Q if DESCENDS, to a strip of C held in registers, from reflectors that publish.cu has laid out.
//
// Preconditions: the cluster holds all rows, and the grid has a cluster for each strip of each matrix.

#include "arguments/reflect.cuh"
#include "strip_apply.cuh"
#include "strip_graded.cuh"

// Columns are first scaled to below 2 to this power, where even entries far beyond the reach of f16 stay normal.
constexpr int GRADED_TOP_EXPONENT = 40;

// In a lone column, an entry must be twice as many binades down as a small row's, or chance would often make one.
DEVICE bool is_graded(Strip& s, int columns) {
    u32 small = 0;
#pragma unroll
    for (int i = 0; i < TILES && columns == 1; ++i)
        small |= entries_below(s, i, GRADED_TOP_EXPONENT - 2 * SMALL_BINADES);
    return has_small_row(s, GRADED_TOP_EXPONENT, small != 0);
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, RESIDENT_BLOCKS) qr_reflect(const Arguments args) {
    Strip s(*reinterpret_cast<StripShared*>(shared_memory()));
    const u32 job = s.job(args.teams), strips = (args.n + WIDTH - 1) / WIDTH;
    // The last strips of the identity have the most to do, and so go first.
    const int m = args.m, strip = strips - 1 - job % strips, columns = min(args.n - i64(WIDTH) * strip, i64(WIDTH));
    const int blocks = (args.reflectors + WIDTH - 1) / WIDTH, end = args.identity ? min(blocks, strip + 1) : blocks;
    int flagged = 0;
    for (int block = s.lane; block < end; block += 32)
        flagged |= args.flags.get()[job / strips * blocks + block];
    const char* reflectors = args.published.get() + job / strips * args.published_stride;
    const Columns c = {args.c.get() + job / strips * args.c_strides.matrix + i64(WIDTH) * strip * args.c_strides.column,
                       args.c_strides.row, args.c_strides.column, m, columns};
    s.open_mailbox(args, job);
    s.first_tile = s.start_tile = 0;
    s.end_tile = (m + 15) / 16;
#pragma unroll
    for (int i = 0; i < TILES; ++i) {
        c.load(s.c[i], s.tile(i) < 0 || args.identity ? m : 16 * s.tile(i));
#pragma unroll
        for (int at = 0; at < 16 && args.identity; ++at)
            s.c[i][at / 4][at % 4] = 16 * s.tile(i) + 4 * s.t + at % 4 == WIDTH * strip + s.g + at / 4 * 8;
    }
    fetch_block(s, reflectors, DESCENDS ? end - 1 : 0, end);
    s.join();
    int exponent = scale_columns(s, GRADED_TOP_EXPONENT);
    const bool graded =
        __any_sync(ALL_LANES, args.keeps_rows && ((!args.identity && is_graded(s, columns)) || flagged));
    const int lowering = graded ? 0 : int(args.top_exponent) - GRADED_TOP_EXPONENT;
    exponent += lowering;
#pragma unroll
    for (int at = 0; at < 16 * TILES; ++at)
        s.c[at / 16][at / 4 % 4][at % 4] *= power_of_two(lowering);
    apply(s, reflectors, 0, graded ? 0 : end, 0, columns > 16);
    if (graded) apply_one_by_one(s, args, job / strips, 0, min(WIDTH * end, int(args.reflectors)), args.tau_stride);
    rescale_columns(s, -exponent);
#pragma unroll
    for (int i = 0; i < TILES; ++i)
        park(s.c[i], s.shared.v[s.warp][i]);
#pragma unroll 1
    for (int i = 0; i < TILES && s.tile(i) >= 0; ++i) {
        unpark(s.c[0], s.shared.v[s.warp][i]);
        c.store(s.c[0], 16 * s.tile(i), s.shared.v[s.warp][i]);
    }
    s.leave();
}
