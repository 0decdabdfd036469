// Products on the bf16 matrix cores: every code times its scale is a bf16. An f16 is the sum of two.
#pragma once

#include "operands.cuh"

constexpr int PARTS = A_TYPE == F16 ? 2 : 1;

using Weights = Values;
struct Activations {
    Values parts[PARTS];
};

// A tile of A for one step, in LDS.
struct SharedTile {
    Words eights[4 * PARTS][WAVE];

    DEVICE void put(int lane, const Activations& a) {
#pragma unroll
        for (int i = 0; i < 4 * PARTS; ++i)
            eights[i][lane] = a.parts[i / 4].eights[i % 4];
    }

    DEVICE Activations get(int lane) const {
        Activations a;
#pragma unroll
        for (int i = 0; i < 4 * PARTS; ++i)
            a.parts[i / 4].eights[i % 4] = eights[i][lane];
        return a;
    }
};

template <typename Own>
DEVICE Values widened(Codes codes) {
    constexpr int SPANS = sizeof(typename Own::BlockScales);
    Values x;
#ifdef __gfx950__
    // The conversion is trusted with normal powers of two alone.
    if (!Own::HAS_TENSOR_SCALES && __builtin_expect(codes.scale - 1 < NAN_SCALE - 1, 1)) {
        const float unit = __uint_as_float(codes.scale << 23);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const u32 word = codes.words[i];
            x.eights[i] = {widen_to_bf16<0>(word, unit), widen_to_bf16<1>(word, unit), widen_to_bf16<2>(word, unit),
                           widen_to_bf16<3>(word, unit)};
        }
        return x;
    }
#endif
    // A span's eight magnitudes make a table of low bytes and one of high bytes.
    u32 low[SPANS][2], high[SPANS][2];
#pragma unroll
    for (int at = 0; at < 2 * SPANS; ++at) {
        const int span = at / 2, half = at % 2;
        auto value = [&](u32 code) { return Own::value_of(code, codes.scale >> 8 * span & 0xff, Own::WIDENED_SHARE); };
        auto pair = [&](u32 code) { return top_halves(value(code), value(code + 1)); };
        low[span][half] = pick_bytes(pair(4 * half), pair(4 * half + 2), 0x06040200);
        high[span][half] = pick_bytes(pair(4 * half), pair(4 * half + 2), 0x07050301);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        const u32 word = codes.words[i / 2], span = i * SPANS / 8;
        const u32 four = pick_bytes(word, word >> 4, i % 2 ? 0x07030602 : 0x05010400);
        const u32 lows = pick_bytes(low[span][0], low[span][1], four & 0x07070707u);
        const u32 highs = pick_bytes(high[span][0], high[span][1], four & 0x07070707u) ^ (four << 4 & TOP_BITS);
        x.eights[i / 2][i % 2 * 2] = pick_bytes(lows, highs, 0x05010400);
        x.eights[i / 2][i % 2 * 2 + 1] = pick_bytes(lows, highs, 0x07030602);
    }
    return x;
}

DEVICE Weights weights_of(Codes codes) { return widened<Encoding>(codes); }
DEVICE Activations activations_of(Codes codes, u32) { return {{widened<Mxfp4>(codes)}}; }

DEVICE Activations activations_of(const Values& x, u32) {
    Activations a = {{x}};
    if constexpr (A_TYPE == F16) {
        auto rest = [](float whole) {
            const float leading = __uint_as_float(__float_as_uint(whole) & 0xffff0000u);
            return whole == leading ? 0 : whole - leading;  // an infinity leaves no NaN behind
        };
#pragma unroll
        for (int i = 0; i < 16; ++i) {
            const u32 bits = x.eights[i / 4][i % 4];
            const auto pair = __builtin_bit_cast(Vector<_Float16, 2>, bits);
            a.parts[0].eights[i / 4][i % 4] = top_halves(pair.x, pair.y);
            a.parts[PARTS - 1].eights[i / 4][i % 4] = top_halves(rest(pair.x), rest(pair.y));
        }
    }
    return a;
}

DEVICE Floats product(const Weights& w, const Activations& a, Floats sums) {
#pragma unroll
    for (int i = 0; i < 4 * PARTS; ++i)
        sums = mfma_bf16(w.eights[i % 4], a.parts[i / 4].eights[i % 4], sums);
    return sums;
}
