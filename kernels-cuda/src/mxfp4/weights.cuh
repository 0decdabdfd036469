// One step of a warp's weights, and how they widen to the tensor cores' A operand.
//
// The weights take the A side, since they are the long one when M is small. A warp has N_TILES tiles of 16 rows. Lane
// 4g + t has block t of rows 2g and 2g + 1 of each, so it widens whole blocks and stores neighbouring outputs.
//
// Placed at the bottom of the exponent, a code reads as its value times 2^-126 in bf16, and 2^-14 in f16. If its scale
// is *usual*, one multiplication undoes that and applies the scale, exactly, so the products are those of FP4 hardware.
// Any others widen to bf16 with two, and then f16 activations are split into two bf16 parts.
#pragma once

#include "activations.cuh"
#include "encoding.cuh"

constexpr bool IS_F16 = A_TYPE == F16;

template <int KIND>
struct Pairs {
    static constexpr int TYPE = KIND;

    DEVICE static u32 multiply(u32 a, u32 b) { return TYPE == F16 ? mul_f16(a, b) : mul_bf16(a, b); }
};

DEVICE u32 unusual_scales(u32 four) { return Encoding::unusual_scales<A_TYPE>(four); }

struct Weights {
    uint4 codes[N_TILES][2];
    u32 scales[N_TILES];  // those of the first row's block, and then of the second's

    DEVICE u32 word(int i, int row, int v) const {
        const uint4 block = codes[i][row];
        return v == 0 ? block.x : v == 1 ? block.y : v == 2 ? block.z : block.w;
    }

    DEVICE u32 block_scales(int i, int row) const {
        return row ? scales[i] >> 8 * BLOCK_SPANS : BlockScales(scales[i]);
    }

    // Whether any lane has a scale that is not usual. The whole warp must call this.
    DEVICE bool has_unusual() const {
        u32 largest = 0, tops = 0;
        if constexpr (BLOCK_SPANS == 2) {
#pragma unroll
            for (int i = 0; i < N_TILES; ++i)
                tops |= unusual_scales(scales[i]);
        } else if constexpr (IS_F16) {
#pragma unroll
            for (int i = 0; i < N_TILES; i += 2)
                tops |= unusual_scales(N_TILES == 1 ? scales[0]
                                                    : __byte_perm(scales[i], scales[(i + 1) % N_TILES], 0x5410));
        } else {
#pragma unroll
            for (int at = 0; at < 2 * N_TILES; ++at)
                largest = max(largest, block_scales(at / 2, at % 2));
        }
        return __any_sync(ALL_LANES, (tops & TOP_BITS) != 0 || largest > Encoding::LARGEST_USUAL);
    }
};

// A word whose pairs are bytes 0, 2, 1 and 3 of this one: the second codes of the low half change places with the first
// codes of the high half.
DEVICE u32 bytes_as_pairs(u32 bytes) {
    const u32 moved = (bytes << 12 & 0xffff0000u) | (bytes >> 12 & 0x0000ffffu);
    return (bytes & 0xf0f00f0fu) | (moved & ~0xf0f00f0fu);
}

// Pair p of a word. Taking the signs and the magnitudes from different shifts of it places two pairs, four bits apart.
DEVICE u32 widen_to_bf16(u32 word, int p, u32 factor) {
    const u32 signs = p / 2 ? word : word << 8, magnitudes = p / 2 ? word >> 6 : word << 2;
    const u32 two_pairs = select_bits<0x88008800u>(signs, magnitudes);
    return mul_bf16((p % 2 ? two_pairs : two_pairs << 4) & 0x81c081c0u, factor);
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

// Pair p of a word of codes in bf16, whatever its `scale`.
DEVICE u32 widen_any(u32 word, int p, u32 scale) {
    const u32 factor = Encoding::usual_factor<Pairs<BF16>>(Encoding::usual_part(scale), 0);
    return mul_bf16(widen_to_bf16(word, p, factor), Encoding::second_factor(scale));
}

// Pair p of a `word` of codes, which are from word v of a block with those `scales`: in A_TYPE if they are known to be
// USUAL, and otherwise in bf16.
template <bool USUAL>
DEVICE u32 widen(u32 word, int p, u32 scales, int v) {
    if (USUAL) return widen_usual(word, p, Encoding::usual_factor<Pairs<A_TYPE>>(scales, span_of_word(v)));
    return widen_any(word, p, scale_of_word(scales, v));
}

// Pair p of word v of a row of tile i.
template <bool USUAL>
DEVICE u32 widen(const Weights& w, int i, int row, int v, int p) {
    return widen<USUAL>(w.word(i, row, v), p, w.block_scales(i, row), v);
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
