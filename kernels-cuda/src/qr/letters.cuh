// How blocks that run at once pass values through global memory.
//
// A *letter* is two values, each beside the *stamp* of its round. A reader looks until both stamps are there, so
// nothing needs a fence. The places start as zeros, and their stamps only ever rise.
#pragma once

#include "../ptx.cuh"

// The ways to combine.
struct Sum {
    DEVICE float operator()(float a, float b) const { return a + b; }
};

// For non-negative values.
struct Largest {
    DEVICE float operator()(float a, float b) const {
        return __uint_as_float(max(__float_as_uint(a), __float_as_uint(b)));
    }
};

struct Round {
    u32 stamp;

    DEVICE void send(uint4* to, float2 pair) const {
        store_letter(to, make_uint4(__float_as_uint(pair.x), stamp, __float_as_uint(pair.y), stamp));
    }

    // Waits for `count` letters that lie `step` apart. The other pairs are zeros.
    template <int MOST>
    DEVICE void receive(float2 (&pairs)[MOST], const uint4* from, int step, int count = MOST) const {
        for (;;) {
            uint4 letters[MOST];
#pragma unroll
            for (int i = 0; i < MOST; ++i)
                letters[i] = i < count ? load_letter(from + i * step) : make_uint4(0, stamp, 0, stamp);
            bool have_come = true;
#pragma unroll
            for (int i = 0; i < MOST; ++i) {
                have_come &= letters[i].y == stamp && letters[i].w == stamp;
                pairs[i] = make_float2(__uint_as_float(letters[i].x), __uint_as_float(letters[i].z));
            }
            if (have_come) return;
            let_others_run();
        }
    }
};
