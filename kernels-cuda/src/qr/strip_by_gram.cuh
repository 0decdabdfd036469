// Factors a strip through its Gram matrix, with one exchange between its warps in place of one for each column.
//
// Householder's steps need only the strip's top 32 rows B and its Gram matrix G. With beta and the divisor made from
// B[j][j] and G[j][j], step j has, for each later column c:
//
//     R[j][c] = G[j][c] / beta,    u[c] = (B[j][c] - R[j][c]) / divisor,    r[c] = R[j][c] / beta
//
// It takes u[c] times column j from column c in every row below, and r[c] times column j from column c of G. The rows
// under B thus end as themselves times one unit upper triangular *mixture*, which the tensor cores apply afterwards.
//
// The mixture also magnifies the rounding errors of G. Where it would do so too much, the strip is left as it was.
#pragma once

#include "strip_apply.cuh"
#include "strip_columns.cuh"
#include "strip_gram.cuh"
#include "strip_reflector.cuh"

// The warps that take the steps, and the rows of B and G in each. A lane has a column.
constexpr int STEP_WARPS = 4, STEP_ROWS = WIDTH / STEP_WARPS;

// A strip with fewer rows is seldom well enough conditioned, and one with fewer columns is quicker one at a time. A
// team's rounds are slower than a cluster's.
constexpr int FEWEST_GRAM_ROWS = 2 * WIDTH, FEWEST_GRAM_COLUMNS = TEAMED ? 5 : 12;

// LAPACK leaves a column alone that has nothing below its diagonal. G can rule that out only while the diagonal entry's
// square is under this share of the total.
constexpr float MOST_DIAGONAL_SHARE = 1 - 0x1p-12f;

// The strip is split into f16 with its entries below 2 to this power.
constexpr int STAGED_EXPONENT = 15;

// What the steps pass on. It lies after `t_system`, where the projections were.
struct StepsShared {
    // Pairs of an entry of B and one of G.
    float2 pivot_rows[WIDTH][WIDTH + 1], diagonal[WIDTH];
    float growths[STEP_WARPS][WIDTH];
    // The rows and columns of two steps, before either. Successive pairs of steps alternate between two places for
    // rows.
    float2 rows[2][2][WIDTH];
    float4 columns[STEP_WARPS][2][2][STEP_ROWS / 4];  // [warp][step][B, G]
};

static_assert(WARPS < STEP_WARPS ||
              sizeof(StripShared::t_system) + sizeof(StepsShared) <= sizeof(StripShared::projections));

DEVICE StepsShared& steps_shared(const Strip& s) { return *reinterpret_cast<StepsShared*>(&s.shared.t_system + 1); }

// What a step does to one column.
struct Weights {
    float u, r;
    float z;  // the pivot row's entry in Z

    // From the column's entries in the pivot row. The step changes it only if it `is_later`.
    DEVICE Weights(const Reflector& reflector, float2 pivot, bool is_later) {
        const float in_r = pivot.y * reflector.over_beta, in_u = pivot.x - in_r;
        u = is_later ? in_u * reflector.inverse : 0;
        r = is_later ? in_r * reflector.over_beta : 0;
        z = fmaf(reflector.divisor, r, -in_u);
    }

    // A row's `entry` in this column, after the step. `beside` is the row's entry in the pivot column.
    DEVICE float2 applied(float2 entry, float2 beside) const {
        return make_float2(fmaf(-beside.x, u, entry.x), fmaf(-beside.y, r, entry.y));
    }

    // What takes the pivot row's place.
    DEVICE float2 new_entry() const { return make_float2(-u, z); }
};

// One thread's part of the steps. A row that has been the pivot row is of no more use in B or G. Its place in B goes to
// that row of the mixture, and its place in G to that row of Z = -U R^-1, where U holds the rows B[j] - R[j]. The steps
// do to those exactly what they do to the rows below. Z = T V1^T is what `publish_t` makes T from.
struct Steps {
    Strip& s;
    // Each step turns these by one place, so that the pivot rows are always first and the loop can stay rolled.
    float b[STEP_ROWS], g[STEP_ROWS];
    float first_total;           // this column's sum of squares
    float alpha = 0, total = 0;  // B's and G's diagonal entries at this column's step
    int live;                    // the columns from this one on are zero, and make no reflectors

