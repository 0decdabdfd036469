// Products in plain SIMT, with B in layout LAYOUT. A is plain MXFP4 if QUANTIZED, and else of type A_TYPE.
//
// A block of 256 threads makes 32 x 32 sums. For each block of K, thread i decodes four elements of row i / 8 of
// each operand to shared memory, and then adds to four neighbouring sums in row i / 8 of C.
#pragma once

#include "encoding.cuh"
#include "layouts.cuh"

constexpr int SIDE = 32;

struct MultiplyShared {
    float a[SIDE][BLOCK + 1], b[SIDE][BLOCK + 1];
};

static_assert(sizeof(MultiplyShared) == SHARED_BYTES, "the planner's size is out of date");

// This thread brings row m of A, and row n of B.
DEVICE void add_products(float (&totals)[4], const u16* a, const u8* a_scales, i64 m, const u16* codes,
                         const u8* scales, i64 n, i64 k_blocks) {
    MultiplyShared& shared = *reinterpret_cast<MultiplyShared*>(shared_memory());
    const int row = threadIdx.x / 8, part = threadIdx.x % 8;
    for (i64 g = 0; g < k_blocks; ++g) {
        const i64 a_block = m * k_blocks + g;
        const u32 four = codes[8 * codes_index(LAYOUT, n, g, k_blocks) + part];
        const u32 scale = scales[scale_index(LAYOUT, n, g, k_blocks) * BLOCK_SPANS + span_of_word(part / 2)];
#pragma unroll
        for (int e = 0; e < 4; ++e) {
            shared.a[row][4 * part + e] = QUANTIZED ? decode(a[8 * a_block + part] >> 4 * e, a_scales[a_block])
                                                    : widen_16<A_TYPE>(a[BLOCK * a_block + 4 * part + e]);
            shared.b[row][4 * part + e] = Encoding::value_of(four >> 4 * e, scale, Encoding::WIDENED_SHARE);
        }
        __syncthreads();
#pragma unroll
        for (int e = 0; e < 4; ++e) {
            float sum = 0;
            for (int k = 0; k < BLOCK; ++k)
                sum = fmaf(shared.a[row][k], shared.b[4 * part + e][k], sum);
            totals[e] += sum;
        }
        __syncthreads();  // the tiles have been read
    }
}
