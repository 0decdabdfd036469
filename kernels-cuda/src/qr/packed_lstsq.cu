// Solves small least-squares problems in one launch, by the steps and with the estimate of larger ones.
//
// The tall matrix, with the ridge's rows on top, is factored where it is held. Each right-hand side then passes through
// a column of its own thread's.

#include "arguments/packed_lstsq.cuh"
#include "packed_columns.cuh"

struct System : Packed {
    const Arguments& args;
    const int n = packing.held, top = args.top;
    real* const x = passing();

    DEVICE explicit System(const Arguments& args) : Packed{args.packing}, args(args) {}

    DEVICE real ridge_root() const {
        return args.has_ridges ? root(args.ridges.get()[matrix * args.ridges_stride])
                               : from_words(args.ridge_root.low, args.ridge_root.high);
    }

    DEVICE void solve() const {
#pragma unroll 1
        for (int j = n - 1; j >= 0; --j) {
            const real *r = column(j), unknown = x[j] /= r[j];
            add_multiple(x, -unknown, r, 0, j);
        }
    }

    DEVICE void solve_transposed() const {
#pragma unroll 1
        for (int j = 0; j < n; ++j)
            x[j] = (x[j] - dot(column(j), x, 0, j)) / column(j)[j];
    }

    DEVICE void apply_q(bool transposed) const {
#pragma unroll 1
        for (int step = 0; step < n; ++step)
            reflect(x, transposed ? step : n - 1 - step);
    }

    DEVICE real squares_of_column(int j) const { return dot(column(j), column(j), 0, j + 1); }

    // With D the norms of R's columns, it takes a probe through the inverse of R D^-1 and then through the matrix
    // itself.
    DEVICE bool is_ill_conditioned() const {
        real squares[4] = {};
#pragma unroll 1
        for (int j = 0; j < n; ++j)
            x[j] = probe_value(j) * root(squares_of_column(j));
        solve_transposed();
        squares[0] = dot(x, x, 0, n);
        solve();
#pragma unroll 1
        for (int j = 0; j < n; ++j) {
            const real own = squares_of_column(j), factor = probe_value(j) / root(own);
            squares[1] = fused(x[j] * own, x[j], squares[1]);
            x[j] = 0;
            add_multiple(x, factor, column(j), 0, j + 1);
        }
        squares[2] = dot(x, x, 0, n);
#pragma unroll 1
        for (int j = 0; j < n; ++j) {
            const real product = dot(column(j), x, 0, j + 1);
            squares[3] += product * product / squares_of_column(j);
        }
        const real largest = max(real(1), root(squares[3] / squares[2]));
        // Overflow and a zero on the diagonal both fail this.
        return !(root(squares[1] / squares[0]) * largest * from_words(args.rcond.low, args.rcond.high) <= 1);
    }

    // The 2-norm of some rows of x, which are left with anything.
    DEVICE real norm(int first, int end) const {
        const int exponent = unit_exponent(peak(x, first, end));
        scale(x, first, end, exponent);
        return scale_by(root(dot(x, x, first, end)), -exponent);
    }

    // Solves for the b that has been loaded, and returns its status.
    DEVICE int solve_side(i64 side, bool is_sound) const {
        const int first_b = args.is_wide ? 0 : top, end_b = args.is_wide ? n : m;
        for (int i = args.is_wide ? n : 0; i < (args.is_wide ? m : top); ++i)
            x[i] = 0;
        const u32 b_peak = peak(x, first_b, end_b);
        const int exponent = guard_exponent(b_peak);
        scale(x, first_b, end_b, exponent);
        if (args.is_wide) {
            for (int j = 0; j < n; ++j)
                scale(x, j, j + 1, column(j)[m + 1]);
            solve_transposed();
        }
        apply_q(!args.is_wide);
        if (!args.is_wide) solve();

        const bool is_solved = is_sound && is_finite(b_peak);
        bool fits = true;
        real* const to = args.x.get() + place_of(args.x_strides, matrix, 0, side);
#pragma unroll 1
        for (int i = 0; i < (args.is_wide ? m - top : n); ++i) {
            const int at = args.is_wide ? top + i : i;
            scale(x, at, at + 1, (args.is_wide ? 0 : int(column(i)[m + 1])) - exponent);
            fits &= is_finite(magnitude_bits(x[at]));
            to[i * args.x_strides.row] = is_solved ? x[at] : not_a_number();
            x[at] = 0;
        }
        // What is left of Q^T b holds the damping too. Back through Q, the two lie apart.
        if (!args.is_wide && top > 0) apply_q(false);
        const real residual = args.is_wide ? (top > 0 ? norm(0, top) * ridge_root() : 0) : norm(n, m);
        args.residuals.get()[matrix * args.sides + side] = is_solved ? scale_by(residual, -exponent) : not_a_number();
        return !is_finite(b_peak) ? NOT_FINITE : fits ? SOLVED : OVERFLOW;
    }

    // The status that comes first among the matrix's threads, where NOT_FINITE goes before all. The whole block must
    // call this.
    DEVICE int agree(int status) const {
        __syncthreads();  // the last ones have been read
        real* const statuses = column(n + min(i64(width), args.sides));
        if (live) statuses[own] = status;
        __syncthreads();
        for (int other = 0; live && other < width && status != NOT_FINITE; ++other) {
            const int found = statuses[other];
            if (found != SOLVED) status = found;
        }
        return status;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) qr_packed_lstsq(const __grid_constant__ Arguments args) {
    const System s(args);
    const int n = s.n, top = s.top;
    s.each_entry(args.tall_strides, s.m - top, n,
                 [&](int place, int i, int j, i64 at) { s.column_of(place, j)[top + i] = args.tall.get()[at]; });
    s.each_column(0, top, [&](int j) {
        for (int i = 0; i < top; ++i)
            s.column(j)[i] = i == j ? s.ridge_root() : 0;
    });
    const bool finite = s.factor(n), is_ill = s.live && s.own == 0 && s.is_ill_conditioned();
    const int of_a = s.agree(!finite ? NOT_FINITE : is_ill ? ILL_CONDITIONED : SOLVED);
    int of_sides = SOLVED;
#pragma unroll 1
    for (i64 first = 0; first < args.sides; first += s.width) {
        const int count = min(args.sides - first, i64(s.width)), first_b = args.is_wide ? 0 : top;
        const real* b = args.b.get() + first * args.b_strides.column;
        __syncthreads();  // the turn before is done
        s.each_entry(args.b_strides, args.is_wide ? n : s.m - top, count,
                     [&](int place, int i, int j, i64 at) { s.column_of(place, n + j)[first_b + i] = b[at]; });
        __syncthreads();
        const int status = s.live && s.own < count ? s.solve_side(first + s.own, of_a == SOLVED) : SOLVED;
        if (status != SOLVED && of_sides != NOT_FINITE) of_sides = status;
    }
    of_sides = s.agree(of_sides);
    if (s.live && s.own == 0) args.status.get()[s.matrix] = of_a != SOLVED ? of_a : of_sides;
}
