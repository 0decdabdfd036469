// Factors matrices of a few columns and any height. A team passes over the rows once for each reflector.
//
// Only the last pass writes. Each reads A, and takes the steps so far again on every row, which costs less than storing
// it. A row is always in the same thread, so A may be H itself.
//
// Preconditions: COLUMNS <= m, and all the blocks run at once.

#include "arguments/thin.cuh"
#include "strip_reflector.cuh"
#include "strip_team.cuh"

// The rows that a thread loads together.
constexpr int ROWS = COLUMNS <= 4 ? 4 : 2;
// The sums that a warp makes at once.
constexpr int SUMS = 8;
static_assert(COLUMNS <= SUMS);

struct ThinShared {
    int exponents[COLUMNS];
    // In step j, the rows below the diagonal first multiply column j by its boost. Each later column then gains its
    // weight times that.
    float boosts[COLUMNS], weights[COLUMNS][COLUMNS];
    Reflector reflectors[COLUMNS];
    // Each warp's share of a sum per column, the pivot row, and both for the whole team.
    float shares[WARPS][SUMS], pivots[COLUMNS];
    float2 totals[32];
};

static_assert(sizeof(ThinShared) <= SHARED_BYTES, "the planner's size is out of date");

using Row = float[COLUMNS];

struct Thin {
    const Arguments& args;
    ThinShared& shared;
    Team team;
    i64 matrix;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;

    // Calls work(row, entries) on this thread's rows of A.
    template <typename Work>
    DEVICE void each_row(Work work) const {
        const float* a = args.a.get() + matrix * args.a_strides.matrix;
        const int step = 32 * WARPS * team.size;
#pragma unroll 1
        for (int first = 32 * WARPS * team.rank + threadIdx.x; first < args.m; first += ROWS * step) {
            Row rows[ROWS];
#pragma unroll
            for (int at = 0; at < ROWS * COLUMNS; ++at) {
                const int i = at / COLUMNS, column = at % COLUMNS, row = first + i * step;
                rows[i][column] = row < args.m ? a[row * args.a_strides.row + column * args.a_strides.column] : 0;
            }
#pragma unroll
            for (int i = 0; i < ROWS; ++i)
                if (first + i * step < args.m) work(first + i * step, rows[i]);
        }
    }

    // Brings a row of A to where step `end` finds it. Returns its entry in that step's column, if it is below the
    // diagonal.
    DEVICE float take_steps(int row, Row& x, int end) const {
#pragma unroll
        for (int column = 0; column < COLUMNS; ++column)
            x[column] = scale_by(x[column], shared.exponents[column]);
#pragma unroll
        for (int j = 0; j < COLUMNS; ++j) {
            if (row > j) x[j] *= shared.boosts[j];
            if (j == end) return row > j ? x[j] : 0;
            const float lead = row > j ? x[j] : row == j ? shared.reflectors[j].divisor : 0;
#pragma unroll
            for (int column = j + 1; column < COLUMNS; ++column)
                x[column] = fmaf(shared.weights[j][column], lead, x[column]);
        }
        return 0;
    }

    // Combines the values of the lanes that speak for one column.
    template <typename Combine>
    DEVICE static float over_lanes(float value, Combine combine) {
#pragma unroll
        for (int gap = SUMS; gap < 32; gap *= 2)
            value = combine(value, __shfl_xor_sync(ALL_LANES, value, gap));
        return value;
    }

