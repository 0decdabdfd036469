// The B200's persistent pipeline for A in bf16, dense or grouped. The weights are widened into tensor memory.
//
// Constants: a tile is up to ROWS rows of A by WEIGHT_TILES times 128 prepacked rows of the weights, and shared memory
// has STAGES stages of a step each.
//
// The producer fills stages through TMA, and runs ahead into the next tile. Each worker has one row of the weights,
// which is a lane of tensor memory. It widens a K-slice of that row while the MMA thread multiplies the step's other
// slice, and in the end it has a column of C. A worker hands over a tile's first slice only after it has read the last
// tile's sums, so those need no mbarrier of their own.
//
//   tensor memory    sums [weight tile] [ROWS]  |  weights [slice: 2] [weight tile] [32 pairs]
//
// A kernel gives a `Tile`, which is made of its arguments and an index, and has:
//
//   rows                           of A, or 0 if the tiles have run out
//   first_column, codes, scales    its first row of the weights, and where all of those lie
//   slice_bytes()                  what fetch_slice(to, slice, mbarrier) copies of A
//   Pair pair_at(column)           which weights of a K-slice meet that pair of A's elements
//   Outputs(tile, column, room)    loads what a column's epilogue needs. Its store(row, sums) takes 8 rows, in order
#pragma once

constexpr int N_TILES = 1, A_TYPE = BF16;

#include "column_stores.cuh"
#include "weights.cuh"
#include "../tcgen05.cuh"

constexpr int WORKERS = 128 * WEIGHT_TILES, PIPELINE_THREADS = WORKERS + 64;
constexpr int TMEM_COLUMNS = 256 * WEIGHT_TILES, SLICE_COLUMNS = 32;

struct Shared {
    uint4 a[STAGES][2][ROWS][8];
    uint4 codes[STAGES][WORKERS][STEP_BLOCKS];
    BlockScales scales[STAGES][WORKERS / 2][STEP_BLOCKS][2];
    Transposed transposed[WORKERS / 32];
    u64 full[STAGES], empty[STAGES];
    u64 widened[2], multiplied[2];  // for each slice
    u32 columns, unused[3];
};

static_assert(sizeof(Shared) == SHARED_BYTES && WEIGHT_TILES * (ROWS + 2 * SLICE_COLUMNS) <= TMEM_COLUMNS,
              "the planner's sizes are out of date");

// Two codes among the eight words of a K-slice.
struct Pair {
    int word;
    // Either the two codes of this byte, or codes `index` and `index` + 4, which widen more cheaply.
    int index;
    bool is_byte;
};

// A worker's weights in one step.
struct RowStep {
    uint4 codes[STEP_BLOCKS];
    u32 scales[STEP_BLOCKS];
    bool has_unusual;

    // The whole warp must call this.
    DEVICE RowStep(const Shared& shared, u32 stage) {
        // Lanes read their blocks in different orders, which avoids bank conflicts, and then put them right.
        const u32 order = threadIdx.x / 2 % 4;
#pragma unroll
        for (int i = 0; i < STEP_BLOCKS; ++i)
            codes[i] = shared.codes[stage][threadIdx.x][i ^ order];
        swap_if(order & 1, codes[0], codes[1]);
        swap_if(order & 1, codes[2], codes[3]);
        swap_if(order & 2, codes[0], codes[2]);
        swap_if(order & 2, codes[1], codes[3]);
        u32 all[BLOCK_SPANS] = {};
#pragma unroll
        for (int g = 0; g < STEP_BLOCKS; ++g) {
            scales[g] = shared.scales[stage][threadIdx.x / 16 * 8 + threadIdx.x % 8][g][threadIdx.x / 8 % 2];
            all[g * BLOCK_SPANS / 4] |= scales[g] << 8 * (g * BLOCK_SPANS % 4);
        }
        has_unusual = __any_sync(ALL_LANES, (unusual_scales(all[0]) | unusual_scales(all[BLOCK_SPANS - 1])) & TOP_BITS);
    }

