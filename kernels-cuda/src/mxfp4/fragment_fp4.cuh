// Activations as the B operand of `mma_fp4` or `mma_nvfp4`, and the product of a step.
#pragma once

#include "encoding.cuh"
#include "fp4_step.cuh"
#include "fragment.cuh"
#include "narrow.cuh"

using Fragment = Fp4Fragment<BLOCK_SPANS>;

// Turns elements of rows into their MXFP4 codes and their scale. The whole warp must call this.
template <bool ROUNDS, int COUNT>
DEVICE void prepare(uint4 (&x)[COUNT], u32 scale_carry) {
    static_assert(ROUNDS, "FP4 fragments hold only quantised A");
    u32 peaks[COUNT];
    find_peaks(peaks, x);
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
        x[i] = make_uint4(codes_of(x[i], scale_of(peaks[i], scale_carry)), scale_of(peaks[i], scale_carry), 0, 0);
}

// Stores what was prepared, at an `own_place` that counts on through the fragments.
DEVICE void put(Fragment* fragments, int place, uint4 x) {
    const u32 word = u32(place) / 32 % 4, row = u32(place) / 4 % 8;
    Fragment& to = fragments[u32(place) / 128];
    to.code_word(row, own_block(), word) = x.x;
    if (word == 0) scale_byte_of(to, row, own_block()) = x.y;
}

// Adds a step of one tile of weights, of which a lane has the `rows` and `scales` that weights.cuh describes.
template <int COUNT>
DEVICE void add_fp4_products(float (&sums)[COUNT][4], const uint4 (&rows)[2], u32 scales, const Fragment* a) {
    constexpr bool IN_NVFP4 = ENCODING == NVFP4;
    // Lane t of each four has block t of a row, and needs word t of each block.
    const uint4 even = transposed_in_fours(IN_NVFP4 ? with_signs_of(rows[0], scales) : rows[0]);
    const uint4 odd = transposed_in_fours(IN_NVFP4 ? with_signs_of(rows[1], scales >> 16) : rows[1]);
    if (IN_NVFP4) scales &= ~TOP_BITS;
    const u32 first[4] = {even.x, odd.x, even.y, odd.y};
    const u32 second[4] = {even.z, odd.z, even.w, odd.w};
    // Lane t speaks for row t % 2, in blocks t and t ^ 1.
    const u32 bytes = IN_NVFP4 ? (threadIdx.x % 2 ? 0x3276 : 0x5410) : (threadIdx.x % 2 ? 0x15 : 0x40);
    const u32 pair = __byte_perm(scales, __shfl_xor_sync(ALL_LANES, scales, 1), bytes);
#pragma unroll
    for (int j = 0; j < COUNT; ++j) {
        const uint4 b = a[j].codes[threadIdx.x % 32];
        const u32* b_scales = a[j].scales[threadIdx.x % 32 / 4];
        if constexpr (IN_NVFP4) {
            mma_nvfp4<0>(sums[j], first, b.x, b.y, pair, b_scales[0]);
            mma_nvfp4<1>(sums[j], second, b.z, b.w, pair, b_scales[1]);
        } else {
            mma_fp4<0>(sums[j], first, b.x, b.y, pair, b_scales[0]);
            mma_fp4<1>(sums[j], second, b.z, b.w, pair, b_scales[0]);
        }
    }
}
