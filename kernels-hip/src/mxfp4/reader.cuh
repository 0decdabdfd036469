// Loads a lane's operands for a step of K. The weights are in layout LAYOUT. A is as fp8_rows.cuh says if A_IS_FP8,
// plain MXFP4 if STAGED, and else of type A_TYPE.
//
// A step is four blocks, of which a lane holds one of one row. In aiter's layout, a wave's step is then 1,024
// consecutive bytes.
#pragma once

#include "fp8_rows.cuh"
#include "operands.cuh"
#include "../../../kernels-cuda/src/mxfp4/layouts.cuh"

// A, and one matrix of weights.
struct Operands {
    const Words* a;
    const u8* a_scales;
    const Words* codes;
    const u8* scales;
    i64 n, k_blocks;
    u32 scale_carry;
};

#ifdef A_IS_FP8
using StoredA = Bytes;
#elif STAGED
using StoredA = Codes;
#else
using StoredA = Values;
#endif

// A block beyond the end of K adds nothing. Zeros would not cancel a NaN scale, so both must be replaced.
DEVICE Codes masked(Codes x, bool live) { return {live ? x.words : Words{}, live ? x.scale : UNIT_SCALE}; }

DEVICE Values masked(Values x, bool live) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
        x.eights[i] = live ? x.eights[i] : Words{};
    return x;
}

// These have their zeros already.
DEVICE Bytes masked(Bytes x, bool) { return x; }

// A step of K, as one lane reads it.
struct Step {
    i64 index, blocks_before;
    bool is_live;  // whether the lane's block is within K
};

// A step that is not the last, and so is the same in every lane. Before the start of K, the first is read again.
DEVICE Step whole_step(i64 index) { return {max(index, i64(0)), 4 * max(index, i64(0)), true}; }

// It reads N_TILES tiles of weights and A_TILES of A. In every layout, a block's place is its place in the first step
// plus its step's.
template <int A_TILES>
struct Reader {
    struct StepOfWeights {
        Codes tiles[N_TILES];
    };
    struct StepOfA {
        StoredA tiles[A_TILES];
    };

    const Operands operands;
    const int quarter = threadIdx.x % WAVE / 16;
    const Words* codes[N_TILES];
    const BlockScales* scales[N_TILES];
    i64 a_block[A_TILES];     // in FP8, the first vector
    u32 row_scales[A_TILES];  // in FP8 alone

    // `row_at` gives the row of A at each place of its tiles. Weights beyond the edge repeat the last row.
    template <typename RowAt>
    DEVICE Reader(const Operands& operands, i64 first_n, RowAt row_at) : operands(operands) {
        const i64 k_blocks = operands.k_blocks, g = min(i64(quarter), k_blocks - 1);
        const int r = threadIdx.x % 16;
#pragma unroll
        for (int i = 0; i < N_TILES; ++i) {
            const i64 n = min(first_n + 16 * i + r, operands.n - 1);
            codes[i] = operands.codes + codes_index(LAYOUT, n, g, k_blocks);
            scales[i] = reinterpret_cast<const BlockScales*>(operands.scales) + scale_index(LAYOUT, n, g, k_blocks);
        }
#pragma unroll
        for (int j = 0; j < A_TILES; ++j) {
#ifdef A_IS_FP8
            a_block[j] = fp8_index(row_at(16 * j + r), quarter, k_blocks);
            row_scales[j] = operands.a[fp8_scale_index(row_at(16 * j + r), k_blocks)].x;
#else
            a_block[j] = row_at(16 * j + r) * k_blocks + g;
#endif
        }
    }

    // A step that may be the last. Beyond the end of K, a lane reads its first block again.
    DEVICE Step any_step(i64 index) const {
        const bool is_live = 4 * index + quarter < operands.k_blocks;
        return {index, is_live ? 4 * index : 0, is_live};
    }

    DEVICE StepOfWeights read_weights(Step step) const {
        const i64 g = step.blocks_before;
        StepOfWeights found;
#pragma unroll
        for (int i = 0; i < N_TILES; ++i)
            found.tiles[i] = {codes[i][codes_index(LAYOUT, 0, g, operands.k_blocks)],
                              scales[i][scale_index(LAYOUT, 0, g, operands.k_blocks)]};
        return found;
    }

    DEVICE StepOfA read_a(Step step) const {
        StepOfA found;
#pragma unroll
        for (int j = 0; j < A_TILES; ++j) {
#ifdef A_IS_FP8
            const Words* from = operands.a + a_block[j] + STEP_VECTORS * step.index;
            found.tiles[j] = {from[0], from[STEP_VECTORS / 2], row_scales[j]};
#elif STAGED
            const i64 block = a_block[j] + step.blocks_before;
            found.tiles[j] = {operands.a[block], operands.a_scales[block]};
#else
            const Words* from = operands.a + 4 * (a_block[j] + step.blocks_before);
            found.tiles[j] = {{from[0], from[1], from[2], from[3]}};
#endif
        }
        return found;
    }

    // Beyond the end of K, A is zeros, and the weights need only be finite.
    DEVICE static StepOfWeights masked_weights(StepOfWeights weights, bool live) {
#pragma unroll
        for (int i = 0; i < N_TILES; ++i)
            weights.tiles[i].scale = live ? weights.tiles[i].scale : BlockScales(Encoding::UNIT * 0x101);
        return weights;
    }

    // What the matrix cores take.
    DEVICE Activations prepare_a(const StoredA& a, bool live) const {
        return activations_of(masked(a, live), operands.scale_carry);
    }
};
