// A warp's main loop on Hopper's FP8 tensor cores, for dense layers and experts. The kernel's arguments must come
// first.
//
// The instruction has no block scales, so a row's blocks share one, its *top*. A code times its own scale over that is
// exact in E4M3, if the scale is at most SPAN below. A row keeps its top for as long as that holds, which in real
// weights is nearly always. A block too far below it is a *stray*, which its warp multiplies apart.
//
// The tensor cores keep only about 14 bits, so each step's sums are added to totals in f32, which count in tops.
//
// Products stand still while any warp of their scheduler adds, so the loop takes about the sum of the two times.
#pragma once

#define IN_FP8
constexpr int N_TILES = 1;
constexpr int A_TYPE = BF16;
constexpr int ENCODING = MXFP4;

#include "pipeline.cuh"

// A code under the top scale becomes its value times 2^6, and SPAN powers of two lower 0.5 is still a normal number.
constexpr int TOP_EXPONENT = 6;
constexpr u32 SPAN = 11;
// A new top lies so far above the step's largest scale, so that it lasts.
constexpr int HEADROOM = 3;
// It lies no further than this below the row's highest so far, so that the totals cannot overflow.
constexpr int DEEPEST = 24;
// The registers hold so many MMA tiles of totals and sums together.
constexpr int MOST_HELD_TILES = 48;

// A step's products go in the fewest equal parts whose sums leave registers for the totals.
DEVICE constexpr int parts_of(int tiles) {
    int parts = 1;
    while (tiles % parts != 0 || tiles + tiles / parts > MOST_HELD_TILES)
        ++parts;
    return parts;
}

// The E4M3 bytes of a block's eight magnitudes, where its scale lies `gap` below the top.
struct Table {
    u32 low, high;

    DEVICE explicit Table(u32 gap) : low(0x6c686000u - gap * 0x08080800u), high(0x7c787470u - gap * 0x08080808u) {}

    // The first or the second four codes of a word.
    DEVICE u32 widen(u32 word, int half) const {
        const u32 signs = __byte_perm(word << 4, word, half ? 0x7362 : 0x5140), magnitudes = word & 0x77777777u;
        return look_up_bytes(low, high, half ? high_half(magnitudes) : magnitudes) | (signs & TOP_BITS);
    }
};

// The even or the odd E4M3 bytes of a word, as two f16 of 2^-8 their value.
DEVICE u32 as_f16(u32 bytes, bool odd) {
    const u32 high = odd ? bytes : bytes << 8;
    return (high & 0x80008000u) | (high >> 1 & 0x3f803f80u);
}

// 2^exponent, or 0 where that is not a normal number.
DEVICE float power_or_zero(int exponent) { return power_of_two(max(exponent, -127)); }

// For the first 8 TILES rows of A in the pipeline. Arrays of two are for the lane's rows of the weights.
template <int TILES>
struct Totals {
    static constexpr int PARTS = parts_of(TILES), PART_TILES = TILES / PARTS;

    Pipeline& pipeline;
    float (&totals)[TILES][4];  // zeros, to begin with
    u32 tops[2] = {~0u, ~0u};   // nothing fits these
    u32 highest = 0;            // each row's top, in one half
    u32 gaps[2];                // from the tops to the scales of the lane's blocks in the step in hand
    uint4 blocks[2];            // and their codes
    const OwnWeights own{pipeline, u32(pipeline.lane)};

    DEVICE const uint4& held_block(int row) const { return *own.codes(0, row); }

    DEVICE int scale(int row) const { return tops[row] - gaps[row]; }
    DEVICE bool is_off_top(int row) const { return gaps[row] > SPAN && scale(row) > Mxfp4::LARGEST_FLUSHED; }

    // Loads the step in hand. Returns whether all of the warp's blocks in it fit their tops.
    DEVICE bool load_step() {
        const u8* scales = reinterpret_cast<const u8*>(own.scales(0));
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            gaps[row] = tops[row] - scales[row];
            blocks[row] = held_block(row);
        }
        return !__any_sync(ALL_LANES, max(gaps[0], gaps[1]) > SPAN);
    }

    DEVICE void move_tops() {
        float factors[2];
        bool has_totals = false;
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            int largest = max(scale(row), __shfl_xor_sync(ALL_LANES, scale(row), 1));
            largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, 2));
            const int before = u16(highest >> 16 * row);
            const int top = min(max(largest + HEADROOM, before - DEEPEST), int(NAN_SCALE) - 1);
            factors[row] = largest == NAN_SCALE ? __uint_as_float(0x7fc00000u) : power_or_zero(int(tops[row]) - top);
            has_totals |= before > 0 || largest == NAN_SCALE;
            highest += max(top - before, 0) << 16 * row;
            gaps[row] = top - scale(row);
            tops[row] = top;
        }
        if (!__any_sync(ALL_LANES, has_totals)) return;
