// T, by which reflectors act together as I - V T V^T.
#pragma once

#include "portable.cuh"

template <int SIDE>
struct TFactor {
    // V^T V below the diagonal, tau on it, and above it T without the factor tau of each column.
    real entries[SIDE][SIDE + 1];

    // Writes T, as [column][row] and padded with zeros to WIDTH. The whole block must call this.
    DEVICE void make(int count, real* to) {
        const int j = threadIdx.x % SIDE, first = threadIdx.x / SIDE;
        for (int i = first; i < j; i += THREADS / SIDE)
            entries[i][j] = 0;
        for (int k = 0; k < count; ++k) {
            __syncthreads();  // column k is finished
            if (j <= k || j >= count) continue;
            const real factor = -entries[k][k] * entries[j][k];
            for (int i = first; i <= k; i += THREADS / SIDE)
                entries[i][j] = fused(i == k ? real(1) : entries[i][k], factor, entries[i][j]);
        }
        for (int at = threadIdx.x; at < WIDTH * WIDTH; at += THREADS) {
            const int row = at % WIDTH, column = at / WIDTH;
            to[at] = row > column || column >= count
                         ? 0
                         : (row == column ? 1 : entries[row][column]) * entries[column][column];
        }
    }
};
