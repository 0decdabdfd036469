// One step of a warp's weights, and how they widen to the tensor cores' A operand.
//
// The weights take the A side, since they are the long one when M is small. A warp has N_TILES tiles
// of 16 rows. Lane 4g + t has block t of rows 2g and 2g + 1 of each, so it widens whole blocks and
// stores neighbouring outputs. Both operands are exact in bf16, so the products are those of FP4 hardware.
#pragma once

#include "activations.cuh"

struct Weights {
    uint4 codes[N_TILES][2];
    u32 scales[N_TILES];  // a byte for each of the two rows

    DEVICE u32 word(int i, int row, int v) const {
        const uint4 block = codes[i][row];
        return v == 0 ? block.x : v == 1 ? block.y : v == 2 ? block.z : block.w;
    }

    DEVICE u32 scale(int i, int row) const { return row ? scales[i] >> 8 : scales[i] & 0xff; }
};

// Placed at the bottom of a bf16's exponent, a code reads as its value times 2^-126. One factor
// undoes that and applies the scale, unless the scale is above this: a value above 12.
constexpr u32 LARGEST_FOLDED = 128;

DEVICE u32 folded_factor(u32 scale) { return both_halves((scale + 126) << 7); }

// What is left of a scale once as much as possible has been folded.
DEVICE u32 second_factor(u32 scale) {
    return both_halves(scale == NAN_SCALE ? 0x7fc0 : (scale - min(scale, LARGEST_FOLDED) + UNIT_SCALE) << 7);
}

// Pair p of a word. The product lays two copies of each code side by side: one gives the sign, one the magnitude.
DEVICE u32 widen_pair(u32 word, int p, u32 factor) {
    const u32 codes = word >> p / 2 * 8 & 0x000f000fu << p % 2 * 4;
    return mul_bf16(codes * (0x1040u >> p % 2 * 4) & 0x81c081c0u, factor);
}

template <bool LARGE>
struct Widener {
    const Weights& w;
    u32 factors[N_TILES][2], rests[N_TILES][2];

    DEVICE explicit Widener(const Weights& w) : w(w) {
#pragma unroll
        for (int at = 0; at < 2 * N_TILES; ++at) {
            const u32 scale = w.scale(at / 2, at % 2);
            factors[at / 2][at % 2] = folded_factor(LARGE ? min(scale, LARGEST_FOLDED) : scale);
            rests[at / 2][at % 2] = second_factor(scale);
        }
    }

    // Pair p of word v.
    DEVICE u32 operator()(int i, int row, int v, int p) const {
        const u32 pair = widen_pair(w.word(i, row, v), p, factors[i][row]);
        return LARGE ? mul_bf16(pair, rests[i][row]) : pair;
    }
};
