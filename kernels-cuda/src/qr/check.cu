// Estimates each column of E = R - Q^T A from the probes, and holds it against `Accuracy::Fast`.
//
// A block takes one strip, and its warps take tiles in turn, laid out as in strip_state.cuh. Q's own
// orthogonality needs no check, since panels are always factored in f32.

#include "arguments/check.cuh"
#include "probes.cuh"
#include "strip_columns.cuh"

constexpr float EPS = 0x1p-23f;
// The estimate is a chi-squared of 32 degrees. It falls short by this factor 5 times in a million,
// and by twice this less than once in 10^13.
constexpr float CAUTION = 2;

// Adds a tile's product with `probes` to `sums`, which is [16 columns][8 probes].
template <bool LOW_PROBES>
DEVICE void add_product(float (&sums)[2][4][4], const float (&tile)[4][4], const uint4 (&probes)[4]) {
    u32 high[2][4], low[2][4];
#pragma unroll
    for (int at = 0; at < 8; ++at) {
        const int q = at / 2, pair = at % 2;
        const Split parts = split(tile[q][2 * pair], tile[q][2 * pair + 1]);
        high[q / 2][q % 2 + 2 * pair] = parts.high;
        low[q / 2][q % 2 + 2 * pair] = parts.low;
    }
#pragma unroll
    for (int at = 0; at < (LOW_PROBES ? 24 : 16); ++at) {
        const int term = at / 8, half = at / 4 % 2, n = at % 4;
        mma_f16(sums[half][n], term == 0 ? low[half] : high[half], term == 2 ? probes[n].z : probes[n].x,
                term == 2 ? probes[n].w : probes[n].y);
    }
}

// The sum of `x` over the four lanes that share columns.
DEVICE float quad_sum(float x) {
    x += __shfl_xor_sync(ALL_LANES, x, 1);
    return x + __shfl_xor_sync(ALL_LANES, x, 2);
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, RESIDENT_BLOCKS) qr_check(const Arguments args) {
    auto& shared = *reinterpret_cast<StripShared*>(shared_memory());
    const int lane = threadIdx.x % 32, warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0), g = lane / 4, t = lane % 4;
    const i64 matrix = blockIdx.x / u32(args.strips), column = i64(WIDTH) * (blockIdx.x % u32(args.strips));
    const Columns a = strip_of(args.a, args.a_strides, args.m, args.n, matrix, column),
                  h = strip_of(args.h, args.h_strides, args.m, args.n, matrix, column);
    const int* exponents = exponents_of(args, matrix) + column;
    const int by[4] = {exponents[g], exponents[g + 8], exponents[g + 16], exponents[g + 24]};

    float sums[2][4][4] = {}, norms[2][4] = {};  // norms: magnitudes, then squares
    for (int tile = warp; 16 * tile < args.m; tile += WARPS) {
        const int row = 16 * tile + 4 * t;
        const bool meets_r = 16 * tile < column + WIDTH;
        float x[4][4], r[4][4];
        a.load(x, 16 * tile);
        if (meets_r) h.load(r, 16 * tile);
        a.arrange(x, shared.v[warp]);
        const Signs signs(tile, lane, args.top_exponent);
        uint4 probes[4];
#pragma unroll
        for (int q = 0; q < 4; ++q) {
            probes[q] = make_uint4(signs.at(q, 0), signs.at(q, 1), 0, 0);
#pragma unroll
            for (int e = 0; e < 4; ++e) {
                x[q][e] = scale_by(x[q][e], by[q]);
                norms[0][q] += fabsf(x[q][e]);
                norms[1][q] += x[q][e] * x[q][e];
            }
        }
        add_product<false>(sums, x, probes);
        if (!meets_r) continue;
        h.arrange(r, shared.v[warp]);
#pragma unroll
        for (int q = 0; q < 4; ++q) {
            probes[q] = probe_tiles(args, matrix)[tile].operands[q][lane];
#pragma unroll
            for (int e = 0; e < 4; ++e)
                r[q][e] = row + e <= column + g + 8 * q ? scale_by(r[q][e], by[q]) : 0;
        }
        add_product<true>(sums, r, probes);
    }
#pragma unroll
    for (int q = 0; q < 4; ++q) {
#pragma unroll
        for (int n = 0; n < 4; ++n)
            shared.projections[q][warp][n][lane] =
                make_float2(sums[q / 2][n][q % 2 * 2], sums[q / 2][n][q % 2 * 2 + 1]);
#pragma unroll
        for (int power = 0; power < 2; ++power) {
            const float total = quad_sum(norms[power][q]);
            if (t == 0) shared.shares[power][warp][g + 8 * q] = total;
        }
    }
    __syncthreads();
    if (warp >= 4) return;

    // Warp q judges quarter q.
    const int own = g + 8 * warp;
    float squares = 0, one_norm = 0, two_norm = 0;
    for (int n = 0; n < 4; ++n) {
        float2 d = make_float2(0, 0);
        for (int other = 0; other < WARPS; ++other) {
            d.x += shared.projections[warp][other][n][lane].x;
            d.y += shared.projections[warp][other][n][lane].y;
        }
        squares += d.x * d.x + d.y * d.y;
    }
    for (int other = 0; other < WARPS; ++other) {
        one_norm += shared.shares[0][other][own];
        two_norm += shared.shares[1][other][own];
    }
    const float error = CAUTION * sqrtf(quad_sum(squares) / WIDTH) * power_of_two(1 - int(args.top_exponent));
    const float length = min(args.m, 4096ll);
    // NaN fails here. A 1-norm is at most sqrt(m) times the 2-norm.
    const bool column_passes = error <= 1200 * sqrtf(length) * EPS * sqrtf(two_norm);
    const double unit = __longlong_as_double(i64(1023 - exponents[own]) << 52);
    const double least_norm = unit * (error * sqrtf(float(args.m)) / (20 * length * EPS));
    if (t != 0) return;
    Verdict* verdict = verdict_of(args, matrix);
    atomicMax(&verdict->least_norm, column_passes ? u64(__double_as_longlong(least_norm)) : ~0ull);
    if (column_passes) atomicMax(&verdict->norm, u64(__double_as_longlong(unit * one_norm)));
}
