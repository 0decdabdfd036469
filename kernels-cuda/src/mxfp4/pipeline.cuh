// The warp-specialised pipeline of the wgmma kernels, on K-slices of A and prepacked weights.
//
// Constants: N_WARPS is a multiple of four, and shared memory has STAGES stages of a round each. In a round, each
// consumer warpgroup along K takes one step. It widens its weights in registers while its earlier products run. One
// more warp, the producer, only fills stages through TMA. If CONSUMER_REGISTERS is not 0, the producer is a whole
// warpgroup, which gives up registers so that the consumers have that many.
//
// If FILLS is 2, a stage is filled and emptied in two halves, each with its own mbarriers: the weights with the first
// K-slice, and then the second K-slice. Two stages then keep TMA busy, which is all that the tallest tiles have room
// for.
#pragma once

#include "sums.cuh"
#include "weights.cuh"
#include "../hopper.cuh"

#ifndef FILLS
#define FILLS 1
#endif
constexpr int PRODUCER_WARPS = CONSUMER_REGISTERS ? 4 : 1;
// What the consumers leave of the registers that the block is launched with.
constexpr int WARPGROUPS = WARPS / 4 + 1;
constexpr int PRODUCER_REGISTERS = 512 / WARPGROUPS / 8 * 8 * WARPGROUPS - (WARPGROUPS - 1) * CONSUMER_REGISTERS;
// A K-slice is 128 bytes of each row of A. A step has two, or one in FP8.
#ifdef IN_FP8
constexpr int STEP_SLICES = 1;
#else
constexpr int STEP_SLICES = 2;
#endif
constexpr int SLICE_BYTES = 8 * M_TILES * 128;
// A warpgroup tile is 64 rows of the weights, whose steps follow each other in memory.
constexpr int WARPGROUP_TILES = N_WARPS / 4 * N_TILES;

struct WarpgroupCodes {
    uint4 tiles[4][2][32];
};
struct WarpgroupScales {
    LaneScales tiles[4][32];
};

struct Stages {
    char a[STAGES][K_WARPS * STEP_SLICES * SLICE_BYTES];
    WarpgroupCodes codes[STAGES][WARPGROUP_TILES][K_WARPS];
    WarpgroupScales scales[STAGES][WARPGROUP_TILES][K_WARPS];
    u64 full[FILLS * STAGES], empty[FILLS * STAGES];
};

// From a stage's mbarrier to that of its last fill.
constexpr int LAST_FILL = (FILLS - 1) * STAGES;

static_assert(sizeof(Stages) == STAGES_BYTES, "the planner's size is out of date");

template <int TILES>
DEVICE void pin_all(float (&sums)[TILES][4]) {
#pragma unroll
    for (int at = 0; at < 4 * TILES; ++at)
        pin(sums[at / 4][at % 4]);
}

template <int TILES>
DEVICE void pin_all(float (&sums)[N_TILES][TILES][4]) {
#pragma unroll
    for (int i = 0; i < N_TILES; ++i)
        pin_all(sums[i]);
}

// The most MMA tiles along M that one `wgmma` has.
constexpr int MOST_PRODUCT_TILES = 32;

// One `wgmma`, or for a taller tile two on the same weights.
template <int TILES>
DEVICE void add_product(float (&sums)[TILES][4], const u32 (&weights)[4], u64 slice) {
    constexpr int FIRST = TILES / 4 * 2;
    if constexpr (TILES <= MOST_PRODUCT_TILES) {
        wgmma<IS_F16>(sums, weights, slice);
    } else {
        wgmma<IS_F16>(reinterpret_cast<float (&)[FIRST][4]>(sums[0]), weights, slice);
        wgmma<IS_F16>(reinterpret_cast<float (&)[TILES - FIRST][4]>(sums[FIRST]), weights,
                      slice + FIRST * 8 * 128 / 16);
    }
}

// Does the work of a `wgmma` on product k of a K-slice of f16, for weights whose scales are not usual. It is about four
// times as slow, and no `wgmma` may be running on the sums.
template <int TILES>
DEVICE void add_unusual(float (&sums)[N_TILES][TILES][4], const u32 (&weights)[N_TILES][4], const char* slice, int k) {
    const u32 g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    const u32* line = reinterpret_cast<const u32*>(slice + 128 * g) + t;
#pragma unroll
    for (int at = 0; at < N_TILES * TILES; ++at) {
        const u32* own = line + 256 * (at / N_TILES);
        mma_widened<false>(sums[at % N_TILES][at / N_TILES], weights[at % N_TILES], own[4 * (2 * k ^ g)],
                           own[4 * ((2 * k + 1) ^ g)]);
    }
}

