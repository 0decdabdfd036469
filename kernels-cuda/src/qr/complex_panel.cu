// Complex Householder reflectors, one at a time and with LAPACK's convention. If it FACTORS, it makes them from the
// columns of C, which have been scaled to peaks of about 1. Otherwise it applies those of H to C.
//
// A column has 2^lane_bits threads, each of which keeps to its own rows. In step s of a factorisation, the columns from
// s on take reflector s - 1, and then column s becomes reflector s. So a launch can take several steps only if each
// block has whole matrices.

#include "arguments/complex_panel.cuh"
#include "../dense/complex.cuh"
#include "../dense/lanes.cuh"

constexpr int THREADS = 256;
// A thread sums so many rows apart, so that a long sum stays accurate.
constexpr int RUN = 32;
// No entry of a column with TINY_SQUARES is larger.
constexpr real LARGEST_BOOSTED = sizeof(real) == 8 ? 0x1p-450 : 0x1p-50;

// What a column's lanes add up, which is two numbers of any meaning, and its diagonal entry.
struct Sums {
    Complex sum, diagonal;
};

struct Column {
    Complex* entries;
    i64 rows;
    Lanes lanes;

    // This thread's first row from `row` on.
    DEVICE i64 first_from(i64 row) const { return row + ((lanes.own - row) & (lanes.count - 1)); }
    DEVICE bool has(i64 row) const { return first_from(row) == row; }

    // Sums term(i) over the rows below `top`, unless it is not live. The whole block must call this.
    template <typename Term>
    DEVICE Sums total(bool is_live, i64 top, Term term) const {
        Sums own = {{}, is_live && has(top) ? entries[top] : Complex{}};
        for (i64 first = first_from(top + 1); is_live && first < rows; first += RUN * lanes.count) {
            const i64 end = min(first + RUN * lanes.count, rows);
            Complex run = {};
#pragma unroll 8
            for (i64 i = first; i < end; i += lanes.count)
                run = run + term(i);
            own.sum = own.sum + run;
        }
        return lanes.reduce(own, [](Sums a, Sums b) { return Sums{a.sum + b.sum, a.diagonal + b.diagonal}; });
    }

    // Replaces each of this thread's rows below `top` by changed(i), with a few loads in flight at a time.
    template <typename Change>
    DEVICE void change_below(i64 top, Change changed) const {
        constexpr int IN_FLIGHT = 8;
        for (i64 first = first_from(top + 1); first < rows; first += IN_FLIGHT * lanes.count) {
            Complex values[IN_FLIGHT];
#pragma unroll
            for (int at = 0; at < IN_FLIGHT; ++at)
                if (first + at * lanes.count < rows) values[at] = changed(first + at * lanes.count);
#pragma unroll
            for (int at = 0; at < IN_FLIGHT; ++at)
                if (first + at * lanes.count < rows) entries[first + at * lanes.count] = values[at];
        }
    }

    // Applies I - tau v v^H, where v has its implied 1 in row `top`.
    DEVICE void reflect(bool is_live, const Complex* v, i64 top, Complex tau) const {
        const Sums found = total(is_live, top, [&](i64 i) { return v[i].conjugate() * entries[i]; });
        if (!is_live) return;
        const Complex weight = tau * (found.diagonal + found.sum) * real(-1);
        if (has(top)) entries[top] = found.diagonal + weight;
        change_below(top, [&](i64 i) { return entries[i] + weight * v[i]; });
    }

    // Becomes the reflector that leaves only a real entry in row `top`, and writes its tau.
    DEVICE void become_reflector(bool is_live, i64 top, Complex* tau) const {
        auto boosted = [](real x) { return min(absolute(x), LARGEST_BOOSTED) * BOOST; };
        const Sums found = total(is_live, top, [&](i64 i) {
            const Complex x = entries[i];
            return Complex{x.squares(), Complex{boosted(x.re), boosted(x.im)}.squares()};
        });
        if (!is_live) return;
        const real plain_squares = found.sum.re, boosted_squares = found.sum.im;
        if (boosted_squares == 0 && found.diagonal.im == 0) {
            if (has(top)) *tau = {};
            return;
        }
        const bool is_tiny = plain_squares + found.diagonal.squares() < TINY_SQUARES;
        const real boost = is_tiny ? BOOST : 1;
        const Complex alpha = found.diagonal * boost;
        const real beta = -with_sign(root(alpha.squares() + (is_tiny ? boosted_squares : plain_squares)), alpha.re);
        const Complex gap = {alpha.re - beta, alpha.im}, inverse = gap.conjugate() * (1 / gap.squares());
        change_below(top, [&](i64 i) { return entries[i] * boost * inverse; });
        if (!has(top)) return;
        entries[top] = {beta / boost, 0};
        *tau = {-gap.re / beta, -gap.im / beta};
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) qr_complex_panel(const __grid_constant__ Arguments args) {
    const int count = 1 << args.lane_bits;
    const i64 index = (folded_block() * THREADS + threadIdx.x) / count;
    const i64 matrix = index / args.column_slots, column = index % args.column_slots;
    const bool exists = matrix < args.batch && column < args.columns;
    auto column_of = [&](real* all, const Strides& strides, i64 j) {
        return reinterpret_cast<Complex*>(all + place_of(strides, matrix, 0, j));
    };
    const Column own = {
        column_of(args.c.get(), args.c_strides, column), args.rows, {count, int(threadIdx.x % count), 1}};
    Complex* const taus = reinterpret_cast<Complex*>(args.tau.get() + matrix * args.tau_stride);

    for (i64 step = args.first_step; step < args.end_step; ++step) {
        const i64 j = FACTORS ? step - 1 : args.adjoint ? step : args.reflectors - 1 - step;
        if (j >= 0) {
            const bool is_live = exists && (!FACTORS || column > j);
            const Complex tau = is_live ? taus[j] : Complex{};
            const Complex* const v = column_of(FACTORS ? args.c.get() : args.h.get(), args.h_strides, j);
            own.reflect(is_live, v, j, args.adjoint ? tau.conjugate() : tau);
        }
        if (FACTORS && step < args.reflectors) {
            own.become_reflector(exists && column == step, step, taus + step);
            __syncthreads();  // the other columns can read it
        }
    }
}
