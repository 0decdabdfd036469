// C = A B^T on Hopper's FP8 tensor cores, from A staged in E4M3 and prepacked weights.
//
// The instruction has no block scales, so a row's blocks share one, its *top*. A code times its own scale over that is
// exact in E4M3, if the scale is at most SPAN below. A row keeps its top for as long as that holds, which in real
// weights is nearly always. A block too far below the others of its own step is a *stray*, which its warp multiplies
// apart.
//
// The tensor cores keep only about 14 bits, so each step's sums are added to totals in f32. A row's totals count in a
// *unit* that follows its largest top, so that no scales can take them out of range.

#include "arguments/fp8.cuh"

#define IN_FP8
constexpr int N_TILES = 1;
constexpr int A_TYPE = BF16;
constexpr int ENCODING = MXFP4;

#include "persistent.cuh"

// A code under the top scale becomes its value times 2^6, and SPAN powers of two lower 0.5 is still a normal number.
constexpr int TOP_EXPONENT = 6;
constexpr u32 SPAN = 11;
// A new top lies so far above the step's largest scale, so that it lasts.
constexpr u32 HEADROOM = 2;
// The unit moves up only to a top that is so much larger.
constexpr int UNIT_SLACK = 40;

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

// The even or the odd E4M3 bytes of a word, as two f16 of 2^-8 their value.
DEVICE u32 as_f16(u32 bytes, bool odd) {
    const u32 high = odd ? bytes : bytes << 8;
    return (high & 0x80008000u) | (high >> 1 & 0x3f803f80u);
}

struct Totals {
    Pipeline& pipeline;
    // Registers are short, so these have a byte for each of the lane's two rows.
    u32 scales;  // of its blocks in the step in hand
    u32 tops = 0, units = 0;
    float factors[2] = {};  // from each top to its unit
    float step_sums[N_TILES][M_TILES][4];

    DEVICE static u32 of_row(u32 bytes, int row) { return __byte_perm(bytes, 0, 0x4440 + row); }
    DEVICE static u32 with_row(u32 bytes, int row, u32 byte) { return __byte_perm(bytes, byte, row ? 0x3240 : 0x3214); }

    DEVICE u32 gap(int row) const { return of_row(tops, row) - of_row(scales, row); }
    DEVICE bool is_off_top(int row) const { return gap(row) > SPAN && of_row(scales, row) > Mxfp4::LARGEST_FLUSHED; }

    // From a row's byte among some `others` to its unit.
    DEVICE float factor_from(u32 others, int row) const {
        const int exponent = of_row(others, row) - of_row(units, row);
        return __uint_as_float(of_row(others, row) == NAN_SCALE ? 0x7fc00000u : u32(max(exponent + 127, 0)) << 23);
    }

    // Waits for the next step. Returns whether all of the warp's blocks in it fit their tops.
    DEVICE bool meet_step() {
        mbarrier_wait(&pipeline.stages.full[pipeline.stage], pipeline.phase);
        scales = pipeline.own_scales(0)[pipeline.lane];
        return !__any_sync(ALL_LANES, is_off_top(0) | is_off_top(1));
    }

    DEVICE void add_step_sums() {
#pragma unroll
        for (int at = 0; at < 4 * M_TILES; ++at) {
            float& total = pipeline.sums[0][at / 4][at % 4];
            total = fmaf(step_sums[0][at / 4][at % 4], factors[at % 4 / 2], total);
        }
    }

