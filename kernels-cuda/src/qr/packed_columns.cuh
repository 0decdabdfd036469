// Small matrices in shared memory, several to a block of 128.
//
// A matrix has `width` threads, each with every width-th column, and the smallest have only one. Its `held` columns
// stay throughout. After them come up to `width` more, through which any further columns pass in turns. A column's m
// entries are followed by its tau and by the exponent that it was scaled by.
//
// If BY_WARPS, a whole warp stands in for each of those threads, and its lanes share the rows.
#pragma once

#include "../dense/real.cuh"

constexpr int THREADS = 128;

#ifndef BY_WARPS
#define BY_WARPS 0
#endif
constexpr int LANES = BY_WARPS ? 32 : 1;

// Calls visit(i) on this lane's rows from `first` to `end`, if BY_WARPS.
template <typename Visit>
DEVICE void each_own_row(int first, int end, Visit visit) {
    constexpr int MOST_ROWS = 256;
    first += threadIdx.x % LANES;
#pragma unroll
    for (int turn = 0; turn < MOST_ROWS; turn += 32)
        if (first + turn < end) visit(first + turn);
}

// Orders the accesses of the lanes that share a column.
DEVICE void meet() {
#if BY_WARPS
    __syncwarp();
#endif
}

// Combines a `value` of each of those lanes.
template <typename T, typename Combine>
DEVICE T over_lanes(T value, Combine combine) {
#if BY_WARPS
#pragma unroll
    for (int gap = 1; gap < LANES; gap *= 2)
        value = combine(value, __shfl_xor_sync(~0u, value, gap));
#endif
    return value;
}

// Writes one entry, which each of them may have read and may read next.
DEVICE void set(real& entry, real value) {
    meet();
    if (threadIdx.x % LANES == 0) entry = value;
    meet();
}

// The rows that a thread has in flight. Few TALL columns fit a multiprocessor, so its other threads hide little of a
// wait.
constexpr int RUN = TALL ? 8 : 1;

// Divides numbers below 2^23 by one up to 256, without a division.
struct Divisor {
    u32 value, multiplier;

    DEVICE explicit Divisor(u32 value) : value(value), multiplier(((1u << 31) + value - 1) / value) {}
    DEVICE u32 quotient(u32 x) const { return u64(x) * multiplier >> 31; }
};

struct Packed {
    const Packing& packing;
    const int m = packing.m, pitch = packing.pitch, width = packing.width;
    // Few TALL matrices may keep only one warp busy. It is not the same in every block, or one scheduler would have
    // them all.
    const u32 thread = (threadIdx.x + (TALL ? blockIdx.x * 0x9e3779b1u >> 30 : 0) * 32) % THREADS / LANES;
    const int place = thread / u32(width), own = thread % u32(width);
    const i64 first_matrix = folded_block() * packing.together, matrix = first_matrix + place;
    const int matrices = max(min(packing.batch - first_matrix, packing.together), i64(0));
    const bool live = place < matrices;

    DEVICE real* column_of(int place, int j) const {
        return reinterpret_cast<real*>(shared_memory()) + place * int(packing.matrix_pitch) + j * pitch;
    }

    DEVICE real* column(int j) const { return column_of(place, j); }
    DEVICE real* passing() const { return column(packing.held + own); }

    // Calls visit(place, i, j, offset) on this thread's share of the block's matrices in memory, in which neighbours
    // take neighbouring entries.
    template <typename Visit>
    DEVICE void each_entry(const Strides& strides, int rows, int columns, Visit visit) const {
        const bool by_rows = strides.column < strides.row;
        const i64 first = first_matrix * strides.matrix, along_stride = by_rows ? strides.column : strides.row,
                  line_stride = by_rows ? strides.row : strides.column;
        // Going down the columns takes no division, and L1 makes up for a few of them side by side.
        constexpr int FEW_COLUMNS = 8;
        if (BY_WARPS && (!by_rows || columns <= FEW_COLUMNS)) {
#pragma unroll 2
            for (int j = 0; live && j < columns; ++j) {
                const i64 top = matrix * strides.matrix + j * strides.column;
                each_own_row(0, rows, [&](int i) { visit(place, i, j, top + i * strides.row); });
            }
            return;
        }
        const Divisor length(by_rows ? columns : rows), lines(by_rows ? rows : columns);
#pragma unroll(TALL ? 8 : 4)
        for (u32 index = threadIdx.x; index < matrices * rows * columns; index += THREADS) {
            const u32 all_lines = length.quotient(index), along = index - all_lines * length.value;
            const u32 place = lines.quotient(all_lines), line = all_lines - place * lines.value;
            const int i = by_rows ? line : along, j = by_rows ? along : line;
            visit(place, i, j, first + place * strides.matrix + line * line_stride + along * along_stride);
        }
    }

    // Calls visit(j) on this thread's columns from `first` to `end`.
    template <typename Visit>
    DEVICE void each_column(int first, int end, Visit visit) const {
#pragma unroll 1
        for (int j = own; live && j < end; j += width)
            if (j >= first) visit(j);
    }

    // Calls use(i, x[i], y[i]) on some rows. It may write them.
    template <typename Use>
    DEVICE static void each_row(const real* x, const real* y, int first, int end, Use use) {
        if (BY_WARPS) {
            meet();
            each_own_row(first, end, [&](int i) { use(i, x[i], y[i]); });
            return meet();
        }
#pragma unroll 1
        for (; TALL && first + RUN <= end; first += RUN) {
            real of_x[RUN], of_y[RUN];
#pragma unroll
            for (int i = 0; i < RUN; ++i) {
                of_x[i] = x[first + i];
                of_y[i] = y[first + i];
            }
#pragma unroll
            for (int i = 0; i < RUN; ++i)
                use(first + i, of_x[i], of_y[i]);
        }
#pragma unroll 2
        for (int i = first; i < end; ++i)
            use(i, x[i], y[i]);
    }

