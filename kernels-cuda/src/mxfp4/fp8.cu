// C = A B^T on Hopper's FP8 tensor cores, from A staged in E4M3 and prepacked weights.
//
// A row's four blocks in a step share the largest of their scales, the *top*. A code times its scale over that is exact
// in E4M3, if the scale is within SPAN of it. A step in which some row of the warpgroup spans more takes four passes, a
// block in each. The tensor cores keep only about 14 bits, so each pass's sums are then added to totals in f32.
//
// A row's totals count in a *unit* that follows its largest top, so that no scales can take them out of range.

#include "arguments/fp8.cuh"

#define IN_FP8
constexpr int N_TILES = 1;
constexpr int A_TYPE = BF16;
constexpr int ENCODING = MXFP4;

#include "persistent.cuh"

// A code under the top scale becomes its value times 2^6, and SPAN powers of two lower 0.5 is still a normal number.
constexpr int TOP_EXPONENT = 6;
constexpr u32 SPAN = 11;
// The unit moves up only to a top that is so much larger.
constexpr int UNIT_SLACK = 40;

// Scales pass as pairs: that of a lane's first row in the low half of a word, and that of its second in the high half.
DEVICE u32 as_pair(u32 bytes, int half) { return __byte_perm(bytes, 0, half ? 0x4342 : 0x4140); }

// The scales of a step of two rows.
struct Spread {
    u32 tops;
    bool is_too_wide;

    DEVICE explicit Spread(uint2 bytes) {
        const u32 pairs[STEP_BLOCKS] = {as_pair(bytes.x, 0), as_pair(bytes.x, 1), as_pair(bytes.y, 0),
                                        as_pair(bytes.y, 1)};
        // As bf16 values, small integers order as they do themselves.
        tops = max_bf16(max_bf16(pairs[0], pairs[1]), max_bf16(pairs[2], pairs[3]));
        u32 carries = 0;
#pragma unroll
        for (int t = 0; t < STEP_BLOCKS; ++t)
            carries |=
                (tops - pairs[t] + both_halves(255 - SPAN)) & (pairs[t] + both_halves(255 - Mxfp4::LARGEST_FLUSHED));
        is_too_wide = carries & both_halves(256);
    }
};

// The E4M3 bytes of a block's eight magnitudes.
struct Table {
    u32 low, high;

    // They are zeros if its scale is more than SPAN below the top.
    DEVICE explicit Table(u32 gap)
        : low(gap <= SPAN ? 0x6c686000u - gap * 0x08080800u : 0),
          high(gap <= SPAN ? 0x7c787470u - gap * 0x08080808u : 0) {}

    // The first or the second four codes of a word.
    DEVICE u32 widen(u32 word, int half) const {
        const u32 signs = __byte_perm(word << 4, word, half ? 0x7362 : 0x5140);
        return __byte_perm(low, high, (word & 0x77777777u) >> 16 * half) | (signs & TOP_BITS);
    }
};

struct Totals {
    Pipeline& pipeline;
    int units[2] = {};
    float pass_sums[N_TILES][M_TILES][4] = {};

    // Multiplies the step in hand, whose blocks lie so many `gaps` below the top.
    DEVICE void multiply(u32 gaps) {
        const uint4* codes = pipeline.own_codes(0) + pipeline.lane;
        const Weights w = {{{codes[0], codes[32]}}};
        const Table tables[2] = {Table(gaps & 0xffff), Table(gaps >> 16)};
        const u64 slice = swizzled_operand(pipeline.own_slices());
        u32 a[4][4];
        for_each_constant<4>([&](auto constant) {
            constexpr int v = decltype(constant)::value;
#pragma unroll
            for (int e = 0; e < 4; ++e)
                a[v][e] = tables[e % 2].widen(w.word(0, e % 2, v), e / 2);
            wgmma_fence();
            wgmma_e4m3<(v > 0)>(pass_sums[0], a[v], slice + 2 * v);
        });
        wgmma_commit();
        wgmma_wait<0>();
        pin_all(pass_sums);
    }