    DEVICE void move_tops() {
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            u32 largest = max(of_row(scales, row), of_row(__shfl_xor_sync(ALL_LANES, scales, 1), row));
            largest = max(largest, __shfl_xor_sync(ALL_LANES, largest, 2));
            const int top = max(min(largest + HEADROOM, NAN_SCALE - 1), largest), unit = of_row(units, row);
            tops = with_row(tops, row, top);
            if (top > unit + UNIT_SLACK) {
                const float shrink = scale_by(1, max(unit - top, -252));
#pragma unroll
                for (int at = 0; at < 2 * M_TILES; ++at)
                    pipeline.sums[0][at / 2][2 * row + at % 2] *= shrink;
                units = with_row(units, row, top);
            }
            factors[row] = factor_from(tops, row);
        }
    }

    // Adds the strays among the blocks that lanes t hold, on `mma.sync` in f16.
    DEVICE void add_strays(int t) {
        const u32 lane = pipeline.lane, g = lane / 4;
        const bool is_stray[2] = {lane % 4 == t && is_off_top(0), lane % 4 == t && is_off_top(1)};
        if (!__any_sync(ALL_LANES, is_stray[0] | is_stray[1])) return;
        const Table tables[2] = {Table(is_stray[0] ? 0 : ~0u), Table(is_stray[1] ? 0 : ~0u)};
        const u32 own_scales = __shfl_sync(ALL_LANES, scales, 4 * g + t);
        const float own_factors[2] = {factor_from(own_scales, 0), factor_from(own_scales, 1)};
        const u32* words = reinterpret_cast<const u32*>(pipeline.own_codes(0) + lane);
        const u32* line = reinterpret_cast<const u32*>(pipeline.own_slices() + 128 * g) + lane % 4;
#pragma unroll 1
        for (int piece = 0; piece < 8; ++piece) {
            const u32 first = tables[0].widen(words[piece / 2], piece % 2);
            const u32 second = tables[1].widen(words[4 * 32 + piece / 2], piece % 2);
            const u32 a[4] = {as_f16(first, false), as_f16(second, false), as_f16(first, true), as_f16(second, true)};
#pragma unroll
            for (int j = 0; j < M_TILES; ++j) {
                const u32 b = line[256 * j + 4 * (piece ^ g)];
                float d[4] = {};
                mma_f16(d, a, as_f16(b, false), as_f16(b, true));
#pragma unroll
                for (int e = 0; e < 4; ++e)
                    pipeline.sums[0][j][e] = fmaf(d[e] * 0x1p16f, own_factors[e / 2], pipeline.sums[0][j][e]);
            }
        }
    }

    // Readies the rows for a step that does not fit their tops. It leaves no step's sums to add.
    DEVICE void adapt() {
        move_tops();
#pragma unroll 1
        for (int t = 0; t < STEP_BLOCKS; ++t)
            add_strays(t);
#pragma unroll
        for (int at = 0; at < 4 * M_TILES; ++at)
            step_sums[0][at / 4][at % 4] = 0;
    }

    // Adds the last step's sums while it widens the step in hand, and starts that one's products.
    DEVICE void start_step() {
        const uint4* codes = pipeline.own_codes(0) + pipeline.lane;
        const Weights w = {{{codes[0], codes[32]}}};
        const Table tables[2] = {Table(gap(0)), Table(gap(1))};
        add_step_sums();
        u32 a[4][4];
#pragma unroll
        for (int at = 0; at < 16; ++at)
            a[at / 4][at % 4] = tables[at % 2].widen(w.word(0, at % 2, at / 4), at % 4 / 2);
        const u64 slice = swizzled_operand(pipeline.own_slices());
        wgmma_fence();
        for_each_constant<4>([&](auto v) { wgmma_e4m3<(v.value > 0)>(step_sums[0], a[v.value], slice + 2 * v.value); });
        wgmma_commit();
    }

    DEVICE void multiply() {
        if (pipeline.k_warp >= pipeline.steps) return;
        meet_step();
        adapt();
#pragma unroll 1
        for (int left = pipeline.steps - pipeline.k_warp - K_WARPS;; left -= K_WARPS) {
            start_step();
            pipeline.advance();
            const bool is_last = left <= 0, fits = is_last || meet_step();
            wgmma_wait<0>();
            pin_all(step_sums);
            pipeline.release();
            if (__builtin_expect(fits && !is_last, 1)) continue;
            add_step_sums();
            if (is_last) return;
            adapt();
        }
    }

    // Brings the totals to their true size. The planner pads the exponents of A to a whole tile.
    DEVICE void finish(const int* row_exponents, const Pipeline::Loaded& loaded) {
        // Two to one of these, times two to any exponent of A, is an f32.
        constexpr int LEAST_USUAL = -29, MOST_USUAL = 7;
        const int* own = row_exponents + pipeline.first_m + pipeline.lane % 4 * 2;
        const int exponents[2] = {int(of_row(units, 0) - UNIT_SCALE) - TOP_EXPONENT,
                                  int(of_row(units, 1) - UNIT_SCALE) - TOP_EXPONENT};
        auto each_total = [&](auto scaled) {
#pragma unroll
            for (int at = 0; at < 4 * M_TILES; ++at) {
                float& total = pipeline.sums[0][at / 4][at % 4];
                total = scaled(total, own[at / 4 * 8 + at % 2], exponents[at % 4 / 2]);
                if (BIASED) total += widen_16<A_TYPE>(loaded.bias[0][at % 4 / 2]);
            }
        };
        if (__any_sync(ALL_LANES,
                       min(exponents[0], exponents[1]) < LEAST_USUAL || max(exponents[0], exponents[1]) > MOST_USUAL))
            each_total([](float total, int of_a, int of_b) { return scale_by(total, max(of_a + of_b, -252)); });
        else
            each_total(
                [](float total, int of_a, int of_b) { return total * (power_of_two(of_a) * power_of_two(of_b)); });
    }
};

struct FeedOfA {
    const char* next;

    DEVICE FeedOfA(const Pipeline& pipeline, const Arguments& args)
        : next(args.staged.get() + pipeline.first_m * 128 * pipeline.all_steps +
               i64(pipeline.first_step) * SLICE_BYTES) {}

    DEVICE void fetch(char* to, int steps, u64* mbarrier) {
        tma_copy(to, next, steps * SLICE_BYTES, mbarrier);
        next += K_WARPS * SLICE_BYTES;
    }
};

extern "C" __global__ void __launch_bounds__(32 * (WARPS + PRODUCER_WARPS), RESIDENT_BLOCKS)
    mxfp4_fp8(const __grid_constant__ Arguments args) {
    Pipeline pipeline(args.c.get(), extents_of(args));
    run_tiles<FeedOfA>(pipeline, args, [&](int job) {
        Totals totals{pipeline};
        pipeline.start_from({});
        totals.multiply();
        // Found again, the job's place takes no registers in the loop.
        pin(job);
        move_to(pipeline, args, job);
        totals.finish(args.row_exponents.get(), pipeline.load_columns({args.bias.get()}));
    });
}