    DEVICE real dot(const real* x, const real* y, int first, int end) const {
        real sum = 0;
        each_row(x, y, first, end, [&](int, real of_x, real of_y) { sum = fused(of_x, of_y, sum); });
        return over_lanes(sum, [](real a, real b) { return a + b; });
    }

    DEVICE void add_multiple(real* x, real factor, const real* y, int first, int end) const {
        each_row(x, y, first, end, [&](int i, real of_x, real of_y) { x[i] = fused(factor, of_y, of_x); });
    }

    DEVICE void multiply(real* x, real factor, int first, int end) const {
        each_row(x, x, first, end, [&](int i, real own, real) { x[i] = own * factor; });
    }

    DEVICE u32 peak(const real* x, int first, int end) const {
        u32 peak = 0;
        each_row(x, x, first, end, [&](int, real own, real) { peak = max(peak, magnitude_bits(own)); });
        return over_lanes(peak, [](u32 a, u32 b) { return max(a, b); });
    }

    DEVICE void scale(real* x, int first, int end, int exponent) const {
        if (exponent == 0) return;
        meet();
#pragma unroll 1
        for (int i = first + threadIdx.x % LANES; i < end; i += LANES)
            x[i] = scale_by(x[i], exponent);
        meet();
    }

    // Scales a column if it is extreme. Returns whether it is finite.
    DEVICE bool guard(real* x) const {
        // Its squares must be in range too, as must those of what is left of it.
        constexpr int MOST_UNSCALED = 24;
        const u32 bits = peak(x, 0, m);
        const int exponent = unit_exponent(bits), by = max(exponent, -exponent) > MOST_UNSCALED ? exponent : 0;
        scale(x, 0, m, by);
        set(x[m + 1], by);
        return is_finite(bits);
    }

    // Turns rows j.. of `x` into a reflector.
    DEVICE void make_reflector(real* x, int j) const {
        real squares = dot(x, x, j + 1, m);
        int exponent = 0;
        if (squares < TINY_SQUARES) {
            set(x[m], 0);
            if (peak(x, j + 1, m) == 0) return;
            exponent = unit_exponent(peak(x, j, m));
            scale(x, j, m, exponent);
            squares = dot(x, x, j + 1, m);
        }
        const real top = x[j], norm = with_sign(root(fused(top, top, squares)), top), inverse = 1 / (top + norm);
        multiply(x, inverse, j + 1, m);
        set(x[j], -norm);
        set(x[m], (norm + top) / norm);
        scale(x, j, j + 1, -exponent);
    }

    DEVICE void reflect(real* x, int j) const {
        const real *v = column(j), weight = -v[m] * (x[j] + dot(v, x, j + 1, m));
        set(x[j], x[j] + weight);
        add_multiple(x, weight, v, j + 1, m);
    }

    // As `reflect`, by the reflector that column j is yet to become. `lift` brings its entries to a size whose squares
    // count. Returns false, having done nothing, if they are still too small for that.
    template <typename Lift>
    DEVICE bool reflect_ahead(real* x, int j, real least_squares, Lift lift) const {
        const real *v = column(j), top = lift(v[j]);
        real squares = 0, product = 0;
        each_row(v, x, j + 1, m, [&](int, real of_v, real of_x) {
            squares = fused(lift(of_v), lift(of_v), squares);
            product = fused(lift(of_v), of_x, product);
        });
        if (squares < least_squares) return false;
        const real norm = with_sign(root(fused(top, top, squares)), top), inverse = 1 / (top + norm);
        const real weight = -(norm + top) / norm * fused(product, inverse, x[j]), factor = weight * inverse;
        x[j] += weight;
        each_row(v, x, j + 1, m, [&](int i, real of_v, real of_x) { x[i] = fused(factor, lift(of_v), of_x); });
        return true;
    }

    // Each thread works a reflector out for itself, so none waits while another makes it. All are made at the end.
    DEVICE void factor_tall(int k) const {
#pragma unroll 1
        for (int j = 0; j + 1 < k; ++j) {
            __syncthreads();  // column j has met the reflectors before it
            each_column(j + 1, k, [&](int later) {
                if (reflect_ahead(column(later), j, TINY_SQUARES, [](real x) { return x; })) return;
                if (peak(column(j), j + 1, m) == 0) return;
                const int exponent = unit_exponent(peak(column(j), j, m));
                reflect_ahead(column(later), j, 0, [&](real x) { return scale_by(x, exponent); });
            });
        }
        __syncthreads();  // the columns have been read
        each_column(0, k, [&](int j) { make_reflector(column(j), j); });
        __syncthreads();
    }

    // Factors the first k columns, and leaves R scaled. Returns whether this thread's were finite. The whole block must
    // call this, and has passed a barrier at its end.
    DEVICE bool factor(int k) const {
        bool finite = true;
        __syncthreads();  // they are loaded
        each_column(0, k, [&](int j) { finite &= guard(column(j)); });
        if (TALL) factor_tall(k);
#pragma unroll 1
        for (int j = 0, owner = 0; !TALL && j < k; ++j, owner = owner + 1 == width ? 0 : owner + 1) {
            if (live && own == owner) make_reflector(column(j), j);
            __syncthreads();
            each_column(j + 1, k, [&](int later) { reflect(column(later), j); });
        }
        return finite;
    }
};