    DEVICE Steps(Strip& s, float unscale) : s(s) {
        const u32* top = &shared_top(s, s.warp / 2, s.lane / 8)[s.lane % 8].x + 2 * (s.warp % 2);
#pragma unroll
        for (int r = 0; r < STEP_ROWS; ++r) {
            const u32* pair = top + r / 4 + 32 * (r / 2 % 2);
            const float2 high = unpack_f16(pair[0]), low = unpack_f16(pair[64]);
            b[r] = (r % 2 ? high.y + low.y : high.x + low.x) * unscale;
            g[r] = gram_entry(s, STEP_ROWS * s.warp + r, s.lane) * (unscale * unscale);
        }
        first_total = gram_entry(s, s.lane, s.lane) * (unscale * unscale);
        live = WIDTH - __clz(__ballot_sync(ALL_LANES, first_total != 0));
    }

    // Passes on the rows and columns of steps j and j + 1.
    DEVICE void pass_on(int j) {
        const bool has_pivot_rows = j / STEP_ROWS == s.warp;
        StepsShared& shared = steps_shared(s);
        auto& rows = shared.rows[j / 2 % 2];
        auto& columns = shared.columns[s.warp];
#pragma unroll
        for (int i = 0; i < 2 && has_pivot_rows; ++i)
            rows[i][s.lane] = make_float2(b[i], g[i]);
        __syncwarp();  // the last steps' columns have been read
#pragma unroll
        for (int i = 0; i < STEP_ROWS && s.lane / 2 == j / 2; i += 4) {
            columns[s.lane % 2][0][i / 4] = make_float4(b[i], b[i + 1], b[i + 2], b[i + 3]);
            columns[s.lane % 2][1][i / 4] = make_float4(g[i], g[i + 1], g[i + 2], g[i + 3]);
        }
    }

    // Takes those two steps, after a barrier.
    DEVICE void take_two(int j) {
        const bool has_pivot_rows = j / STEP_ROWS == s.warp;
        StepsShared& shared = steps_shared(s);
        const auto& rows = shared.rows[j / 2 % 2];
        const auto& columns = shared.columns[s.warp];
        // Every lane takes the first step on the next column too, which gives it all that the second needs.
        const Reflector first = make_reflector(rows[0][j].x, rows[0][j].y);
        const Weights own(first, rows[0][s.lane], s.lane > j && s.lane < live),
            next(first, rows[0][j + 1], j + 1 < live);
        const float2 pivots[2] = {rows[0][s.lane], own.applied(rows[1][s.lane], rows[1][j])};
        const float2 diagonal = next.applied(rows[1][j + 1], rows[1][j]);
        const Weights second(make_reflector(diagonal.x, diagonal.y), pivots[1], s.lane > j + 1 && s.lane < live);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            if (has_pivot_rows) shared.pivot_rows[j + i][s.lane] = pivots[i];
            if (s.lane == j + i) alpha = pivots[i].x, total = pivots[i].y;
        }

        // The columns are as they were before the first step, so its weights make up for that.
        const float2 weights = second.applied(make_float2(own.u, own.r), make_float2(next.u, next.r));
        float2 stepped[STEP_ROWS];
#pragma unroll
        for (int i = 0; i < STEP_ROWS; ++i) {
            auto beside = [&](int step, int matrix) { return (&columns[step][matrix][0].x)[i]; };
            stepped[i] =
                second.applied(make_float2(fmaf(-beside(0, 0), weights.x, b[i]), fmaf(-beside(0, 1), weights.y, g[i])),
                               make_float2(beside(1, 0), beside(1, 1)));
        }
        if (has_pivot_rows) {
            stepped[0] = second.applied(own.new_entry(), next.new_entry());
            stepped[1] = second.new_entry();
        }
#pragma unroll
        for (int i = 0; i < STEP_ROWS; ++i) {
            b[i] = stepped[(i + 2) % STEP_ROWS].x;
            g[i] = stepped[(i + 2) % STEP_ROWS].y;
        }
    }

    // Whether this lane's column is before `end`, and gives reason to stop. NaN does.
    DEVICE bool has_failed(int end) const {
        const bool is_sound = total * MOST_GROWTH > first_total && alpha * alpha < total * MOST_DIAGONAL_SHARE;
        return s.lane < min(end, live) && !is_sound;
    }

    // Stores the reflectors, what T is made from, and Y = I - mixture. Returns this thread's share of the growth.
    DEVICE float finish(float y_scale) {
        const bool is_live = s.lane < live;
        const Reflector own = is_live ? make_reflector(alpha, total) : Reflector{};
        if (s.warp == 0) steps_shared(s).diagonal[s.lane] = make_float2(alpha, is_live ? total : 0);
        float growth = s.warp == 0 ? first_total : 0;
        u32 high[STEP_ROWS / 2], low[STEP_ROWS / 2];
#pragma unroll
        for (int r = 0; r < STEP_ROWS; ++r) {
            const int row = STEP_ROWS * s.warp + r;
            growth = fmaf(b[r] * b[r], __shfl_sync(ALL_LANES, first_total, row), growth);
            const float in_v = steps_shared(s).pivot_rows[row][s.lane].x * own.inverse, in_z = g[r] * own.over_beta;
            s.shared.t_system[row][s.lane] = !is_live ? 0 : s.lane < row ? in_v : s.lane == row ? own.tau : in_z;
            if (r % 2 == 0) continue;
            const Split parts = split(-b[r - 1] * y_scale, -b[r] * y_scale);
            high[r / 2] = parts.high;
            low[r / 2] = parts.low;
        }
        s.shared.y[s.lane / 8][0][8 * s.warp + s.lane % 8] = make_uint4(high[0], high[1], high[2], high[3]);
        s.shared.y[s.lane / 8][1][8 * s.warp + s.lane % 8] = make_uint4(low[0], low[1], low[2], low[3]);
        return is_live ? growth * own.over_beta * own.over_beta : 0;
    }
};

