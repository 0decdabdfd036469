// One step of a warp's weights, and how they widen to the tensor cores' A operand.
//
// The weights take the A side, since they are the long one when M is small. A warp has N_TILES tiles of 16 rows. Lane
// 4g + t has block t of rows 2g and 2g + 1 of each, so it widens whole blocks and stores neighbouring outputs.
//
// Weights with *usual* scales widen exactly to A_TYPE with one multiplication, so the products are those of FP4
// hardware. Any others widen to bf16 with two, and then f16 activations are split into two bf16 parts.
#pragma once

#include "activations.cuh"

constexpr bool IS_F16 = A_TYPE == F16;

// Placed at the bottom of the exponent, a code reads as its value times 2^-126 in bf16, and 2^-14 in f16. One factor
// undoes that and applies the scale, unless the scale is above this: a value above 12.
constexpr u32 LARGEST_FOLDED = 128;
// In f16, smaller scales leave values so far below the least normal one that the tensor cores' sums would lose bits.
// Bytes 0 and 1, which zeros and padding have, are usual all the same, and count as zero.
constexpr u32 LEAST_IN_F16 = 110, LARGEST_FLUSHED = 1;

// Sets the top bit of each byte that is not a usual scale. The other bits mean nothing.
DEVICE u32 unusual_scales(u32 four) {
    auto reaches = [&](u32 least) { return (four & 0x7f7f7f7fu) + (128 - least) * 0x01010101u; };
    const u32 large = four & reaches(LARGEST_FOLDED + 1 - 128);
    return IS_F16 ? large | (~four & reaches(LARGEST_FLUSHED + 1) & ~reaches(LEAST_IN_F16)) : large;
}

constexpr u32 TOP_BITS = 0x80808080u;

struct Weights {
    uint4 codes[N_TILES][2];
    u32 scales[N_TILES];  // a byte for each of the two rows

    DEVICE u32 word(int i, int row, int v) const {
        const uint4 block = codes[i][row];
        return v == 0 ? block.x : v == 1 ? block.y : v == 2 ? block.z : block.w;
    }

    DEVICE u32 scale(int i, int row) const { return row ? scales[i] >> 8 : scales[i] & 0xff; }

    // Whether any lane has a scale that is not usual. The whole warp must call this.
    DEVICE bool has_unusual() const {
        u32 largest = 0, tops = 0;
#pragma unroll
        for (int at = 0; at < 2 * N_TILES; ++at)
            largest = max(largest, scale(at / 2, at % 2));
#pragma unroll
        for (int i = 0; i < N_TILES; i += 2)
            tops |=
                unusual_scales(N_TILES == 1 ? scales[0] : __byte_perm(scales[i], scales[(i + 1) % N_TILES], 0x5410));
        return __any_sync(ALL_LANES, IS_F16 ? (tops & TOP_BITS) != 0 : largest > LARGEST_FOLDED);
    }
};

DEVICE u32 bf16_factor(u32 scale) { return both_halves((scale + 126) << 7); }

// The factor for `widen_usual`.
DEVICE u32 usual_factor(u32 scale) {
    constexpr u32 ZERO_EXPONENT = UNIT_SCALE - 14 - 15;
    return IS_F16 ? both_halves((max(scale, ZERO_EXPONENT) - ZERO_EXPONENT) << 10) : bf16_factor(scale);
}

// What is left of a scale in bf16 once as much as possible has been folded.
DEVICE u32 second_factor(u32 scale) {
    return both_halves(scale == NAN_SCALE ? 0x7fc0 : (scale - min(scale, LARGEST_FOLDED) + UNIT_SCALE) << 7);
}

// Pair p of a word. The product lays two copies of each code side by side: one gives the sign, one the magnitude.
DEVICE u32 widen_to_bf16(u32 word, int p, u32 factor) {
    const u32 codes = word >> p / 2 * 8 & 0x000f000fu << p % 2 * 4;
    return mul_bf16(codes * (0x1040u >> p % 2 * 4) & 0x81c081c0u, factor);
}

// The same in f16, where a code lies within the top byte, so that four are placed at a time.
DEVICE u32 widen_to_f16(u32 word, int p, u32 factor) {
    const u32 signs = p % 2 ? word : word << 4;
    const u32 magnitudes = p % 2 ? word >> 3 : word << 1;
    const u32 bytes = (signs & TOP_BITS) | (magnitudes & ~TOP_BITS);
    return mul_f16((p / 2 ? bytes : bytes << 8) & 0x8e008e00u, factor);
}

DEVICE u32 widen_usual(u32 word, int p, u32 factor) {
    return IS_F16 ? widen_to_f16(word, p, factor) : widen_to_bf16(word, p, factor);
}

// Pair p of a word of codes: in A_TYPE if its `scale` is known to be USUAL, and otherwise in bf16.
template <bool USUAL>
DEVICE u32 widen(u32 word, int p, u32 scale) {
    if (USUAL) return widen_usual(word, p, usual_factor(scale));
    return mul_bf16(widen_to_bf16(word, p, bf16_factor(min(scale, LARGEST_FOLDED))), second_factor(scale));
}

// Pair p of word v of a row of tile i.
template <bool USUAL>
DEVICE u32 widen(const Weights& w, int i, int row, int v, int p) {
    return widen<USUAL>(w.word(i, row, v), p, w.scale(i, row));
}

// A pair of f16 values as its leading bits and the rest, each a pair of bf16.
DEVICE uint2 bf16_parts(u32 pair) {
    auto leading = [](float whole) { return __uint_as_float(__float_as_uint(whole) & 0xffff0000u); };
    // The comparison keeps an infinity from leaving NaN behind.
    auto rest = [&](float whole) { return whole == leading(whole) ? 0 : whole - leading(whole); };
    const float2 x = unpack_f16(pair);
    return {__byte_perm(__float_as_uint(x.x), __float_as_uint(x.y), 0x7632), pack_bf16(rest(x.x), rest(x.y))};
}

// `mma.sync` on weights that `widen<USUAL>` gave, and activations of A_TYPE.
template <bool USUAL>
DEVICE void mma_widened(float (&sums)[4], const u32 (&weights)[4], u32 b0, u32 b1) {
    if constexpr (!IS_F16) {
        mma_bf16(sums, weights, b0, b1);
    } else if constexpr (USUAL) {
        mma_f16(sums, weights, b0, b1);
    } else {
        const uint2 first = bf16_parts(b0), second = bf16_parts(b1);
        mma_bf16(sums, weights, first.x, second.x);
        mma_bf16(sums, weights, first.y, second.y);
    }
}
