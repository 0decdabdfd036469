// A step of K on the B200's FP4 tensor cores, in ENCODING. The weights take the long side, and A up to ROWS columns of
// tensor memory.
#pragma once

#include "encoding.cuh"
#include "fp4_step.cuh"
#include "../tcgen05.cuh"

constexpr bool IN_NVFP4 = ENCODING == NVFP4;
// A block's rows of the weights.
constexpr int SIDE = 128;
using WeightsStep = Fp4Step<SIDE, BLOCK_SPANS>;
using ActivationsStep = Fp4Step<ROWS, BLOCK_SPANS>;
using ActivationScales = Fp4Scales<ROWS, BLOCK_SPANS>;
// The columns of tensor memory that one word of scales for each row of both operands takes, and those of a step.
constexpr int WORD_COLUMNS = 4 * (1 + ActivationScales::TILES), SCALE_COLUMNS = BLOCK_SPANS * WORD_COLUMNS;

// Where a step's products go in tensor memory.
struct StepColumns {
    u32 sums, scales;
};

// A step's operands in shared memory.
struct StepOperands {
    u64 weights, weight_scales, a, a_scales;

    DEVICE static StepOperands of(const WeightsStep& weights, const Fp4Line* a, const ActivationScales& a_scales) {
        return {swizzled_lines(weights.codes), operand(&weights.scales, 0, 128), swizzled_lines(a),
                operand(&a_scales, 0, 128)};
    }

    DEVICE StepOperands after(u32 bytes) const {
        return {advanced(weights, bytes), advanced(weight_scales, bytes), advanced(a, bytes),
                advanced(a_scales, bytes)};
    }
};

// For the MMA thread: multiplies by so many `rows` of A, of which a pair has half in each block.
template <int BLOCKS>
DEVICE void multiply_step(StepColumns to, const StepOperands& from, u32 rows, bool adds) {
    constexpr u32 TILE_BYTES = sizeof(ActivationScales::words[0][0]), HALF_BYTES = sizeof(Fp4Line) / 2;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        // In MXFP4, one word has the scales of both halves.
        const int word = half * BLOCK_SPANS / 2;
        const u32 at = to.scales + word * WORD_COLUMNS;
        if (half < BLOCK_SPANS) {
            tmem_copy_scales<BLOCKS>(at, advanced(from.weight_scales, word * TILE_BYTES));
#pragma unroll
            for (int i = 0; i < ActivationScales::TILES; ++i)
                tmem_copy_scales<BLOCKS>(at + 4 + 4 * i,
                                         advanced(from.a_scales, (word * ActivationScales::TILES + i) * TILE_BYTES));
        }
        const u64 left = advanced(from.weights, half * HALF_BYTES), right = advanced(from.a, half * HALF_BYTES);
        if (IN_NVFP4)
            tcgen05_mma_nvfp4<BLOCKS>(to.sums, left, right, nvfp4_instruction(BLOCKS, rows), at, at + 4, adds || half);
        else
            tcgen05_mma_fp4<BLOCKS>(to.sums, left, right, mxfp4_instruction(BLOCKS, rows, half), at, at + 4,
                                    adds || half);
    }
}
