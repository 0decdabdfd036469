// The B200's persistent pipeline for W4A4, dense or grouped, on pairs of blocks.
//
// Constants: a pair's tile is up to ROWS rows of staged A by 256 prepacked rows of the weights, and shared memory has
// STAGES stages of a step each.
//
// Each block loads its own 128 rows of the weights and half the rows of A, and ends with 128 columns of C. In it:
//
//   the producer      fills stages through TMA, and runs ahead into the next tile
//   four scale warps  take turns to put a stage's scales of the weights in the order of tensor memory, and then
//                     tell the first block that the stage is ready
//   the MMA thread    of the first block multiplies for both, into two buffers of sums in turn
//   four store warps  empty one buffer while the next tile fills the other
//
//   tensor memory    sums [buffer: 2] [ROWS]  |  scales [SCALE_SLOTS] [SCALE_COLUMNS]
//
// A kernel gives a `Tile`, which is made of its arguments and an index, and has:
//
//   rows                           of A, or 0 if the tiles have run out
//   first_column                   its first row of the weights
//   first_run                      where those weights start in `args.codes` and `args.scales`
//   a_codes(step), a_scales(step)  staged A, with room for whole products
//   Outputs(tile, column, room)    loads what a column's epilogue needs. Its store(row, sums) takes 8 rows, in order
#pragma once

#include "column_stores.cuh"
#include "fp4_products.cuh"

constexpr int PAIR = 2, TILE_COLUMNS = PAIR * SIDE;
constexpr int STORE_WARPS = SIDE / 32, SCALE_WARPS = 4, PRODUCER_WARP = STORE_WARPS + SCALE_WARPS;
constexpr int PIPELINE_THREADS = 32 * (PRODUCER_WARP + 2);
constexpr int TMEM_COLUMNS = 512, SCALE_SLOTS = 4;

struct Stage {
    WeightsStep weights;
    Fp4Line a[ROWS / PAIR];
    ActivationScales a_scales;
    BlockScales packed_scales[SIDE / 2][STEP_BLOCKS][2];
};

struct Shared {
    Stage stages[STAGES];
    Transposed transposed[STORE_WARPS];
    u64 full[STAGES], empty[STAGES], summed[2];
    u64 ready[STAGES], stored[2];  // only the first block's are used
    u32 columns, unused[3];
};

static_assert(sizeof(Shared) == SHARED_BYTES && 2 * ROWS + SCALE_SLOTS * SCALE_COLUMNS <= TMEM_COLUMNS,
              "the planner's sizes are out of date");
static_assert(STAGES % SCALE_SLOTS == 0 && STAGES > SCALE_SLOTS, "a slot of scales is next used SCALE_SLOTS turns on");

// A *turn* is a step, counted through all of a block's tiles. A step is too short for one thread to divide by STAGES.
struct Turn {
    u32 stage = 0, phase = 0;

    DEVICE Turn after(u32 turns) const {
        return stage + turns < STAGES ? Turn{stage + turns, phase} : Turn{stage + turns - STAGES, phase ^ 1};
    }

    // Before the first turn, waiting for this does not wait.
    DEVICE Turn before(u32 turns) const { return Turn{stage, phase ^ 1}.after(STAGES - turns); }

    DEVICE void await(u64 (&mbarriers)[STAGES]) const { mbarrier_wait(&mbarriers[stage], phase); }
};

template <typename Tile>
struct PairedPipeline {
    const Arguments& args;
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
    // The shuffle tells the compiler that a whole warp takes each branch on this.
    const u32 warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    const u32 rank = blockIdx.x % PAIR, steps = steps_of(args.k_blocks);
    u32 columns;
    // The tiles that this thread has been through.
    u32 tiles = 0;
    Turn turn;

    DEVICE explicit PairedPipeline(const Arguments& args) : args(args) {
        if (threadIdx.x < STAGES) {
            mbarrier_init(&shared.full[threadIdx.x]);
            mbarrier_init(&shared.empty[threadIdx.x]);
            mbarrier_init(&shared.ready[threadIdx.x], PAIR);
        }
        if (threadIdx.x < 2) {
            mbarrier_init(&shared.summed[threadIdx.x]);
            mbarrier_init(&shared.stored[threadIdx.x], PAIR * STORE_WARPS);
        }
        fence_async_proxy();
        meet_pair();
        if (warp == 0) tmem_allocate<TMEM_COLUMNS, PAIR>(&shared.columns);
        meet_over_tensor_memory();
        columns = shared.columns;
    }

    DEVICE void run() {
        grid_dependency_wait();
        // Only now that this block has its columns, or the next launch could take them and wait for this one.
        launch_dependents();
        if (warp < STORE_WARPS) {
            each_tile([&](const Tile& tile) { store(tile); });
        } else if (warp < PRODUCER_WARP) {
            each_tile([&](const Tile&) { order_scales(); });
        } else if (warp == PRODUCER_WARP && is_elected()) {
            each_tile([&](const Tile& tile) { produce(tile); });
            // Here and below: no block may end while a signal is on its way to it.
            turn.before(1).await(shared.empty);
        } else if (warp == PRODUCER_WARP + 1 && rank == 0 && is_elected()) {
            each_tile([&](const Tile& tile) { issue(tile); });
            await_stores(tiles);
            await_stores(tiles + 1);
        }
        tcgen05_fence_before_sync();
        meet_pair();
        if (warp == 0) tmem_free<TMEM_COLUMNS, PAIR>(columns);
    }

    DEVICE static void meet_pair() {
        __syncwarp();
        cluster_arrive();
        cluster_wait();
    }

