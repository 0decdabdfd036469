// Tiny matrices in shared memory, several to a block of 128.
//
// A matrix has `width` threads, each with every width-th column, and the smallest have only one. Its `held` columns
// stay throughout. After them come `width` more, through which any further columns pass in turns. A column's m entries
// are followed by its tau and by the exponent that it was scaled by.
#pragma once

#include "../dense/real.cuh"

constexpr int THREADS = 128;

// Divides numbers below 2^13 by one up to 64, without a division.
struct Divisor {
    u32 value, multiplier;

    DEVICE explicit Divisor(u32 value) : value(value), multiplier(((1 << 19) + value - 1) / value) {}
    DEVICE u32 quotient(u32 x) const { return x * multiplier >> 19; }
};

struct Packed {
    const Packing& packing;
    const int m = packing.m, pitch = packing.pitch, width = packing.width;
    const int place = threadIdx.x / u32(width), own = threadIdx.x % u32(width);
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
        const Divisor length(by_rows ? columns : rows), lines(by_rows ? rows : columns);
#pragma unroll 4
        for (u32 index = threadIdx.x; index < matrices * rows * columns; index += THREADS) {
            const u32 all_lines = length.quotient(index), along = index - all_lines * length.value;
            const u32 place = lines.quotient(all_lines), line = all_lines - place * lines.value;
            const int i = by_rows ? line : along, j = by_rows ? along : line;
            visit(place, i, j, place_of(strides, first_matrix + place, i, j));
        }
    }

    // Calls visit(j) on this thread's columns from `first` to `end`.
    template <typename Visit>
    DEVICE void each_column(int first, int end, Visit visit) const {
#pragma unroll 1
        for (int j = own; live && j < end; j += width)
            if (j >= first) visit(j);
    }

    DEVICE real dot(const real* x, const real* y, int first, int end) const {
        real sum = 0;
#pragma unroll 2
        for (int i = first; i < end; ++i)
            sum = fused(x[i], y[i], sum);
        return sum;
    }

    DEVICE u32 peak(const real* x, int first, int end) const {
        u32 peak = 0;
#pragma unroll 2
        for (int i = first; i < end; ++i)
            peak = max(peak, magnitude_bits(x[i]));
        return peak;
    }

    DEVICE void scale(real* x, int first, int end, int exponent) const {
#pragma unroll 1
        for (int i = first; exponent != 0 && i < end; ++i)
            x[i] = scale_by(x[i], exponent);
    }

    // Scales a column if it is extreme. Returns whether it is finite.
    DEVICE bool guard(real* x) const {
        // Its squares must be in range too, as must those of what is left of it.
        constexpr int MOST_UNSCALED = 24;
        const u32 bits = peak(x, 0, m);
        const int exponent = unit_exponent(bits), by = max(exponent, -exponent) > MOST_UNSCALED ? exponent : 0;
        scale(x, 0, m, by);
        x[m + 1] = by;
        return is_finite(bits);
    }

    // Turns rows j.. of `x` into a reflector.
    DEVICE void make_reflector(real* x, int j) const {
        real squares = dot(x, x, j + 1, m);
        int exponent = 0;
        if (squares < TINY_SQUARES) {
            x[m] = 0;
            if (peak(x, j + 1, m) == 0) return;
            exponent = unit_exponent(peak(x, j, m));
            scale(x, j, m, exponent);
            squares = dot(x, x, j + 1, m);
        }
        const real top = x[j], norm = with_sign(root(fused(top, top, squares)), top), inverse = 1 / (top + norm);
#pragma unroll 2
        for (int i = j + 1; i < m; ++i)
            x[i] *= inverse;
        x[j] = -norm;
        x[m] = (norm + top) / norm;
        scale(x, j, j + 1, -exponent);
    }

    DEVICE void reflect(real* x, int j) const {
        const real *v = column(j), weight = -v[m] * (x[j] + dot(v, x, j + 1, m));
        x[j] += weight;
#pragma unroll 2
        for (int i = j + 1; i < m; ++i)
            x[i] = fused(weight, v[i], x[i]);
    }

    // Factors the first k columns, and leaves R scaled. Returns whether this thread's were finite. The whole block must
    // call this, and has passed a barrier at its end.
    DEVICE bool factor(int k) const {
        bool finite = true;
        __syncthreads();  // they are loaded
        each_column(0, k, [&](int j) { finite &= guard(column(j)); });
#pragma unroll 1
        for (int j = 0, owner = 0; j < k; ++j, owner = owner + 1 == width ? 0 : owner + 1) {
            if (live && own == owner) make_reflector(column(j), j);
            __syncthreads();
            each_column(j + 1, k, [&](int later) { reflect(column(later), j); });
        }
        return finite;
    }
};
