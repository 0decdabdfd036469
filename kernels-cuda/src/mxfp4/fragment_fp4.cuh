// Activations as the B operand of `mma_fp4`, and the product of a step.
#pragma once

#include "fragment.cuh"
#include "narrow.cuh"

// One step of eight rows: lane 4g + t has word t of each block of row g.
struct Fragment {
    uint4 codes[32];
    u32 scales[8];
};

// Turns elements of rows into their codes and their scale. The whole warp must call this.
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
    reinterpret_cast<u32*>(&to.codes[4 * row + word])[own_block()] = x.x;
    if (word == 0) reinterpret_cast<u8*>(&to.scales[row])[own_block()] = x.y;
}

// Lane t of each four gives block t of a row, and gets word t of each block.
DEVICE uint4 across_blocks(uint4 x) {
    auto trade = [](u32& first, u32& second, int gap) {
        const bool upper = threadIdx.x & gap;
        const u32 got = __shfl_xor_sync(ALL_LANES, upper ? first : second, gap);
        first = upper ? got : first;
        second = upper ? second : got;
    };
    trade(x.x, x.y, 1);
    trade(x.z, x.w, 1);
    trade(x.x, x.z, 2);
    trade(x.y, x.w, 2);
    return x;
}

// Adds a step of one tile of weights, of which a lane has the `rows` and `scales` that weights.cuh describes.
template <int COUNT>
DEVICE void add_fp4_products(float (&sums)[COUNT][4], const uint4 (&rows)[2], u32 scales, const Fragment* a) {
    const uint4 even = across_blocks(rows[0]), odd = across_blocks(rows[1]);
    const u32 first[4] = {even.x, odd.x, even.y, odd.y};
    const u32 second[4] = {even.z, odd.z, even.w, odd.w};
    // Lane t speaks for row t % 2, in blocks t and t ^ 1.
    const u32 pair = __byte_perm(scales, __shfl_xor_sync(ALL_LANES, scales, 1), threadIdx.x % 2 ? 0x15 : 0x40);
#pragma unroll
    for (int j = 0; j < COUNT; ++j) {
        const uint4 b = a[j].codes[threadIdx.x % 32];
        const u32 b_scales = a[j].scales[threadIdx.x % 32 / 4];
        mma_fp4<0>(sums[j], first, b.x, b.y, pair, b_scales);
        mma_fp4<1>(sums[j], second, b.z, b.w, pair, b_scales);
    }
}