    template <typename Part>
    DEVICE void each_tile(Part part) {
#pragma unroll 1
        for (;; ++tiles) {
            const Tile tile(args, blockIdx.x / PAIR + tiles * (gridDim.x / PAIR));
            if (tile.rows == 0) return;
            part(tile);
        }
    }

    // Waits until the buffer of a `tile` is free, as it is at once the first time round.
    DEVICE void await_stores(u32 tile) const { mbarrier_wait(&shared.stored[tile % 2], tile / 2 % 2 ^ 1); }

    DEVICE u32 sums() const { return columns + tiles % 2 * ROWS; }

    DEVICE void produce(const Tile& tile) {
        constexpr u32 RUNS = SIDE / RUN_ROWS, RUN_SCALES_BYTES = sizeof(Stage::packed_scales) / RUNS;
        const u32 own_rows = product_rows(tile.rows) / PAIR, a_bytes = own_rows * sizeof(Fp4Line);
        const u32 own_run = tile.first_run + tile.first_column / RUN_ROWS + rank * RUNS;
        const u32 last_run = tile.first_run + (args.n - 1) / RUN_ROWS;
        const char* run_scales[RUNS];
#pragma unroll
        for (u32 i = 0; i < RUNS; ++i)  // runs beyond the edge repeat the last
            run_scales[i] = args.scales.get() + u64(min(own_run + i, last_run)) * steps * RUN_SCALES_BYTES;
#pragma unroll 1
        for (u32 step = 0; step < steps; ++step, turn = turn.after(1)) {
            Stage& to = shared.stages[turn.stage];
            u64* full = &shared.full[turn.stage];
            turn.before(STAGES).await(shared.empty);
            mbarrier_expect_bytes(full,
                                  sizeof(to.weights.codes) + sizeof(to.packed_scales) + a_bytes + sizeof(to.a_scales));
            tma_copy_tile(to.weights.codes, args.codes, 0, RUN_ROWS * step, own_run, full);
#pragma unroll
            for (u32 i = 0; i < RUNS; ++i)
                tma_copy(to.packed_scales[i * RUN_ROWS / 2], run_scales[i] + step * RUN_SCALES_BYTES, RUN_SCALES_BYTES,
                         full);
            tma_copy(to.a, tile.a_codes(step) + rank * own_rows, a_bytes, full);
            tma_copy(&to.a_scales, tile.a_scales(step), sizeof(to.a_scales), full);
        }
    }

    DEVICE void order_scales() {
#pragma unroll 1
        for (u32 step = 0; step < steps; ++step, turn = turn.after(1)) {
            if (turn.stage % SCALE_WARPS != warp % SCALE_WARPS) continue;
            turn.await(shared.full);
            order_scales(shared.stages[turn.stage]);
            fence_async_proxy();
            __syncwarp();
            if (lane == 0) mbarrier_arrive_remote(0, &shared.ready[turn.stage]);
        }
    }

    // A lane has every 32nd line. Prepacked, the scales of lines that are 8 apart alternate block by block.
    DEVICE void order_scales(Stage& stage) const {
        const bool is_second = lane / 8 % 2;
        const u32 own_bytes = IN_NVFP4 ? (is_second ? 0x7632 : 0x5410) : (is_second ? 0x7531 : 0x6420);
#pragma unroll
        for (int i = 0; i < BLOCK_SPANS; ++i) {
            u32 words[4];
#pragma unroll
            for (int quarter = 0; quarter < 4; ++quarter) {
                const u32 line = 32 * quarter + lane;
                const uint2 both = reinterpret_cast<const uint2*>(stage.packed_scales[line / 16 * 8 + line % 8])[i];
                const u32 word = __byte_perm(both.x, both.y, own_bytes);
                words[quarter] = IN_NVFP4 ? word & ~TOP_BITS : word;
                if (__builtin_expect(word == words[quarter], 1)) continue;
                stage.weights.block(line, 2 * i) = with_signs_of(stage.weights.block(line, 2 * i), word);
                stage.weights.block(line, 2 * i + 1) = with_signs_of(stage.weights.block(line, 2 * i + 1), word >> 16);
            }
            *reinterpret_cast<uint4*>(&stage.weights.scale_word(lane, i)) = {words[0], words[1], words[2], words[3]};
        }
    }

    // What lies in A's rows beyond the tile reaches only sums that are dropped.
    DEVICE void issue(const Tile& tile) {
        const Stage& first = shared.stages[0];
        const StepOperands operands = StepOperands::of(first.weights, first.a, first.a_scales);
        await_stores(tiles);
#pragma unroll 1
        for (u32 step = 0; step < steps; ++step, turn = turn.after(1)) {
            turn.before(SCALE_SLOTS).await(shared.empty);
            turn.await(shared.ready);
            tcgen05_fence_after_sync();
            multiply_step<PAIR>({sums(), columns + 2 * ROWS + turn.stage % SCALE_SLOTS * SCALE_COLUMNS},
                                operands.after(turn.stage * sizeof(Stage)), product_rows(tile.rows), step > 0);
            tcgen05_commit_pair(&shared.empty[turn.stage]);
        }
        tcgen05_commit_pair(&shared.summed[tiles % 2]);
    }

    DEVICE void store(const Tile& tile) const {
        const i64 column = tile.first_column + rank * SIDE + prepacked_row(threadIdx.x);
        typename Tile::Outputs outputs(tile, column, shared.transposed[warp]);
        mbarrier_wait(&shared.summed[tiles % 2], tiles / 2 % 2);
        __syncwarp();
        tcgen05_fence_after_sync();
        store_columns(outputs, (32 * warp << 16) + sums(), tile.rows);
        tcgen05_fence_before_sync();
        __syncwarp();
        if (lane == 0) mbarrier_arrive_remote(0, &shared.stored[tiles % 2]);
    }
};
