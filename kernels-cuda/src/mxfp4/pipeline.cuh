// The warp-specialised pipeline of the wgmma kernels, on K-slices of A and prepacked weights.
//
// Constants: N_WARPS is a multiple of four. The K_WARPS splits of K take the steps in turn. Each has a *ring* of STAGES
// stages in shared memory, of one step each; N_WARPS consumers, which widen their weights in registers while their
// earlier products run; and one more warp, the producer, which only fills stages through TMA. If CONSUMER_REGISTERS is
// not 0, the producers are in a whole warpgroup, which gives up registers so that the consumers have that many.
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
constexpr int PRODUCER_WARPS = CONSUMER_REGISTERS ? 4 : K_WARPS;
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

// Ring k is every K_WARPS-th of these, from the k-th.
constexpr int ALL_STAGES = K_WARPS * STAGES;

struct Stages {
    char a[ALL_STAGES][STEP_SLICES * SLICE_BYTES];
    WarpgroupCodes codes[ALL_STAGES][WARPGROUP_TILES];
    WarpgroupScales scales[ALL_STAGES][WARPGROUP_TILES];
    u64 full[FILLS * ALL_STAGES], empty[FILLS * ALL_STAGES];
};

// From a stage's mbarrier to that of its last fill.
constexpr int LAST_FILL = (FILLS - 1) * ALL_STAGES;

static_assert(K_WARPS <= PRODUCER_WARPS, "each ring needs a producer");
static_assert(FILLS == 1 || K_WARPS == 1, "after any fill, a feed of A skips the other rings' steps");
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

// Where a lane reads in the `Tile`s of every stage. It is opaque, or each step would work it out again, so the whole
// warp must make it.
template <typename T, typename Tile>
struct InStage {
    const u32 offset;

    DEVICE explicit InStage(const T* in_first)
        : offset(opaque(reinterpret_cast<const char*>(in_first) - shared_memory())) {}

    DEVICE const T* in(int stage) const {
        return reinterpret_cast<const T*>(shared_memory() + offset + stage * sizeof(Tile[WARPGROUP_TILES]));
    }
};

struct Pipeline : Sums {
    Stages& stages = *reinterpret_cast<Stages*>(shared_memory());
    // A consumer's is its split of K. The warps after those have one each, in order, and any that are left use none.
    const int ring = K_WARPS == 1 ? 0 : warp < WARPS ? k_warp : warp - WARPS;
    // The step in hand: its stage, the stage before, and the parity of the mbarriers' phase.
    int stage = ring, last_stage = -1;
    u32 phase = 0;

    DEVICE Pipeline(u16* c, const Extents& size) : Sums(c, size) {
        // A fill has one arrival for A, and a stage's first has one for the weights too. It is emptied by one of each
        // thread that reads it: racecheck does not let one lane answer for its warp. A warp's lanes would set up
        // mbarriers one after another, so the warps share them.
#pragma unroll 1
        for (int at = warp; at < FILLS * ALL_STAGES; at += WARPS + PRODUCER_WARPS) {
            if (is_elected()) {
                mbarrier_init(&stages.full[at], at < ALL_STAGES ? 2 : 1);
                mbarrier_init(&stages.empty[at], 32 * N_WARPS);
            }
        }
        __syncthreads();
    }

    DEVICE void advance() {
        last_stage = stage;
        stage += K_WARPS;
        if (u32(stage) / K_WARPS == STAGES) {
            stage = u32(stage) % K_WARPS;
            phase ^= 1;
        }
    }

    // Gives up the last step, once its products are done.
    DEVICE void release() {
        mbarrier_arrive(&stages.empty[LAST_FILL + last_stage]);
        last_stage = -1;
    }

    DEVICE const char* own_slices() const { return stages.a[stage]; }

    // The same as an operand of `wgmma`.
    DEVICE u64 own_operand() const { return swizzled_operand(stages.a[0]) + u32(stage * (sizeof(stages.a[0]) / 16)); }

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
            wgmma_wait<1>();  // the batch before is done, and with the first so is the last step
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

    // The warps of a warpgroup must take the same branch, so each looks at `all` of its scales.
    DEVICE bool has_unusual(InStage<uint2, WarpgroupScales> all) const {
        u32 tops = 0;
#pragma unroll
        for (int at = 0; at < N_TILES * BLOCK_SPANS; ++at) {
            const uint2 eight = all.in(stage)[32 * at];
            tops |= unusual_scales(eight.x) | unusual_scales(eight.y);
        }
        return __any_sync(ALL_LANES, tops & TOP_BITS);
    }

    // Adds each of this warp's steps, and waits for the sums. A `Reader` is made of the pipeline, loads each step, and
    // gives its weights in the order of K that A has in shared memory.
    template <typename Reader>
    DEVICE void multiply() {
        Reader reader(*this);
        const InStage<uint2, WarpgroupScales> all_scales(
            reinterpret_cast<const uint2*>(&stages.scales[0][u32(n_warp) / 4 * N_TILES]) + lane);
        pin_all(sums);
#pragma unroll 1
        for (int step = k_warp; step < steps; step += K_WARPS, advance()) {
            mbarrier_wait(&stages.full[stage], phase);
            reader.load();
            auto usual = [&](int i, int row, int v, int part) {
                return reader.template operand<true>(i, row, v, part);
            };
            auto unusual = [&](int i, int row, int v, int part) {
                return reader.template operand<false>(i, row, v, part);
            };
            if (__builtin_expect(!has_unusual(all_scales), 1))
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

// A warp's weights in the step in hand. Each row of its tiles has 32 blocks, of which a lane reads those from its
// `place` on. The whole warp must make this.
struct OwnWeights {
    const Pipeline& pipeline;
    const InStage<uint4, WarpgroupCodes> first_codes;
    const InStage<LaneScales, WarpgroupScales> first_scales;

    DEVICE OwnWeights(const Pipeline& pipeline, u32 place) : OwnWeights(pipeline, pipeline.n_warp * N_TILES, place) {}

    DEVICE OwnWeights(const Pipeline& pipeline, u32 tile, u32 place)
        : pipeline(pipeline),
          first_codes(&pipeline.stages.codes[0][tile / 4].tiles[tile % 4][0][place]),
          first_scales(&pipeline.stages.scales[0][tile / 4].tiles[tile % 4][place]) {}

    // Those of the lane's first or second `row` in tile i.
    DEVICE const uint4* codes(int i, int row) const { return first_codes.in(pipeline.stage) + 32 * (2 * i + row); }

    // Those of both rows.
    DEVICE const LaneScales* scales(int i) const { return first_scales.in(pipeline.stage) + 32 * i; }
};