#pragma unroll
        for (int at = 0; at < 4 * TILES; ++at)
            totals[at / 4][at % 4] *= factors[at % 4 / 2];
    }

    // Adds the strays among the blocks that lanes t hold, on `mma.sync` in f16.
    DEVICE void add_strays(int t) {
        const u32 lane = opaque(pipeline.lane), g = lane / 4;
        const bool is_stray[2] = {lane % 4 == t && is_off_top(0), lane % 4 == t && is_off_top(1)};
        auto factor = [&](int row) { return power_or_zero(-int(__shfl_sync(ALL_LANES, gaps[row], 4 * g + t))); };
        const float factors[2] = {factor(0), factor(1)};
        const u32* line = reinterpret_cast<const u32*>(pipeline.own_slices() + 128 * g) + lane % 4;
#pragma unroll 1
        for (int piece = 0; piece < 8; ++piece) {
            auto widened = [&](int row) {
                return Table(0).widen(is_stray[row] ? (&held_block(row).x)[piece / 2] : 0, piece % 2);
            };
            const u32 first = widened(0), second = widened(1);
            const u32 a[4] = {as_f16(first, false), as_f16(second, false), as_f16(first, true), as_f16(second, true)};
#pragma unroll
            for (int j = 0; j < TILES; ++j) {
                const u32 b = line[256 * j + 4 * (piece ^ g)];
                float d[4] = {};
                mma_f16(d, a, as_f16(b, false), as_f16(b, true));
#pragma unroll
                for (int e = 0; e < 4; ++e)
                    totals[j][e] = fmaf(d[e] * 0x1p16f, factors[e / 2], totals[j][e]);
            }
        }
    }

    // Readies the step in hand, which does not fit the tops. Its strays and its flushed blocks become zeros.
    DEVICE void adapt() {
        if (__any_sync(ALL_LANES, is_off_top(0) | is_off_top(1))) move_tops();
        const u32 strays = __ballot_sync(ALL_LANES, is_off_top(0) | is_off_top(1));
#pragma unroll 1
        for (int t = 0; t < STEP_BLOCKS && strays; ++t)
            if (strays & 0x11111111u << t) add_strays(t);
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            blocks[row] = gaps[row] > SPAN ? uint4{} : held_block(row);
            gaps[row] = min(gaps[row], SPAN);
        }
    }

    template <int PART>
    DEVICE void add_part(float (&sums)[PART_TILES][4]) {
        pin_all(sums);
#pragma unroll
        for (int at = 0; at < 4 * PART_TILES; ++at)
            totals[PART * PART_TILES + at / 4][at % 4] += sums[at / 4][at % 4];
    }

    // Adds each of this warp's steps, and releases their stages.
    DEVICE void multiply() {
        if (pipeline.k_warp >= pipeline.steps) return;
        mbarrier_wait(&pipeline.stages.full[pipeline.stage], pipeline.phase);
        bool fits = load_step();
        float sums[PART_TILES][4];
#pragma unroll 1
        for (int left = pipeline.steps - pipeline.k_warp; left > 0;) {
            if (__builtin_expect(!fits, 0)) adapt();
            int a[4][4];
#pragma unroll
            for (int at = 0; at < 16; ++at) {
                a[at / 4][at % 4] = Table(gaps[at % 2]).widen((&blocks[at % 2].x)[at / 4], at % 4 / 2);
                pin(a[at / 4][at % 4]);
            }
            const u64 slice = pipeline.own_operand();
            for_each_constant<PARTS>([&](auto part) {
                if constexpr (part.value > 0) {
                    wgmma_wait<0>();
                    add_part<part.value - 1>(sums);
                }
                wgmma_fence();
                for_each_constant<4>([&](auto v) {
                    const int* four = a[v.value];
                    wgmma_e4m3<(v.value > 0)>(sums, {u32(four[0]), u32(four[1]), u32(four[2]), u32(four[3])},
                                              slice + (part.value * PART_TILES * 8 * 128 + v.value * 32) / 16);
                });
                wgmma_commit();
            });
            // After the last step, this loads the same again and nothing uses it.
            const int finished = pipeline.stage;
            left -= K_WARPS;
            if (left > 0) {
                pipeline.advance();
                mbarrier_wait(&pipeline.stages.full[pipeline.stage], pipeline.phase);
            }
            fits = load_step();
            wgmma_wait<0>();
            mbarrier_arrive(&pipeline.stages.empty[finished]);
            add_part<PARTS - 1>(sums);
        }
        pipeline.advance();
    }

    // Brings the totals to their true size. `row_scales` has that of each row of A, and room for all 8 TILES.
    DEVICE void finish(const float* row_scales) {
        // Two to one of these, times any scale of a row of A, is an f32.
        constexpr int LEAST_USUAL = -29, MOST_USUAL = 7;
        const float* own_rows = row_scales + pipeline.lane % 4 * 2;
        const int exponents[2] = {int(tops[0] - UNIT_SCALE) - TOP_EXPONENT, int(tops[1] - UNIT_SCALE) - TOP_EXPONENT};
        auto each_total = [&](auto scaled) {
#pragma unroll
            for (int at = 0; at < 4 * TILES; ++at) {
                float& total = totals[at / 4][at % 4];
                total = scaled(total, own_rows[at / 4 * 8 + at % 2], exponents[at % 4 / 2]);
            }
        };
        if (__any_sync(ALL_LANES,
                       min(exponents[0], exponents[1]) < LEAST_USUAL || max(exponents[0], exponents[1]) > MOST_USUAL))
            each_total([](float total, float of_a, int of_b) {
                return scale_by(total, max(int(magnitude_bits(of_a) >> 23) - 127 + of_b, -252));
            });
        else
            each_total([](float total, float of_a, int of_b) { return total * (of_a * power_of_two(of_b)); });
    }
};
