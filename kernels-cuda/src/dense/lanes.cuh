// The threads that share a column, of which there are a power of two.
#pragma once

#include "../common.cuh"

struct Lanes {
    int count, own, gap;  // `gap` threads lie from one lane to the next

    // Combines the lanes' values. The whole block must call this, with shared memory for a value of each thread.
    template <typename T, typename Combine>
    DEVICE T reduce(T value, Combine combine) const {
        T* const values = reinterpret_cast<T*>(shared_memory()) + threadIdx.x;
        for (int half = count / 2; half > 0; half /= 2) {
            if (own >= half && own < 2 * half) *values = value;
            __syncthreads();
            if (own < half) value = combine(value, values[half * gap]);
        }
        if (own == 0) *values = value;
        __syncthreads();
        value = values[-own * gap];
        __syncthreads();  // it has been read
        return value;
    }
};