struct Pipeline : Sums {
    Stages& stages = *reinterpret_cast<Stages*>(shared_memory());
    // The round in hand: its stage, the stage before, and the parity of the mbarriers' phase.
    int stage = 0, last_stage = -1;
    u32 phase = 0;

    DEVICE Pipeline(u16* c, const Extents& size) : Sums(c, size) {
        // A fill has one arrival for A, and a stage's first has one for the weights too. It is emptied by one of each
        // thread that reads it: racecheck does not let one lane answer for its warp.
        if (threadIdx.x < FILLS * STAGES) {
            mbarrier_init(&stages.full[threadIdx.x], threadIdx.x < STAGES ? 2 : 1);
            mbarrier_init(&stages.empty[threadIdx.x], 32 * WARPS);
        }
        __syncthreads();
    }

    DEVICE void advance() {
        last_stage = stage;
        if (++stage == STAGES) {
            stage = 0;
            phase ^= 1;
        }
    }

    // Those of the round that starts at `step`.
    DEVICE int steps_of_round(int step) const { return K_WARPS == 1 ? 1 : min(K_WARPS, steps - step); }

    // Gives up the last round, once its products are done.
    DEVICE void release() {
        mbarrier_arrive(&stages.empty[LAST_FILL + last_stage]);
        last_stage = -1;
    }

    DEVICE const char* own_slices() const { return stages.a[stage] + k_warp * STEP_SLICES * SLICE_BYTES; }

    // The same as an operand of `wgmma`.
    DEVICE u64 own_operand() const {
        return swizzled_operand(stages.a[0] + k_warp * STEP_SLICES * SLICE_BYTES) +
               u32(stage * (sizeof(stages.a[0]) / 16));
    }

    // Adds a step, which has four parts of 32 of K. A part is two products for each tile, and operand(i, row, v, part)
    // gives the v-th pair of a lane's weights in it. Batches of parts alternate between two sets of registers.
    template <typename Operand>
    DEVICE void add_step(Operand operand) {
        constexpr int BATCH = N_TILES == 1 && M_TILES <= MOST_PRODUCT_TILES ? 2 : 1;  // as registers allow
        const u64 slices = own_operand();
#pragma unroll
        for (int first = 0; first < STEP_BLOCKS; first += BATCH) {
            u32 a[BATCH][2][N_TILES][4];
#pragma unroll
            for (int at = 0; at < 8 * BATCH * N_TILES; ++at) {
                const int e = at % 4, i = at / 4 % N_TILES, product = at / 4 / N_TILES;
                a[product / 2][product % 2][i][e] = operand(i, e % 2, product % 2 * 2 + e / 2, first + product / 2);
            }
            if (FILLS == 2 && first == STEP_BLOCKS / 2) mbarrier_wait(&stages.full[LAST_FILL + stage], phase);
            wgmma_fence();
#pragma unroll
            for (int at = 0; at < 2 * BATCH * N_TILES; ++at) {
                const int i = at % N_TILES, product = at / N_TILES, k = 2 * first + product;
                add_product(sums[i], a[product / 2][product % 2][i], slices + (k / 4 * SLICE_BYTES + k % 4 * 32) / 16);
            }
            wgmma_commit();
            wgmma_wait<1>();  // the batch before is done, and with the first so is the last round
            if (first == 0 && last_stage >= 0) mbarrier_arrive(&stages.empty[LAST_FILL + last_stage]);
            if (FILLS == 2 && first + BATCH == STEP_BLOCKS) mbarrier_arrive(&stages.empty[stage]);
        }
    }

