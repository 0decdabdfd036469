// How lanes share the making of a *fragment*: one step of eight rows of A, ready for mma.sync.
#pragma once

#include "activations.cuh"

// Half a warp fills one row of a fragment. A lane has eight elements of this block of the step.
DEVICE u32 own_block() { return threadIdx.x % 4; }

// Where they are among the step's 16 vectors in A, and among the fragment's 128 places.
DEVICE u32 own_vector() { return 4 * own_block() + threadIdx.x / 4 % 4; }
DEVICE u32 own_place(u32 row) { return threadIdx.x / 4 % 4 * 32 + row % 8 * 4 + own_block(); }

// The largest magnitude of each one's block, in both halves. The whole warp must call this.
template <int COUNT>
DEVICE void find_peaks(u32 (&peaks)[COUNT], const uint4 (&x)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
        peaks[i] = peaks_of(x[i]);
#pragma unroll
    for (int gap = 4; gap <= 8; gap *= 2) {
#pragma unroll
        for (int i = 0; i < COUNT; ++i)
            peaks[i] = max_bf16(peaks[i], __shfl_xor_sync(ALL_LANES, peaks[i], gap));
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
        peaks[i] = max_bf16(peaks[i], __byte_perm(peaks[i], 0, 0x1032));
}