    DEVICE static void swap_if(bool wanted, uint4& first, uint4& second) {
        const uint4 kept = first;
        first = wanted ? second : first;
        second = wanted ? kept : second;
    }

    template <bool USUAL>
    DEVICE u32 widened(int slice, Pair pair) const {
        const int g = 2 * slice + pair.word / 4, v = pair.word % 4;
        const u32 word = v == 0 ? codes[g].x : v == 1 ? codes[g].y : v == 2 ? codes[g].z : codes[g].w;
        if (!pair.is_byte) return widen<USUAL>(word, pair.index, scales[g], v);
        return widen<USUAL>(bytes_as_pairs(word), pair.index % 2 * 2 + pair.index / 2, scales[g], v);
    }
};

template <typename Tile>
struct WideningPipeline {
    const Arguments& args;
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
    // The shuffle tells the compiler that a whole warp takes each branch on this.
    const u32 warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
    const u32 slices = (args.k_blocks + 1) / 2, steps = (slices + 1) / 2;
    u32 columns;
    // The steps that this thread has been through, in all its tiles.
    u32 turn = 0;

    DEVICE explicit WideningPipeline(const Arguments& args) : args(args) {
        if (threadIdx.x < STAGES) {
            mbarrier_init(&shared.full[threadIdx.x]);
            mbarrier_init(&shared.empty[threadIdx.x]);
        }
        if (threadIdx.x < 2) {
            mbarrier_init(&shared.widened[threadIdx.x], WORKERS);
            mbarrier_init(&shared.multiplied[threadIdx.x]);
        }
        fence_async_proxy();
        __syncwarp();
        if (warp == 0) tmem_allocate<TMEM_COLUMNS>(&shared.columns);
        meet_over_tensor_memory();
        columns = shared.columns;
    }

    DEVICE void run() {
        grid_dependency_wait();
        // Only now that this block has its columns, or the next launch could take them and wait for this one.
        launch_dependents();
        if (warp < WORKERS / 32)
            each_tile([&](const Tile& tile) { work(tile); });
        else if (warp == WORKERS / 32 && is_elected())
            each_tile([&](const Tile& tile) { produce(tile); });
        else if (warp == WORKERS / 32 + 1 && is_elected())
            each_tile([&](const Tile& tile) { issue(tile); });
        __syncwarp();
        meet_over_tensor_memory();
        if (warp == 0) tmem_free<TMEM_COLUMNS>(columns);
    }

    template <typename Part>
    DEVICE void each_tile(Part part) const {
#pragma unroll 1
        for (u32 index = blockIdx.x;; index += gridDim.x) {
            const Tile tile(args, index);
            if (tile.rows == 0) return;
            part(tile);
        }
    }

    DEVICE u32 stage() const { return turn % STAGES; }
    DEVICE u32 phase() const { return turn / STAGES % 2; }
    DEVICE u32 sums_of(u32 weight_tile) const { return columns + weight_tile * ROWS; }

    DEVICE u32 weights_of(u32 weight_tile, int slice) const {
        return sums_of(WEIGHT_TILES) + (slice * WEIGHT_TILES + weight_tile) * SLICE_COLUMNS;
    }

