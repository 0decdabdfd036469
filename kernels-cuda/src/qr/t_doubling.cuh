// Makes T from V^T V and tau by block doubling: T12 = -T1 (V1^T V2) T2, for blocks of 1, 2, 4 and so on.
#pragma once

#include "../dense/real.cuh"

template <int SIDE>
struct Doubling {
    // [column][row]. It starts with V^T V above the diagonal and tau on it. What lies below is scratch.
    real entries[SIDE][SIDE + 1];

    // For the first `count` reflectors. The whole block must call this, and has passed a barrier at its end.
    template <int THREADS>
    DEVICE void make(int count) {
#pragma unroll 1
        for (int bits = 0; 1 << bits < count; ++bits) {
            const int half = 1 << bits;
#pragma unroll 1
            for (int stage = 0; stage < 2; ++stage) {
                __syncthreads();
                for (int at = threadIdx.x; at < SIDE / 2 * half; at += THREADS) {
                    const int first = at >> 2 * bits << bits + 1, middle = first + half;
                    const int i = first + (at & half - 1), j = middle + (at >> bits & half - 1);
                    if (j >= count) continue;
                    real sum = 0;
                    // (V1^T V2) T2 waits below the diagonal, transposed.
                    if (stage == 0) {
#pragma unroll 4
                        for (int l = middle; l <= j; ++l)
                            sum = fused(entries[l][i], entries[j][l], sum);
                        entries[i][j] = sum;
                    } else {
#pragma unroll 4
                        for (int l = i; l < middle; ++l)
                            sum = fused(entries[l][i], entries[l][j], sum);
                        entries[j][i] = -sum;
                    }
                }
            }
        }
        __syncthreads();
    }
};
