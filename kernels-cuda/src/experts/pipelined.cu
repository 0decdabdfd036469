// The grouped multiplication on wgmma in 16 bits, from staged A.
//
// A tile's products are only as wide as its group needs. Lane 4g + t has words 2t and 2t + 1 of each K-slice, for two
// pairs of rows. If STAGES_C, C is the next product's staged A, of which a warpgroup makes one K-slice, and those pairs
// are the ones whose outputs lie side by side in it.

#include "arguments/pipelined.cuh"

constexpr int N_TILES = 2;
constexpr int K_WARPS = 1;

#include "without_options.cuh"
#include "epilogue.cuh"
#include "jobs.cuh"

static_assert(GATED || !STAGES_C, "only a layer's first product has a next");

// In f16 the order of a sum depends on which rows share a warp. So a gated product on its own deals them out as a
// layer's first one does, and gives the same bits.
constexpr bool INTERLEAVES = STAGES_C || (GATED && IS_F16);

// This thread's first pair of rows in a tile. The second is PAIRS_APART on.
constexpr int PAIRS_APART = INTERLEAVES ? 4 : 8;

DEVICE u32 own_pair(u32 warp, u32 g) {
    return INTERLEAVES ? warp / 4 * 64 + g / 2 * 16 + warp % 4 / 2 * 8 + warp % 2 * 2 + g % 2 : 16 * warp + g;
}

// The operands of two products: 16 of K for both pairs.
struct Operands {
    u32 pairs[2][4];
};

// A thread's weights in one slice.
struct SliceWeights {
    const u8* scales;
    uint2 words[4];
    u32 factors[4];
    bool has_unusual;

    DEVICE SliceWeights(const Pipeline& pipeline, u32 half) {
        const u32 pair = own_pair(pipeline.warp, pipeline.lane / 4), t = pipeline.lane % 4;
        const uint2* codes = reinterpret_cast<const uint2*>(pipeline.stages.codes[pipeline.stage]) + pair / 8 * 128 +
                             pair % 8 * 8 + 4 * half + t;
        scales = reinterpret_cast<const u8*>(pipeline.stages.scales[pipeline.stage]) +
                 BLOCK_SPANS * (8 * pair + 4 * half + t / 2 * 2) + span_of_word(t % 2 * 2);
        u32 largest = 0, all_four = 0;
#pragma unroll
        for (int row = 0; row < 4; ++row) {
            words[row] = codes[row / 2 * (INTERLEAVES ? 32 : 128) + row % 2 * 64];
            largest = max(largest, scale(row));
            all_four |= scale(row) << 8 * row;
        }
        has_unusual = __any_sync(
            ALL_LANES, IS_F16 ? (unusual_scales(all_four) & TOP_BITS) != 0 : largest > Encoding::LARGEST_USUAL);
        // In f16 such a warp gives `wgmma` zeros, and adds its products apart.
#pragma unroll
        for (int row = 0; row < 4; ++row)
            factors[row] =
                IS_F16 && has_unusual ? 0 : Encoding::usual_factor<Pairs<A_TYPE>>(Encoding::usual_part(scale(row)), 0);
    }

    DEVICE u32 scale(int row) const { return scales[BLOCK_SPANS * (row / 2 * 8 * PAIRS_APART + row % 2)]; }

    DEVICE u32 word(int row, int k) const { return k / 2 ? words[row].y : words[row].x; }

    // The operands of product k in bf16, whatever their scales.
    DEVICE Operands in_bf16(int k) const {
        Operands a;
#pragma unroll
        for (int at = 0; at < 8; ++at) {
            const int row = at / 4 * 2 + at % 2;
            a.pairs[at / 4][at % 4] = widen_any(word(row, k), k % 2 * 2 + at / 2 % 2, scale(row));
        }
        return a;
    }

    // The operands of product k for `wgmma`.
    DEVICE Operands operands(int k) const {
        Operands a;
#pragma unroll
        for (int at = 0; at < 8; ++at) {
            const int row = at / 4 * 2 + at % 2;
            a.pairs[at / 4][at % 4] = widen_usual(word(row, k), k % 2 * 2 + at / 2 % 2, factors[row]);
        }
        if (!IS_F16 && __builtin_expect(has_unusual, 0)) {
#pragma unroll
            for (int at = 0; at < 8; ++at)
                a.pairs[at / 4][at % 4] =
                    mul_bf16(a.pairs[at / 4][at % 4], Encoding::second_factor(scale(at / 4 * 2 + at % 2)));
        }
        return a;
    }
};

