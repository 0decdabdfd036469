// Products with few rows of A, in one launch.
//
// Each block quantises its rows of A, over its whole split of K, into shared memory while the first
// weights are on their way. Its warps then stream weights through registers with no further barrier.
#pragma once

#include "tile.cuh"

// Rounds of weights that a warp loads together, while it multiplies by as many others.
constexpr int BATCH = N_TILES == 1 ? 2 : 1;

// Fills the block's fragments. Half a warp takes a step of a row, and has LOADS of those in flight.
// Rows beyond M stay unset: they reach only outputs that are dropped.
struct LoaderOfA {
    static constexpr u32 HALVES = 2 * WARPS;
    const u32 steps, count, k_blocks, first_block;
    const u32 over_steps = ((1 << 20) + steps - 1) / steps;  // shared memory keeps `count` small enough for this
    const uint4* a;
    int from[LOADS], to[LOADS];  // or -1
    uint4 x[LOADS];

    DEVICE LoaderOfA(const Tile& tile, const uint4* all_rows, i64 first_m)
        : steps(tile.steps),
          count(steps * u32(min(tile.size.m - first_m, i64(8 * M_TILES)))),
          k_blocks(tile.k_blocks),
          first_block(tile.first_step * STEP_BLOCKS + own_block()),
          a(all_rows + 4 * (first_m * k_blocks + tile.first_step * STEP_BLOCKS) + own_vector()) {}

    template <typename Source>
    DEVICE void locate(u32 first, Source source) {
#pragma unroll
        for (int i = 0; i < LOADS; ++i) {
            const u32 index = first + i * HALVES + threadIdx.x / 16;
            const u32 row = index * over_steps >> 20;
            const u32 step = index - row * steps;
            const bool inside = index < count;
            to[i] = inside ? int((step * M_TILES + row / 8) * 128 + own_place(row)) : -1;
            from[i] = inside && first_block + step * STEP_BLOCKS < k_blocks
                          ? int(source(row) * 4 * k_blocks + 16 * step)
                          : -1;
            pin(from[i]);
            pin(to[i]);
        }
    }

    DEVICE void load() {
#pragma unroll
        for (int i = 0; i < LOADS; ++i)
            x[i] = from[i] >= 0 ? a[from[i]] : uint4{};
    }

    DEVICE void store(Fragment* fragments, u32 scale_carry) {
        prepare<QUANTIZED>(x, scale_carry);
#pragma unroll
        for (int i = 0; i < LOADS; ++i)
            if (to[i] >= 0) put(fragments, to[i], x[i]);
    }
};

// The block's rows start at `first_m`, and its i-th lies source(i) rows of A after that. Weights are asked of L2
// `prefetch_rounds` ahead.
template <typename Source>
DEVICE void load_a_and_multiply(Tile& tile, const uint4* a, const Columns& columns, i64 first_m, Source source,
                                u32 scale_carry, int prefetch_rounds) {
    Fragment* fragments = reinterpret_cast<Fragment*>(shared_memory());  // [step][M_TILES]
    // Whatever needs no data is worked out before the wait.
    LoaderOfA loader(tile, a, first_m);
    loader.locate(0, source);
#pragma unroll 1
    for (int round = 0; round < min(tile.rounds, prefetch_rounds); ++round)
        tile.prefetch(round);
    Weights batches[2][BATCH] = {};
    grid_dependency_wait();
    loader.load();
#pragma unroll
    for (int i = 0; i < BATCH; ++i)
        tile.load(batches[0][i], i);
    tile.load_columns(columns);
    launch_dependents();
#pragma unroll 1
    for (u32 next = LOADS * LoaderOfA::HALVES;; next += LOADS * LoaderOfA::HALVES) {
        loader.store(fragments, scale_carry);
        if (next >= loader.count) break;
        loader.locate(next, source);
        loader.load();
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
                tile.prefetch(round + prefetch_rounds);
            });
        }
    }
}
