// The warp-specialised pipeline of the wgmma kernels, on staged A and prepacked weights.
//
// Constants: N_WARPS is a multiple of four, and shared memory has STAGES stages of a round each. In a round, each
// consumer warpgroup along K takes one step. It widens its weights in registers while its earlier products run. One
// more warp, the producer, only fills stages through TMA. If CONSUMER_REGISTERS is not 0, the producer is a whole
// warpgroup, which gives up registers so that the consumers have that many.
#pragma once

#include "sums.cuh"
#include "weights.cuh"
#include "../hopper.cuh"

constexpr int PRODUCER_WARPS = CONSUMER_REGISTERS ? 4 : 1;
constexpr int PRODUCER_REGISTERS = 32;
// A K-slice is half a step: 128 bytes of each row of A.
constexpr int STEP_SLICES = 2;
constexpr int SLICE_BYTES = 8 * M_TILES * 128;
// A warpgroup tile is 64 rows of the weights, whose steps follow each other in memory.
constexpr int WARPGROUP_TILES = N_WARPS / 4 * N_TILES;

struct WarpgroupCodes {
    uint4 tiles[4][2][32];
};
struct WarpgroupScales {
    u16 tiles[4][32];
};

struct Stages {
    char a[STAGES][K_WARPS * STEP_SLICES * SLICE_BYTES];
    WarpgroupCodes codes[STAGES][WARPGROUP_TILES][K_WARPS];
    WarpgroupScales scales[STAGES][WARPGROUP_TILES][K_WARPS];
    u64 full[STAGES], empty[STAGES];
};

static_assert(sizeof(Stages) == STAGES_BYTES, "the planner's size is out of date");

// Sets the top bit of each byte that is above LARGEST_FOLDED.
DEVICE u32 large_scales(u32 four) { return ((four & 0x7f7f7f7fu) + 0x7f7f7f7fu) & four; }

template <int TILES>
DEVICE void pin_all(float (&sums)[N_TILES][TILES][4]) {
#pragma unroll
    for (int at = 0; at < 4 * N_TILES * TILES; ++at)
        pin(sums[at / 4 / TILES][at / 4 % TILES][at % 4]);
}

struct Pipeline : Sums {
    Stages& stages = *reinterpret_cast<Stages*>(shared_memory());
    // The round in hand: its stage, the stage before, and the parity of the mbarriers' phase.
    int stage = 0, last_stage = -1;
    u32 phase = 0;

    DEVICE Pipeline(u16* c, const Extents& size) : Sums(c, size) {
        // A stage is filled by one arrival for the weights and one for A, and emptied by one of
        // each thread that reads it: racecheck does not let one lane answer for its warp.
        if (threadIdx.x < STAGES) {
            mbarrier_init(&stages.full[threadIdx.x], 2);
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

    // Rounds are named by their first `step`.
    DEVICE void fetch_weights(const char* all_codes, const char* all_scales, i64 first_row, int step, int to) {
        const auto* codes = reinterpret_cast<const WarpgroupCodes*>(all_codes);
        const auto* scales = reinterpret_cast<const WarpgroupScales*>(all_scales);
        const int count = min(K_WARPS, steps - step);
        mbarrier_expect_bytes(&stages.full[to],
                              count * WARPGROUP_TILES * (sizeof(WarpgroupCodes) + sizeof(WarpgroupScales)));
#pragma unroll 1
        for (int tile = 0; tile < WARPGROUP_TILES; ++tile) {
            const i64 from = min(first_row / 64 + tile, (size.n - 1) >> 6) * all_steps + first_step + step;
            tma_copy(stages.codes[to][tile], codes + from, count * sizeof(WarpgroupCodes), &stages.full[to]);
            tma_copy(stages.scales[to][tile], scales + from, count * sizeof(WarpgroupScales), &stages.full[to]);
        }
    }

    // Gives up the last round, once its products are done.
    DEVICE void release() {
        mbarrier_arrive(&stages.empty[last_stage]);
        last_stage = -1;
    }

    // Adds a step. It has two parts for each slice, and a part is two products for each tile: one of the
    // operands in each of a block's four words. Batches of parts alternate between two sets of registers.
    template <typename Widen>
    DEVICE void add_step(const Widen& widen) {
        constexpr int BATCH = N_TILES == 1 ? STEP_SLICES : 1;
        const u64 slices = swizzled_operand(stages.a[stage] + k_warp * STEP_SLICES * SLICE_BYTES);
#pragma unroll
        for (int first = 0; first < 2 * STEP_SLICES; first += BATCH) {
            u32 a[BATCH][2][N_TILES][4];
#pragma unroll
            for (int at = 0; at < 8 * BATCH * N_TILES; ++at) {
                const int e = at % 4, i = at / 4 % N_TILES, product = at / 4 / N_TILES;
                a[product / 2][product % 2][i][e] = widen(i, e % 2, product % 2 * 2 + e / 2, first + product / 2);
            }
            wgmma_fence();
#pragma unroll
            for (int at = 0; at < 2 * BATCH * N_TILES; ++at) {
                const int i = at % N_TILES, product = at / N_TILES, k = 2 * first + product;
                wgmma(sums[i], a[product / 2][product % 2][i], slices + (k / 4 * SLICE_BYTES + k % 4 * 32) / 16);
            }
            wgmma_commit();
            wgmma_wait<1>();  // the batch before is done, and with the first so is the last round
            if (first == 0 && last_stage >= 0) mbarrier_arrive(&stages.empty[last_stage]);
        }
    }

    // Calls add(weights) on each of this warp's steps, and waits for the sums.
    template <typename Add>
    DEVICE void each_step(Add add) {
        pin_all(sums);
#pragma unroll 1
        for (int step = k_warp; step < steps; step += K_WARPS, advance()) {
            mbarrier_wait(&stages.full[stage], phase);
            Weights w;
#pragma unroll
            for (int i = 0; i < N_TILES; ++i) {
                const int tile = u32(n_warp * N_TILES) / 4, own = u32(n_warp * N_TILES) % 4 + i;
                w.codes[i][0] = stages.codes[stage][tile][k_warp].tiles[own][0][lane];
                w.codes[i][1] = stages.codes[stage][tile][k_warp].tiles[own][1][lane];
                w.scales[i] = stages.scales[stage][tile][k_warp].tiles[own][lane];
            }
            add(w);
        }
        wgmma_wait<0>();
        pin_all(sums);
    }

    DEVICE void multiply() {
        each_step([&](const Weights& w) {
            // The warps of a warpgroup must take the same branch, so each looks at all of its scales.
            u32 tops = 0;
#pragma unroll
            for (int i = 0; i < N_TILES; ++i) {
                const uint2 eight =
                    reinterpret_cast<const uint2*>(&stages.scales[stage][u32(n_warp) / 4 * N_TILES + i][k_warp])[lane];
                tops |= large_scales(eight.x) | large_scales(eight.y);
            }
            if (__builtin_expect(__any_sync(ALL_LANES, tops & 0x80808080u), 0))
                add_step(Widener<true>(w));
            else
                add_step(Widener<false>(w));
        });
    }
};
