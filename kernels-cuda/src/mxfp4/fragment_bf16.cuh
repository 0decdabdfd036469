// Activations as the B operand of `mma_bf16` or `mma_f16`.
#pragma once

#include "fragment.cuh"

// One step of eight rows: lane 4g + t has block t of row g, as four vectors of eight elements in pairs.
struct Fragment {
    uint4 vectors[4][32];
};

// Turns elements of rows into what fragments hold, through MXFP4 if it ROUNDS. The whole warp must call this.
template <bool ROUNDS, int COUNT>
DEVICE void prepare(uint4 (&x)[COUNT], u32 scale_carry) {
    if (ROUNDS) {
        u32 peaks[COUNT];
        find_peaks(peaks, x);
        round_to_mxfp4(x, peaks, scale_carry);
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
        x[i] = in_pairs(x[i]);
}

// Stores what was prepared, at an `own_place` that counts on through the fragments.
template <typename Place>
DEVICE void put(Fragment* fragments, Place place, uint4 x) {
    reinterpret_cast<uint4*>(fragments)[place] = x;
}
