// What least squares does with R. A block of GROUP threads has one vector of n entries, which stays in global memory.
//
// ESTIMATE scales each column of R by a power of two, in place, and gives the matrix its status. It estimates the
// extreme singular values of R with unit columns: the largest by a step of the power method, and the least by two of
// inverse iteration. A diagonal entry that could not be divided by becomes 1, so that nothing later meets Inf.

#include "arguments/triangle.cuh"

enum Status { SOLVED, ILL_CONDITIONED, NOT_FINITE };

struct Triangle {
    const Arguments& args;
    const i64 n = args.n, matrix = folded_block() / args.sides;
    real* const first = args.r.get() + matrix * args.r_matrix_stride;
    real* const x = args.x.get() + folded_block() * args.x_stride;
    real* const norms = args.notes.get() + 2 * matrix * n;
    real* const exponents = norms + n;

    DEVICE real& r(i64 i, i64 j) const { return first[i + j * args.r_column_stride]; }

    // Calls visit(i) on this thread's entries.
    template <typename Visit>
    DEVICE void each(Visit visit) const {
        for (i64 i = threadIdx.x; i < n; i += GROUP)
            visit(i);
    }

    // The sum, or the `largest`, of every thread's `part`. It is a barrier too.
    template <typename T>
    DEVICE static T combine(T part, bool largest) {
        T* parts = reinterpret_cast<T*>(shared_memory());
        parts[threadIdx.x] = part;
        for (int gap = GROUP / 2; gap > 0; gap /= 2) {
            __syncthreads();
            if (threadIdx.x < gap)
                parts[threadIdx.x] = part =
                    largest ? max(part, parts[threadIdx.x + gap]) : part + parts[threadIdx.x + gap];
        }
        __syncthreads();
        part = parts[0];
        __syncthreads();  // it has been read
        return part;
    }

    DEVICE int exponent_of_x() const {
        u32 peak = 0;
        each([&](i64 i) { peak = max(peak, magnitude_bits(x[i])); });
        return unit_exponent(combine(peak, true));
    }

    DEVICE real length(int exponent) const {
        real squares = 0;
        each([&](i64 i) { squares = fused(scale_by(x[i], exponent), scale_by(x[i], exponent), squares); });
        return root(combine(squares, false));
    }

    // Solves in place. An entry keeps its right-hand side until the end, so one barrier serves each step.
    DEVICE void substitute(bool transposed) const {
        auto unknown = [&](i64 j) {
            return args.stage == ESTIMATE ? max(min(x[j] / r(j, j), VAST), -VAST) : x[j] / r(j, j);
        };
        for (i64 step = 0; step < n; ++step) {
            const i64 j = transposed ? step : n - 1 - step;
            __syncthreads();
            const real z = unknown(j);
            for (i64 i = threadIdx.x + (transposed ? j + 1 : 0); i < (transposed ? n : j); i += GROUP)
                x[i] = fused(-z, transposed ? r(j, i) : r(i, j), x[i]);
        }
        __syncthreads();
        each([&](i64 j) { x[j] = unknown(j); });
    }

    // Fixed values in no pattern that data is likely to have, with magnitudes from 1 to 2.
    DEVICE static real start(i64 j) {
        const u32 bits = (u32(j + 1) * 0x9e3779b1u >> 7) * 0x85ebca6bu;
        return (bits >> 31 ? -1 : 1) * (1 + real(bits >> 15 & 0xffff) / 0x10000);
    }

    DEVICE void estimate_condition() const {
        int status = SOLVED;
        each([&](i64 j) {
            u32 peak = 0;
            real squares = 0;
            for (i64 i = 0; i <= j; ++i)
                peak = max(peak, magnitude_bits(r(i, j)));
            for (i64 i = 0; i <= j; ++i) {
                r(i, j) = is_finite(peak) ? scale_by(r(i, j), unit_exponent(peak)) : 0;
                squares = fused(r(i, j), r(i, j), squares);
            }
            if (absolute(r(j, j)) * VAST <= root(squares)) {
                status = max(status, int(is_finite(peak) ? ILL_CONDITIONED : NOT_FINITE));
                r(j, j) = 1;
                squares += 1;
            }
            norms[j] = root(squares);
            exponents[j] = unit_exponent(peak);
        });
        status = combine(status, true);

        each([&](i64 i) {
            real sum = 0;
            for (i64 j = i; j < n; ++j)
                sum = fused(r(i, j), start(j) / norms[j], sum);
            x[i] = sum;
        });
        const real before = length(0);
        real squares = 0;
        each([&](i64 j) {
            real sum = 0;
            for (i64 i = 0; i <= j; ++i)
                sum = fused(r(i, j), x[i] / norms[j], sum);
            squares = fused(sum, sum, squares);
        });
        const real largest = max(root(combine(squares, false)) / max(before, 1 / VAST), real(1));

        each([&](i64 j) { x[j] = start(j); });
        real growth = length(0);
        for (int round = 0; round < 4; ++round) {
            each([&](i64 j) { x[j] *= (round % 2 ? 1 : norms[j]) / growth; });
            substitute(round % 2 == 0);
            each([&](i64 j) { x[j] *= round % 2 ? norms[j] : 1; });
            growth = length(0);
        }
        const bool is_ill = largest * growth * from_words(args.value.low, args.value.high) > 1;
        if (threadIdx.x == 0) args.status.get()[matrix] = max(status, int(is_ill));
    }
};

extern "C" __global__ void __launch_bounds__(GROUP) dense_triangle(const Arguments args) {
    if (folded_block() >= args.blocks) return;
    const Triangle t{args};
    if (args.stage == ESTIMATE) return t.estimate_condition();
    if (args.stage == SOLVE_TRANSPOSED) {
        t.each([&](i64 j) { t.x[j] = scale_by(t.x[j], int(t.exponents[j])); });
        return t.substitute(true);
    }
    const int exponent = t.exponent_of_x();
    if (args.stage == NORM) {
        const real norm = scale_by(t.length(exponent), -exponent) * from_words(args.value.low, args.value.high);
        if (threadIdx.x == 0) args.notes.get()[folded_block()] = args.status.get()[t.matrix] ? not_a_number() : norm;
        return;
    }
    t.each([&](i64 j) { t.x[j] = scale_by(t.x[j], exponent); });
    t.substitute(false);
    // In two halves, since the whole may be beyond `scale_by`.
    t.each([&](i64 j) {
        const int by = int(t.exponents[j]) - exponent;
        t.x[j] = scale_by(scale_by(t.x[j], by / 2), by - by / 2);
    });
}
