// Factors matrices of a few columns and any height, with one round of a team for each reflector.
//
// A thread holds its first few rows in registers. It reads any others from A in every round, and takes the steps so far
// on them again, which costs less than storing them. A row is always in the same thread, so A may be H itself.
//
// A round has one hop: every block sends a letter for each column, and reads those of all. None can be more than a
// round ahead of another, so rounds alternate between two sets of places.
//
// Preconditions: COLUMNS <= m, and all the blocks run at once.

#include "arguments/thin.cuh"
#include "letters.cuh"
#include "strip_reflector.cuh"

constexpr int THREADS = 32 * WARPS;
// The rows that a thread loads together, of those that it does not hold.
constexpr int PASSING_ROWS = COLUMNS <= 4 ? 4 : 2;
// The sums that a warp makes at once.
constexpr int SUMS = COLUMNS <= 4 ? 4 : 8;
static_assert(COLUMNS <= SUMS);
// The letters of a team of up to this size are all read at once.
constexpr int USUAL_BLOCKS = 160;

struct ThinShared {
    int exponents[COLUMNS];
    // In step j, the rows below the diagonal first multiply column j by its boost. Each later column then gains its
    // weight times that.
    float boosts[COLUMNS], weights[COLUMNS][SUMS];
    Reflector reflectors[COLUMNS];
    // Each warp's share of a sum per column: of its own rows, and then of the letters that it has read.
    float shares[2][WARPS][SUMS];
    float pivots[SUMS];
};

static_assert(sizeof(ThinShared) <= SHARED_BYTES, "the planner's size is out of date");

using Row = float[COLUMNS];

// What the team's rows come to in one column, and the pivot row's entry there.
struct Total {
    float value, pivot;
};

struct Thin {
    const Arguments& args;
    ThinShared& shared;
    i64 matrix;
    Round round = {};
    Row held[HELD_ROWS];
    // A team is a row of the grid.
    const int rank = blockIdx.x, size = gridDim.x;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;

    DEVICE int own_row(int i) const { return THREADS * (size * i + rank) + threadIdx.x; }

    DEVICE void load(int row, Row& x) const {
        const float* a = args.a.get() + matrix * args.a_strides.matrix + row * args.a_strides.row;
#pragma unroll
        for (int column = 0; column < COLUMNS; ++column)
            x[column] = row < args.m ? a[column * args.a_strides.column] : 0;
    }

    // These call work(row, entries) on this thread's rows: those in registers, and the others as A has them.
    template <typename Work>
    DEVICE void each_held(Work work) {
#pragma unroll
        for (int i = 0; i < HELD_ROWS; ++i) {
            if (own_row(i) >= args.m) break;
            work(own_row(i), held[i]);
        }
    }

    template <typename Work>
    DEVICE void each_passing(Work work) const {
#pragma unroll 1
        for (int first = HELD_ROWS; own_row(first) < args.m; first += PASSING_ROWS) {
            Row rows[PASSING_ROWS];
#pragma unroll
            for (int i = 0; i < PASSING_ROWS; ++i)
                load(own_row(first + i), rows[i]);
#pragma unroll
            for (int i = 0; i < PASSING_ROWS; ++i)
                if (own_row(first + i) < args.m) work(own_row(first + i), rows[i]);
        }
    }

    DEVICE void scale(Row& x) const {
#pragma unroll
        for (int column = 0; column < COLUMNS; ++column)
            x[column] = scale_by(x[column], shared.exponents[column]);
    }

    // A row's entry in column j, if it is below the diagonal.
    DEVICE static float below_diagonal(int row, const Row& x, int j) {
        float entry = 0;
#pragma unroll
        for (int column = 0; column < COLUMNS; ++column)
            entry = column == j && row > j ? x[column] : entry;
        return entry;
    }

    DEVICE void boost(int row, Row& x, int j) const {
#pragma unroll
        for (int column = 0; column < COLUMNS; ++column)
            if (column == j && row > j) x[column] *= shared.boosts[j];
    }

    DEVICE void reflect(int row, Row& x, int j) const {
        const float lead = row == j ? shared.reflectors[j].divisor : below_diagonal(row, x, j);
#pragma unroll
        for (int column = 0; column < COLUMNS; ++column)
            if (column > j) x[column] = fmaf(shared.weights[j][column], lead, x[column]);
    }

    // Brings a row of A to where step `end` finds it.
    DEVICE void catch_up(int row, Row& x, int end) const {
        scale(x);
#pragma unroll
        for (int j = 0; j < COLUMNS; ++j) {
            boost(row, x, j);
            if (j == end) return;
            reflect(row, x, j);
        }
    }

    // Combines the values of the lanes that speak for column lane % SUMS.
    template <typename Combine>
    DEVICE static float over_lanes(float value, Combine combine) {
#pragma unroll
        for (int gap = SUMS; gap < 32; gap *= 2)
            value = combine(value, __shfl_xor_sync(ALL_LANES, value, gap));
        return value;
    }

    // The same for the whole block, whose result only the first warp gets.
    template <typename Combine>
    DEVICE float over_block(float value, float (&shares)[WARPS][SUMS], Combine combine) const {
        const float share = over_lanes(value, combine);
        if (lane < SUMS) shares[warp][lane] = share;
        __syncthreads();
        if (warp > 0) return 0;
        float sum = 0;
#pragma unroll
        for (int first = 0; first < WARPS; first += 32 / SUMS)
            sum = combine(sum, shares[first + lane / SUMS][lane % SUMS]);
        return over_lanes(sum, combine);
    }