    // Combines every thread's `parts` into `totals`, beside the pivot row.
    template <typename Combine>
    DEVICE void reduce(float (&parts)[SUMS], Combine combine) {
        // Two lanes trade halves of what they have left, until each speaks for column lane % SUMS.
#pragma unroll
        for (int half = SUMS / 2; half > 0; half /= 2) {
#pragma unroll
            for (int i = 0; i < half; ++i) {
                const float lower = parts[i], upper = parts[half + i];
                parts[i] =
                    combine(lane & half ? upper : lower, __shfl_xor_sync(ALL_LANES, lane & half ? lower : upper, half));
            }
        }
        const float share = over_lanes(parts[0], combine);
        if (lane < SUMS) shared.shares[warp][lane] = share;
        __syncthreads();
        float2 own = {};
        if (warp == Team::COURIER) {
#pragma unroll
            for (int first = 0; first < WARPS; first += 32 / SUMS)
                own.x = combine(own.x, shared.shares[first + lane / SUMS][lane % SUMS]);
            own = make_float2(over_lanes(own.x, combine), lane < COLUMNS ? shared.pivots[lane] : 0);
        }
        team.combine_lanes(own, warp, lane, combine, shared.totals);
    }

    DEVICE void scale_columns() {
        float largest[SUMS] = {};
        each_row([&](int, Row& x) {
#pragma unroll
            for (int column = 0; column < COLUMNS; ++column)
                largest[column] = fmaxf(largest[column], fabsf(x[column]));
        });
        if (threadIdx.x < COLUMNS) shared.pivots[lane] = 0;
        reduce(largest, Largest{});
        if (threadIdx.x < COLUMNS) {
            shared.exponents[lane] = exponent_below(args.top_exponent, __float_as_uint(shared.totals[lane].x));
            shared.boosts[lane] = 1;
        }
        __syncthreads();
    }

    // Makes reflector j. A tiny column is only boosted, and this then returns false.
    DEVICE bool factor_column(int j, bool is_boosted) {
        float dots[SUMS] = {};
        each_row([&](int row, Row& x) {
            const float lead = take_steps(row, x, j);
#pragma unroll
            for (int column = 0; column < COLUMNS; ++column) {
                dots[column] = fmaf(lead, x[column], dots[column]);
                if (row == j) shared.pivots[column] = x[column];
            }
        });
        reduce(dots, Sum{});
        const float squares = shared.totals[j].x, alpha = shared.totals[j].y;
        const bool needs_boost = !is_boosted && squares < TINY_SQUARES;
        if (threadIdx.x < COLUMNS && !needs_boost) {
            const Reflector r = is_boosted ? make_boosted_reflector(alpha, squares)
                                           : make_reflector(alpha, fmaf(alpha, alpha, squares));
            shared.weights[j][lane] =
                -r.tau * r.inverse * fmaf(shared.totals[lane].x, r.inverse, shared.totals[lane].y);
            if (lane == j) shared.reflectors[j] = r;
        }
        if (threadIdx.x == 0 && needs_boost) shared.boosts[j] = BOOST;
        __syncthreads();
        return !needs_boost;
    }

    DEVICE void store() const {
        float* h = args.h.get() + matrix * args.h_strides.matrix;
        each_row([&](int row, Row& x) {
            take_steps(row, x, COLUMNS);
#pragma unroll
            for (int column = 0; column < COLUMNS; ++column) {
                const Reflector& r = shared.reflectors[column];
                h[row * args.h_strides.row + column * args.h_strides.column] =
                    row > column ? x[column] * r.inverse
                                 : scale_by(row == column ? r.beta : x[column], -shared.exponents[column]);
            }
        });
        if (team.rank == 0 && threadIdx.x < COLUMNS)
            args.tau.get()[matrix * COLUMNS + lane] = shared.reflectors[lane].tau;
    }
};

extern "C" __global__ void __launch_bounds__(32 * WARPS) qr_thin(const Arguments args) {
    Mailbox* mailbox = reinterpret_cast<Mailbox*>(args.mail.get() + blockIdx.y * args.mailbox_bytes);
    Thin thin{args, *reinterpret_cast<ThinShared*>(shared_memory()), {mailbox, 0}, blockIdx.y};
    grid_dependency_wait();
    for (; thin.matrix < args.batch; thin.matrix += gridDim.y) {
        thin.scale_columns();
        bool is_boosted = false;
#pragma unroll 1
        for (int j = 0; j < COLUMNS; j += !is_boosted)
            is_boosted = !thin.factor_column(j, is_boosted);
        thin.store();
    }
}