    // The same for f16 activations and weights in bf16.
    template <typename Operand>
    DEVICE void add_unusual_step(Operand operand) {
        wgmma_wait<0>();
        pin_all(sums);
        if (last_stage >= 0) mbarrier_arrive(&stages.empty[LAST_FILL + last_stage]);
        if (FILLS == 2) mbarrier_wait(&stages.full[LAST_FILL + stage], phase);
#pragma unroll 1
        for (int part = 0; part < STEP_BLOCKS; ++part) {
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                u32 a[N_TILES][4];
#pragma unroll
                for (int at = 0; at < 4 * N_TILES; ++at)
                    a[at / 4][at % 4] = operand(at / 4, at % 2, 2 * half + at / 2 % 2, part);
                add_unusual(sums, a, own_slices() + part / 2 * SLICE_BYTES, part % 2 * 2 + half);
            }
        }
        pin_all(sums);
        if (FILLS == 2) mbarrier_arrive(&stages.empty[stage]);
    }

    // The warps of a warpgroup must take the same branch, so each looks at all of its scales.
    DEVICE bool has_unusual() const {
        u32 tops = 0;
#pragma unroll
        for (int at = 0; at < N_TILES * BLOCK_SPANS; ++at) {
            const WarpgroupScales& all = stages.scales[stage][u32(n_warp) / 4 * N_TILES + at / BLOCK_SPANS][k_warp];
            const uint2 eight = reinterpret_cast<const uint2*>(&all)[BLOCK_SPANS * lane + at % BLOCK_SPANS];
            tops |= unusual_scales(eight.x) | unusual_scales(eight.y);
        }
        return __any_sync(ALL_LANES, tops & TOP_BITS);
    }

    // The 32 blocks of this warp's first row, and then of its second, in tile i of the step in hand.
    DEVICE const uint4* own_codes(int i) const { return own_codes(i, stage); }
    DEVICE const uint4* own_codes(int i, int in_stage) const {
        return stages.codes[in_stage][u32(n_warp * N_TILES) / 4][k_warp].tiles[u32(n_warp * N_TILES) % 4 + i][0];
    }

    // For each of those places, the scales of both rows.
    DEVICE const LaneScales* own_scales(int i) const { return own_scales(i, stage); }
    DEVICE const LaneScales* own_scales(int i, int in_stage) const {
        return stages.scales[in_stage][u32(n_warp * N_TILES) / 4][k_warp].tiles[u32(n_warp * N_TILES) % 4 + i];
    }

    // Adds each of this warp's steps, and waits for the sums. A `Reader` is made of the pipeline for each step, and
    // gives the weights in the order of K that A has in shared memory.
    template <typename Reader>
    DEVICE void multiply() {
        pin_all(sums);
#pragma unroll 1
        for (int step = k_warp; step < steps; step += K_WARPS, advance()) {
            mbarrier_wait(&stages.full[stage], phase);
            const Reader reader(*this);
            auto usual = [&](int i, int row, int v, int part) {
                return reader.template operand<true>(i, row, v, part);
            };
            auto unusual = [&](int i, int row, int v, int part) {
                return reader.template operand<false>(i, row, v, part);
            };
            if (__builtin_expect(!has_unusual(), 1))
                add_step(usual);
            else if constexpr (IS_F16)
                add_unusual_step(unusual);
            else
                add_step(unusual);
        }
        wgmma_wait<0>();
        pin_all(sums);
    }
};

// The producer's place in the weights. Its one thread has only a round's time for a round's copies, at about eight
// cycles an instruction, so all that can be is worked out beforehand.
struct WeightFeed {
    const WarpgroupCodes* codes;
    const WarpgroupScales* scales;
    i64 to_tile[WARPGROUP_TILES];  // the steps from the first warpgroup tile to each. Those beyond the edge repeat the
                                   // last

    // At the pipeline's first step, for a tile of C that starts at `first_row` of the weights.
    DEVICE WeightFeed(const Pipeline& pipeline, const char* all_codes, const char* all_scales, i64 first_row) {
        const i64 first = first_row / 64 * pipeline.all_steps + pipeline.first_step;
        codes = reinterpret_cast<const WarpgroupCodes*>(all_codes) + first;
        scales = reinterpret_cast<const WarpgroupScales*>(all_scales) + first;
        const int last = min((pipeline.size.n - 1 - first_row) >> 6, i64(WARPGROUP_TILES));
#pragma unroll
        for (int tile = 0; tile < WARPGROUP_TILES; ++tile)
            to_tile[tile] = i64(min(tile, last)) * pipeline.all_steps;
    }

    // Starts the copies of the next round, which has `count` steps, to stage `to`.
    DEVICE void fetch(Stages& stages, int to, u32 count, u64 policy) {
        mbarrier_expect_bytes(&stages.full[to],
                              count * WARPGROUP_TILES * (sizeof(WarpgroupCodes) + sizeof(WarpgroupScales)));
#pragma unroll
        for (int tile = 0; tile < WARPGROUP_TILES; ++tile) {
            tma_copy(stages.codes[to][tile], codes + to_tile[tile], count * sizeof(*codes), &stages.full[to], policy);
            tma_copy(stages.scales[to][tile], scales + to_tile[tile], count * sizeof(*scales), &stages.full[to],
                     policy);
        }
        codes += K_WARPS;
        scales += K_WARPS;
    }

    // Asks L2 for so many `steps`.
    DEVICE void prefetch(int steps) const {
#pragma unroll
        for (int tile = 0; tile < WARPGROUP_TILES; ++tile) {
            tma_prefetch(codes + to_tile[tile], steps * sizeof(*codes));
            tma_prefetch(scales + to_tile[tile], steps * sizeof(*scales));
        }
    }
};
