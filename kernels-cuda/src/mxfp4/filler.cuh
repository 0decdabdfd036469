// Products with few rows of A, in one launch.
//
// Each block quantises its rows of A, over its whole share of K, into shared memory while the first
// weights are on their way. Its warps then stream weights through registers with no further barrier.

// Rounds of weights that a warp loads together, while it multiplies by as many others.
constexpr int BATCH = N_TILES == 1 ? 2 : 1;

// Fills the block's fragments. Half a warp takes a step of a row, and has PIECES of those in flight.
// Rows beyond M stay unset: they reach only outputs that are dropped.
struct Filler {
    static constexpr u32 HALVES = 2 * WARPS;
    const u32 steps, count, blocks, first_block;
    const u32 over_steps = ((1 << 20) + steps - 1) / steps;  // shared memory keeps `count` small enough for this
    const uint4* a;
    int from[PIECES], to[PIECES];  // or -1
    u32 rows[PIECES];
    uint4 x[PIECES];

    DEVICE Filler(const Tile& tile, const MatmulArguments& args, i64 first_m)
        : steps(tile.steps),
          count(steps * u32(min(args.size.m - first_m, i64(8 * M_TILES)))),
          blocks(tile.blocks),
          first_block(tile.first_step * STEP_BLOCKS + own_block()),
          a(args.a.get() + 4 * ((first_m >> F16_ROWS) * blocks + tile.first_step * STEP_BLOCKS) + own_vector()) {}

    template <typename Source>
    DEVICE void locate(u32 first, Source source) {
#pragma unroll
        for (int i = 0; i < PIECES; ++i) {
            const u32 index = first + i * HALVES + threadIdx.x / 16, row = index * over_steps >> 20,
                      step = index - row * steps;
            const bool inside = index < count;
            rows[i] = row;
            to[i] = inside ? int((step * M_TILES + row / 8) * 128 + own_place(row)) : -1;
            from[i] =
                inside && first_block + step * STEP_BLOCKS < blocks ? int(source(row) * 4 * blocks + 16 * step) : -1;
            pin(from[i]);
            pin(to[i]);
        }
    }

    DEVICE void load() {
#pragma unroll
        for (int i = 0; i < PIECES; ++i)
            x[i] = from[i] >= 0 ? a[from[i]] : uint4{};
    }

    DEVICE void store(Fragment* fragments, u32 bias) {
#pragma unroll
        for (int i = 0; i < PIECES; ++i)
            x[i] = part_for(rows[i], x[i]);
        prepare(x, bias);
#pragma unroll
        for (int i = 0; i < PIECES; ++i)
            if (to[i] >= 0) put(fragments, to[i], x[i]);
    }
};

// The block's rows start at `first_m`, and its i-th lies source(i) rows of A after that.
template <typename Source>
DEVICE void fill_and_multiply(Tile& tile, const MatmulArguments& args, i64 first_m, Source source) {
    Fragment* fragments = reinterpret_cast<Fragment*>(shared_memory());  // [step][M_TILES]
    // Whatever needs no data is worked out before the wait.
    Filler filler(tile, args, first_m);
    filler.locate(0, source);
#pragma unroll 1
    for (int round = 0; round < min(tile.rounds, int(args.lead)); ++round)
        tile.prefetch(round);
    Weights batches[2][BATCH] = {};
    grid_dependency_wait();
    filler.load();
#pragma unroll
    for (int i = 0; i < BATCH; ++i)
        tile.load(batches[0][i], i);
    launch_dependents();
#pragma unroll 1
    for (u32 next = PIECES * Filler::HALVES;; next += PIECES * Filler::HALVES) {
        filler.store(fragments, args.bias);
        if (next >= filler.count) break;
        filler.locate(next, source);
        filler.load();
    }
    __syncthreads();

#pragma unroll 1
    for (int first = 0; first < tile.rounds; first += 2 * BATCH) {
#pragma unroll
        for (int at = 0; at < 2 * BATCH && first + at < tile.rounds; ++at) {
            const int round = first + at, side = at / BATCH;
            tile.multiply(batches[side][at % BATCH], &fragments[(round * K_WARPS + tile.k_warp) * M_TILES], [&] {
#pragma unroll
                for (int i = 0; i < BATCH && at % BATCH == 0; ++i)
                    tile.load(batches[1 - side][i], round + BATCH + i);
                tile.prefetch(round + int(args.lead));
            });
        }
    }
}
