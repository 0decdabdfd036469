// Products of MXFP4 weights and A in E4M3 on gfx950's matrix cores, which apply the scales themselves.
#pragma once

#define A_IS_FP8 1

#include "operands.cuh"

using Weights = Codes;
using Activations = Bytes;

// A tile of A for one step, in LDS.
struct SharedTile {
    Words low[WAVE], high[WAVE];
    u32 scales[WAVE];

    DEVICE void put(int lane, const Activations& a) { low[lane] = a.low, high[lane] = a.high, scales[lane] = a.scale; }
    DEVICE Activations get(int lane) const { return {low[lane], high[lane], scales[lane]}; }
};

DEVICE Weights weights_of(Codes codes) { return codes; }
DEVICE Activations activations_of(Bytes bytes, u32) { return bytes; }

DEVICE Floats product(const Weights& w, const Activations& a, Floats sums) {
    return mfma_mxfp4_by_fp8(w.words, w.scale, a.low, a.high, a.scale, sums);
}