    DEVICE void produce(const Tile& tile) {
        constexpr u32 CODES_BYTES = RUN_ROWS * sizeof(shared.codes[0][0]);
        constexpr u32 SCALES_BYTES = RUN_ROWS / 2 * sizeof(shared.scales[0][0]);
#pragma unroll 1
        for (u32 step = 0; step < steps; ++step, ++turn) {
            u64* full = &shared.full[stage()];
            const u32 count = min(2u, slices - 2 * step);
            mbarrier_wait(&shared.empty[stage()], phase() ^ 1);  // the first time round, that does not wait
            mbarrier_expect_bytes(full,
                                  sizeof(shared.codes[0]) + sizeof(shared.scales[0]) + count * tile.slice_bytes());
#pragma unroll
            for (int row = 0; row < WORKERS; row += RUN_ROWS) {
                // Runs beyond the edge repeat the last.
                const u64 from = u64(min(tile.first_column + row, args.n - 1)) / RUN_ROWS * steps + step;
                tma_copy(shared.codes[stage()][row], tile.codes + from * CODES_BYTES, CODES_BYTES, full);
                tma_copy(shared.scales[stage()][row / 2], tile.scales + from * SCALES_BYTES, SCALES_BYTES, full);
            }
            for (u32 slice = 0; slice < count; ++slice)
                tile.fetch_slice(shared.a[stage()][slice], 2 * step + slice, full);
        }
    }

    // Products are only as wide as the tile needs. What lies in A's rows beyond it reaches only sums that are dropped.
    DEVICE void issue(const Tile& tile) {
        const u32 instruction = bf16_instruction(product_rows(tile.rows));
#pragma unroll 1
        for (u32 step = 0; step < steps; ++step, ++turn) {
            mbarrier_wait(&shared.full[stage()], phase());
#pragma unroll
            for (int slice = 0; slice < 2; ++slice) {
                mbarrier_wait(&shared.widened[slice], turn % 2);
                tcgen05_fence_after_sync();
                const u64 a = swizzled_slice(shared.a[stage()][slice]);
                if (2 * step + slice < slices) {
#pragma unroll
                    for (int at = 0; at < 4 * WEIGHT_TILES; ++at) {
                        const int k = at / WEIGHT_TILES, weight_tile = at % WEIGHT_TILES;
                        tcgen05_mma_bf16(sums_of(weight_tile), weights_of(weight_tile, slice) + 8 * k, a + 2 * k,
                                         instruction, step + slice + k > 0);
                    }
                }
                if (slice == 1) tcgen05_commit(&shared.empty[stage()]);
                tcgen05_commit(&shared.multiplied[slice]);
            }
        }
    }

    DEVICE void work(const Tile& tile) {
        const u32 weight_tile = warp / 4, own_lanes = 32 * (warp % 4) << 16;
        typename Tile::Outputs outputs(tile, tile.first_column + prepacked_row(threadIdx.x), shared.transposed[warp]);
#pragma unroll 1
        for (u32 step = 0; step < steps; ++step, ++turn) {
            mbarrier_wait(&shared.full[stage()], phase());
            const RowStep weights(shared, stage());
#pragma unroll
            for (int slice = 0; slice < 2; ++slice) {
                u32 pairs[SLICE_COLUMNS / 8][8];
                if (__builtin_expect(!weights.has_unusual, 1))
                    widen_slice<true>(pairs, weights, slice);
                else
                    widen_slice<false>(pairs, weights, slice);
                await_last_products(slice);
#pragma unroll
                for (int k = 0; k < SLICE_COLUMNS / 8; ++k)
                    tmem_store(own_lanes + weights_of(weight_tile, slice) + 8 * k, pairs[k]);
                tmem_wait_for_stores();
                tcgen05_fence_before_sync();
                mbarrier_arrive(&shared.widened[slice]);
            }
        }
        await_last_products(1);
        store_columns(outputs, own_lanes + sums_of(weight_tile), tile.rows);
    }

    template <bool USUAL>
    DEVICE static void widen_slice(u32 (&pairs)[SLICE_COLUMNS / 8][8], const RowStep& weights, int slice) {
#pragma unroll
        for (int column = 0; column < SLICE_COLUMNS; ++column)
            pairs[column / 8][column % 8] = weights.widened<USUAL>(slice, Tile::pair_at(column));
    }

    // For a whole warp of workers: waits for the products of `slice` in the turn before, if there was one.
    DEVICE void await_last_products(int slice) const {
        mbarrier_wait(&shared.multiplied[slice], turn % 2 ^ 1);
        __syncwarp();
        tcgen05_fence_after_sync();
    }
};
