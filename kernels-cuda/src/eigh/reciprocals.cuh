// Reciprocals of normal numbers, to about an ulp. If APPROXIMATE, they come from NVIDIA's special function unit.
#pragma once

#include "common.cuh"

#if APPROXIMATE
#include "../ptx.cuh"

DEVICE real reciprocal(real x) { return approximate_reciprocal(x); }

// A Newton step takes out the bias, which rotations would accumulate.
DEVICE real reciprocal_root(real x) {
    const real rough = approximate_rsqrt(x);
    return fused(rough / 2, fused(-x * rough, rough, 1), rough);
}
#else
DEVICE real reciprocal(real x) { return 1 / x; }
DEVICE real reciprocal_root(real x) { return 1 / root(x); }
#endif