// Returns whether every step was taken.
DEVICE bool take_steps(Strip& s, int staged_by) {
    Steps steps(s, power_of_two(-staged_by));
    __syncthreads();  // the top is read before anything takes its place
#pragma unroll 1
    for (int j = 0; j < WIDTH; j += 2) {
        steps.pass_on(j);
        if (__syncthreads_or(steps.has_failed(j))) return false;
        steps.take_two(j);
    }
    steps_shared(s).growths[s.warp][s.lane] = steps.finish(FACTOR_SCALE * power_of_two(-staged_by));
    return !__syncthreads_or(steps.has_failed(WIDTH));
}

// The same for the other warps, which only attend its barriers. A named barrier would do, but racecheck misreads one.
DEVICE bool attend_steps() {
    __syncthreads();
#pragma unroll 1
    for (int j = 0; j <= WIDTH; j += 2)
        if (__syncthreads_or(false)) return false;
    return true;
}

DEVICE Reflector reflector_of_step(const Strip& s, int j) {
    const float2 diagonal = steps_shared(s).diagonal[j];
    return diagonal.y > 0 ? make_reflector(diagonal.x, diagonal.y) : Reflector{};
}

// Each row of B was final in the columns before its own when it became the pivot row, and G's row then gives R's.
DEVICE void load_top(Strip& s, const Reflector& own) {
#pragma unroll
    for (int e = 0; e < 4; ++e) {
        const int row = 16 * s.warp + 4 * s.t + e;
        const float over_beta = __shfl_sync(ALL_LANES, own.over_beta, 4 * (row % 8) + row / 8);
#pragma unroll
        for (int q = 0; q < 4; ++q) {
            const float2 entry = steps_shared(s).pivot_rows[row][s.g + 8 * q];
            s.c[0][q][e] = s.g + 8 * q < row ? entry.x : entry.y * over_beta;
        }
    }
}

// Does what `factor_by_columns` does, or returns false. The whole cluster gives the same answer, since each block takes
// the same steps on the same sums. Each column's largest entry must be just below 2^top_exponent, and `step` counts the
// block reflectors that have been applied.
DEVICE bool factor_by_gram(Strip& s, int step, int top_exponent, Reflector& own) {
    const int staged_by = STAGED_EXPONENT - top_exponent, block = s.start_tile / 2;
    stage_as_v(s, power_of_two(staged_by));
    if (TAILED) post_tail_gram(s, power_of_two(staged_by));
    share_gram<WithTop::Yes>(s, step);
    s.start_afresh();
    const bool are_taken = s.warp < STEP_WARPS ? take_steps(s, staged_by) : attend_steps();
    const auto& growths = steps_shared(s).growths;
    const float growth = (growths[0][s.lane] + growths[1][s.lane]) + (growths[2][s.lane] + growths[3][s.lane]);
    if (__any_sync(ALL_LANES, !(are_taken && growth <= MOST_GROWTH))) return false;
    s.start_afresh();
    own = reflector_of_step(s, s.own_column());
    if (TAILED) pass_y_to_tail(s, power_of_two(staged_by) / FACTOR_SCALE);
    if constexpr (HALVES == 1) subtract<2>(s, nullptr, block, block);
    subtract<0>(s, nullptr, block, block);
    if (s.turn(0) < 2) load_top(s, own);
    return true;
}