    // Combines the `parts` of all the team's threads. Thread c of each block gets the total of column c.
    template <typename Combine>
    DEVICE Total reduce(float (&parts)[SUMS], Combine combine) {
        // Two lanes trade halves of what they have left, until each speaks for one column.
#pragma unroll
        for (int half = SUMS / 2; half > 0; half /= 2) {
#pragma unroll
            for (int i = 0; i < half; ++i) {
                const float lower = parts[i], upper = parts[half + i];
                parts[i] =
                    combine(lane & half ? upper : lower, __shfl_xor_sync(ALL_LANES, lane & half ? lower : upper, half));
            }
        }
        const float own = over_block(parts[0], shared.shares[0], combine);
        const int column = lane % SUMS, set = 2 * blockIdx.y + ++round.stamp % 2;
        uint4* letters = reinterpret_cast<uint4*>(args.mail.get()) + set * size * COLUMNS + column;
        if (threadIdx.x < COLUMNS) round.send(letters + rank * COLUMNS, make_float2(own, shared.pivots[column]));

        constexpr int AT_ONCE = THREADS / SUMS, IN_FLIGHT = (USUAL_BLOCKS + AT_ONCE - 1) / AT_ONCE;
        Total total = {};
#pragma unroll 1
        for (int block = threadIdx.x / SUMS; block < size && column < COLUMNS; block += IN_FLIGHT * AT_ONCE) {
            float2 pairs[IN_FLIGHT];
            round.receive(pairs, letters + block * COLUMNS, AT_ONCE * COLUMNS, (size - block + AT_ONCE - 1) / AT_ONCE);
#pragma unroll
            for (const float2& pair : pairs)
                total.value = combine(total.value, pair.x);
            if (block == 0) total.pivot = pairs[0].y;
        }
        __syncwarp();
        return {over_block(total.value, shared.shares[1], combine), total.pivot};
    }

    DEVICE void load_and_scale() {
#pragma unroll
        for (int i = 0; i < HELD_ROWS; ++i)
            load(own_row(i), held[i]);
        float largest[SUMS] = {};
        auto measure = [&](int, Row& x) {
#pragma unroll
            for (int column = 0; column < COLUMNS; ++column)
                largest[column] = fmaxf(largest[column], fabsf(x[column]));
        };
        each_passing(measure);
        each_held(measure);
        if (threadIdx.x < COLUMNS) shared.pivots[lane] = 0;
        const Total peak = reduce(largest, Largest{});
        if (threadIdx.x < COLUMNS) {
            shared.exponents[lane] = exponent_below(args.top_exponent, __float_as_uint(peak.value));
            shared.boosts[lane] = 1;
        }
        __syncthreads();
        each_held([&](int, Row& x) { scale(x); });
    }

    // Makes reflector j. A tiny column is only boosted, and this then returns false.
    DEVICE bool factor_column(int j, bool is_boosted) {
        float dots[SUMS] = {};
        auto multiply = [&](int row, Row& x) {
            const float lead = below_diagonal(row, x, j);
#pragma unroll
            for (int column = 0; column < COLUMNS; ++column)
                dots[column] = fmaf(lead, x[column], dots[column]);
        };
        each_held(multiply);
        each_passing([&](int row, Row& x) {
            catch_up(row, x, j);
            multiply(row, x);
        });
#pragma unroll
        for (int column = 0; column < COLUMNS && own_row(0) == j; ++column)
            shared.pivots[column] = held[0][column];
        const Total total = reduce(dots, Sum{});
        bool needs_boost = false;
        if (warp == 0) {
            const float squares = __shfl_sync(ALL_LANES, total.value, j),
                        alpha = __shfl_sync(ALL_LANES, total.pivot, j);
            const Reflector r = is_boosted ? make_boosted_reflector(alpha, squares)
                                           : make_reflector(alpha, fmaf(alpha, alpha, squares));
            needs_boost = !is_boosted && squares < TINY_SQUARES;
            if (lane < COLUMNS)
                shared.weights[j][lane] = -r.tau * r.inverse * fmaf(total.value, r.inverse, total.pivot);
            if (lane == 0) shared.reflectors[j] = r;
            if (lane == 0 && needs_boost) shared.boosts[j] = BOOST;
        }
        if (__syncthreads_or(needs_boost)) {
            each_held([&](int row, Row& x) { boost(row, x, j); });
            return false;
        }
        each_held([&](int row, Row& x) { reflect(row, x, j); });
        return true;
    }

    DEVICE void store() {
        float* h = args.h.get() + matrix * args.h_strides.matrix;
        auto store_row = [&](int row, Row& x) {
#pragma unroll
            for (int column = 0; column < COLUMNS; ++column) {
                const Reflector& r = shared.reflectors[column];
                h[row * args.h_strides.row + column * args.h_strides.column] =
                    row > column ? x[column] * r.inverse
                                 : scale_by(row == column ? r.beta : x[column], -shared.exponents[column]);
            }
        };
        each_held(store_row);
        each_passing([&](int row, Row& x) {
            catch_up(row, x, COLUMNS);
            store_row(row, x);
        });
        if (rank == 0 && threadIdx.x < COLUMNS) args.tau.get()[matrix * COLUMNS + lane] = shared.reflectors[lane].tau;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) qr_thin(const Arguments args) {
    Thin thin{args, *reinterpret_cast<ThinShared*>(shared_memory()), blockIdx.y};
    grid_dependency_wait();
    for (; thin.matrix < args.batch; thin.matrix += gridDim.y) {
        thin.load_and_scale();
        bool is_boosted = false;
#pragma unroll 1
        for (int j = 0; j < COLUMNS; j += !is_boosted)
            is_boosted = !thin.factor_column(j, is_boosted);
        thin.store();
    }
}