    DEVICE void add_pass(u32 tops) {
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            const int top = row ? tops >> 16 : tops & 0xffff;
            if (__builtin_expect(top > units[row] + UNIT_SLACK, 0)) {
                const float shrink = scale_by(1, max(units[row] - top, -252));
#pragma unroll
                for (int at = 0; at < 2 * M_TILES; ++at)
                    pipeline.sums[0][at / 2][2 * row + at % 2] *= shrink;
                units[row] = top;
            }
            const float factor =
                __uint_as_float(top == NAN_SCALE ? 0x7fc00000u : u32(max(top - units[row] + 127, 0)) << 23);
#pragma unroll
            for (int at = 0; at < 2 * M_TILES; ++at) {
                float& total = pipeline.sums[0][at / 2][2 * row + at % 2];
                total = fmaf(pass_sums[0][at / 2][2 * row + at % 2], factor, total);
            }
        }
    }

    DEVICE void add_step() {
        const int lane = pipeline.lane;
        // The warps of a warpgroup must take as many passes, so each looks at all of its scales.
        const auto* all = reinterpret_cast<const uint2*>(
            &pipeline.stages.scales[pipeline.stage][u32(pipeline.n_warp) / 4][pipeline.k_warp]);
        const Spread spread(all[lane]);
        const u32 scales = as_pair(pipeline.own_scales(0)[lane], 0);
        const bool is_usual = !__any_sync(ALL_LANES, spread.is_too_wide);
        const int passes = is_usual ? 1 : STEP_BLOCKS;
#pragma unroll 1
        for (int pass = 0; pass < passes; ++pass) {
            constexpr u32 LEFT_OUT = ~0u;
            const int source = is_usual ? u32(pipeline.n_warp) % 4 * 8 + lane / 4 : lane / 4 * 4 + pass;
            const u32 tops = __shfl_sync(ALL_LANES, is_usual ? spread.tops : scales, source);
            multiply(is_usual || lane % 4 == pass ? tops - scales : LEFT_OUT);
            if (pass == passes - 1) mbarrier_arrive(&pipeline.stages.empty[pipeline.stage]);
            add_pass(tops);
        }
    }

    // Brings the totals to their true size. The planner pads the exponents of A to a whole tile.
    DEVICE void finish(const int* row_exponents, const Pipeline::Loaded& loaded) {
        const int* own = row_exponents + pipeline.first_m + pipeline.lane % 4 * 2;
#pragma unroll
        for (int at = 0; at < 4 * M_TILES; ++at) {
            const int row = at % 4 / 2;
            const int exponent = max(own[at / 4 * 8 + at % 2] + units[row] - int(UNIT_SCALE) - TOP_EXPONENT, -252);
            float& total = pipeline.sums[0][at / 4][at % 4];
            total = total * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
            if (BIASED) total += widen_16<A_TYPE>(loaded.bias[0][row]);
        }
    }
};

extern "C" __global__ void __launch_bounds__(32 * (WARPS + PRODUCER_WARPS), RESIDENT_BLOCKS)
    mxfp4_fp8(const __grid_constant__ Arguments args) {
    Pipeline pipeline(args.c.get(), extents_of(args));
    auto fetch_a = [&](char* to, int first_step, int steps, u64* mbarrier) {
        const char* tile = args.staged.get() + pipeline.first_m * 128 * pipeline.all_steps;
        tma_copy(to, tile + i64(first_step) * SLICE_BYTES, steps * SLICE_BYTES, mbarrier);
    };
    run_tiles(pipeline, args, fetch_a, [&] {
        Totals totals{pipeline};
        pipeline.start_from({});
#pragma unroll 1
        for (int step = pipeline.k_warp; step < pipeline.steps; step += K_WARPS, pipeline.advance()) {
            mbarrier_wait(&pipeline.stages.full[pipeline.stage], pipeline.phase);
            totals.add_step();
        }
        totals.finish(args.row_exponents.get(), pipeline.load_columns({args.bias.get()}));
    });
}