// Adds up a tile whose first step is there. Weights widen while the products before them run. None is left running
// at the end of a turn of the loop, or ptxas would keep the operands of every width in registers throughout.
template <int TILES>
DEVICE void add_slices(Pipeline& pipeline, float (&sums)[2][TILES][4], u32 slices) {
    SliceWeights weights(pipeline, 0);
    Operands a = weights.operands(0);
    pin_all(sums);
#pragma unroll 1
    for (u32 index = 0; index < slices; ++index) {
        const char* slice = pipeline.stages.a[pipeline.stage] + index % 2 * SLICE_BYTES;
        if (IS_F16 && __builtin_expect(weights.has_unusual, 0)) {
            pin_all(sums);
#pragma unroll 1
            for (int k = 0; k < 4; ++k)
                add_unusual(sums, weights.in_bf16(k).pairs, slice, k);
            pin_all(sums);
            // They are zeros already. Saying so frees their registers above.
            a = {};
#pragma unroll
            for (int row = 0; row < 4; ++row)
                weights.factors[row] = 0;
        }
        const u64 staged = swizzled_operand(slice);
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            if (k > 0) a = weights.operands(k);
            wgmma_fence();
            wgmma<IS_F16>(sums[0], a.pairs[0], staged + 2 * k);
            wgmma<IS_F16>(sums[1], a.pairs[1], staged + 2 * k);
            wgmma_commit();
            if (k > 0) wgmma_wait<1>();
        }
        const bool is_last = index + 1 == slices, ends_step = is_last || index % 2 == 1;
        if (ends_step && !is_last) {
            pipeline.advance();
            mbarrier_wait(&pipeline.stages.full[pipeline.stage], pipeline.phase);
        }
        // After the last slice these go unused.
        weights = SliceWeights(pipeline, 1 - index % 2);
        a = weights.operands(0);
        if (is_last) pipeline.advance();
        wgmma_wait<0>();
        if (ends_step) pipeline.release();
    }
    pin_all(sums);
}

template <int TILES>
DEVICE void store(const Arguments& args, const Job& job, const float (&sums)[2][TILES][4], u32 warp, u32 lane) {
    const Group& group = job.group;
    const Epilogue epilogue{args, group.expert};
    const i64 column = i64(job.across) * TILE_ROWS + 2 * own_pair(warp, lane / 4);
    const i64 second = column + 2 * PAIRS_APART;
    const uint2 bias_bits[2] = {epilogue.bias_bits(column), epilogue.bias_bits(second)};
    const float2 tensor_scales[2] = {epilogue.tensor_scales(column), epilogue.tensor_scales(second)};
    auto row_at = [&](u32 i) {
        return rows_of(args.groups.get(), args.group_count, group)[min(32 * i + lane, group.count - 1)];
    };
    // Gating needs the registers, so there each 32 rows are loaded only a turn ahead.
    constexpr int ROW_LOADS = (TILES + 3) / 4, EARLY = GATED ? 1 : ROW_LOADS;
    u32 rows[ROW_LOADS];
#pragma unroll
    for (u32 i = 0; !STAGES_C && i < EARLY; ++i)
        rows[i] = row_at(i);
    const Affine affines[2] = {epilogue.affine_of(bias_bits[0], tensor_scales[0]),
                               epilogue.affine_of(bias_bits[1], tensor_scales[1])};
    const int first_place = lane % 4 * 2, places = group.count - first_place;
    u32* slice =
        reinterpret_cast<u32*>(epilogue.c) + 4 * slice_start(group, column / 128, slices_of(args.n / 64)) + lane / 8;
#pragma unroll
    for (int at = 0; at < 2 * TILES; ++at) {
        const int j = at / 2, e = at % 2;
        auto sum = [&](int i, int row) {
            return row ? affines[i].second(sums[i][j][2 + e]) : affines[i].first(sums[i][j][e]);
        };
        if constexpr (STAGES_C) {
            const u32 pair =
                pack<C_TYPE>(epilogue.activate(sum(0, 0), sum(0, 1)), epilogue.activate(sum(1, 0), sum(1, 1)));
            store_if(8 * j + e < places,
                     slice + 4 * piece_in_slice(first_place + e, warp % 4 * 2 + lane / 4 % 2) + 256 * j,
                     column < args.n ? pair : 0);
        } else {
            if (at % 8 == 0 && j / 4 + EARLY < ROW_LOADS) rows[j / 4 + EARLY] = row_at(j / 4 + EARLY);
            const u32 row = __shfl_sync(ALL_LANES, rows[j / 4], 8 * j % 32 + first_place + e);
            epilogue.store(8 * j + e < places && column < args.n, row, column, sum(0, 0), sum(0, 1));
            epilogue.store(8 * j + e < places && second < args.n, row, second, sum(1, 0), sum(1, 1));
        }
    }
}

// Multiplies at the least width that holds the group.
template <int TILES = M_TILES>
DEVICE void multiply(Pipeline& pipeline, const Arguments& args, const Job& job) {
    constexpr int NARROWER = TILES > 16 ? TILES - 2 : TILES > 8 ? TILES - 4 : TILES > 2 ? TILES / 2 : 0;
    if constexpr (NARROWER > 0)
        if (__any_sync(ALL_LANES, job.group.count <= 8 * NARROWER)) return multiply<NARROWER>(pipeline, args, job);
    float sums[2][TILES][4] = {};
    add_slices(pipeline, sums, slices_of(args.k_blocks));
    // Otherwise the compiler keeps all that follows from the lane in registers throughout.
    int lane = pipeline.lane;
    pin(lane);
    store(args, job, sums, pipeline.warp, lane);
}

extern "C" __global__ void __launch_bounds__(32 * (WARPS + PRODUCER_WARPS), RESIDENT_BLOCKS)
    experts_pipelined(const __grid_constant__ Arguments args) {
    run_jobs(args, [&](Pipeline& pipeline, const Job& job) { multiply(pipeline, args, job); });
}
