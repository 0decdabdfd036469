// What the mma.sync kernels share: weights in layout LAYOUT go from global memory straight to registers. If FP4,
// they are multiplied as they are, and otherwise widened.
//
// The header of one kind of `Fragment` must come first.
#pragma once

#include "layouts.cuh"
#include "sums.cuh"
#include "weights.cuh"

struct Tile : Sums {
    // In each round, the warps along K take one step each.
    const int rounds = u32(steps - k_warp + K_WARPS - 1) / K_WARPS;
    const int first_block = (first_step + k_warp) * STEP_BLOCKS + lane % 4;
    // Where this lane's two rows of each tile start.
    const uint4* codes[N_TILES][2];
    const BlockScales* scales[N_TILES][2];

    DEVICE Tile(const uint4* all_codes, const u8* all_scales, u16* c, const Extents& size) : Sums(c, size) {
#pragma unroll
        for (int at = 0; at < 2 * N_TILES; ++at) {
            const int i = at / 2, second = at % 2;
            if (LAYOUT == PREPACKED && at > 0) {
                // A warp's tiles lie in one warpgroup tile, which is padded, so one address serves them all.
                codes[i][second] = codes[0][0] + 64 * i + 32 * second;
                scales[i][second] = scales[0][0] + 64 * i;
                continue;
            }
            const i64 row = LAYOUT == PREPACKED
                                ? min(first_n + 16 * N_TILES * n_warp, (size.n - 1) & -16 * N_TILES) + lane / 4 * 2
                                : min(weight_row(i) + second, size.n - 1);
            const int g = LAYOUT == PREPACKED ? first_block : 0;
            codes[i][second] = pinned(all_codes + codes_index(LAYOUT, row, g, k_blocks));
            scales[i][second] =
                pinned(reinterpret_cast<const BlockScales*>(all_scales) + scale_index(LAYOUT, row, g, k_blocks));
        }
    }

    // Calls visit(i, row, codes, scale) with the addresses of this lane's blocks in `round`, if it has any.
    // In every layout an address is a term for the row plus a term for the place in the row.
    template <typename Visit>
    DEVICE void each_block(int round, Visit visit) const {
        const int g = first_block + round * K_WARPS * STEP_BLOCKS;
        if (round >= rounds || (LAYOUT != PREPACKED && g >= k_blocks)) return;
        const i64 packed = u64(u32(round)) * (K_WARPS * 256);
        const i64 to_codes = LAYOUT == PREPACKED ? packed : codes_index(LAYOUT, 0, g, k_blocks);
        const i64 to_scale = LAYOUT == PREPACKED ? packed : scale_index(LAYOUT, 0, g, k_blocks);
#pragma unroll
        for (int at = 0; at < 2 * N_TILES; ++at)
            visit(at / 2, at % 2, codes[at / 2][at % 2] + to_codes, scales[at / 2][at % 2] + to_scale);
    }

    DEVICE void prefetch(int round) const {
        each_block(round, [](int, int row, const uint4* codes, const BlockScales* scale) {
            prefetch_l2(codes);
            if (row == 0) prefetch_l2(scale);
        });
    }

    // Only prepacked padding is read, since aiter leaves its scales there unset.
    DEVICE void load(Weights& w, int round) const {
        if (LAYOUT != PREPACKED) w = {};
        each_block(round, [&](int i, int row, const uint4* codes, const BlockScales* scale) {
            w.codes[i][row] = *codes;
            if (LAYOUT != PREPACKED)
                w.scales[i] |= u32(*scale) << 8 * BLOCK_SPANS * row;
            else if (row == 0)
                w.scales[i] = *reinterpret_cast<const LaneScales*>(scale);
        });
    }

    // Adds one step: `w` times the M_TILES fragments at `a`. The compiler has a warp wait for all of its
    // loads or none, so new ones belong in `fetch_more`, which runs just after the wait for `w`.
    template <typename Fetch>
    DEVICE void multiply(const Weights& w, const Fragment* a, Fetch fetch_more) {
#if FP4
#pragma unroll
        for (int i = 0; i < N_TILES; ++i) {
            add_fp4_products(sums[i], w.codes[i], w.scales[i], a);
            if (i == 0) fetch_more();
        }
#else
        if (__builtin_expect(w.has_unusual(), 0)) {
            fetch_more();
            add_products<false>(w, a);
        } else {
            fetch_more();
            add_products<true>(w, a);
        }
#endif
    }

#if !FP4
    template <bool USUAL>
    DEVICE void add_products(const Weights& w, const Fragment* a) {
// Unrolled, the two parts of f16 would not fit the registers.
#pragma unroll(IS_F16 && !USUAL ? 1 : 4)
        for (int v = 0; v < 4; ++v) {
            u32 operands[N_TILES][2][4];
#pragma unroll
            for (int at = 0; at < 8 * N_TILES; ++at)
                operands[at / 8][at / 4 % 2][at % 4] = widen<USUAL>(w, at / 8, at % 2, v, at / 2 % 4);
#pragma unroll
            for (int j = 0; j < M_TILES; ++j) {
                const uint4 b = a[j].vectors[v][lane];
#pragma unroll
                for (int i = 0; i < N_TILES; ++i)
                    mma_widened<USUAL>(sums[i][j], operands[i][0], b.x, b.y);
#pragma unroll
                for (int i = 0; i < N_TILES; ++i)
                    mma_widened<USUAL>(sums[i][j], operands[i][1], b.z, b.w);
            }
        }
    }
#endif
};
