// Factors tiny matrices, several to a block, and forms Q where that is asked for. A may be H itself.
//
// A thread has one column in shared memory, with its tau after it. Q later grows in the same place, from the
// last reflector to the first.

#include "arguments/packed.cuh"

DEVICE real dot_below(const real* x, const real* y, int j, int m) {
    real sum = 0;
#pragma unroll 2
    for (int i = j + 1; i < m; ++i)
        sum = fused(x[i], y[i], sum);
    return sum;
}

// Turns rows j.. of `own` into a reflector.
DEVICE void make_reflector(real* own, int j, int m) {
    real squares = dot_below(own, own, j, m);
    int exponent = 0;
    if (squares < TINY_SQUARES) {
        u32 peak = 0;
        for (int i = j + 1; i < m; ++i)
            peak = max(peak, magnitude_bits(own[i]));
        own[m] = 0;
        if (peak == 0) return;
        exponent = unit_exponent(max(peak, magnitude_bits(own[j])));
        for (int i = j; i < m; ++i)
            own[i] = scale_by(own[i], exponent);
        squares = dot_below(own, own, j, m);
    }
    const real top = own[j], norm = with_sign(root(fused(top, top, squares)), top), inverse = 1 / (top + norm);
#pragma unroll 2
    for (int i = j + 1; i < m; ++i)
        own[i] *= inverse;
    own[j] = exponent ? scale_by(-norm, -exponent) : -norm;
    own[m] = (norm + top) / norm;
}

DEVICE void reflect(real* own, const real* v, int j, int m) {
    const real weight = -v[m] * (own[j] + dot_below(v, own, j, m));
    own[j] += weight;
#pragma unroll 2
    for (int i = j + 1; i < m; ++i)
        own[i] = fused(weight, v[i], own[i]);
}

// Calls visit(i, j, offset) on this thread's share of a matrix in memory, in which neighbours take neighbouring
// entries.
template <typename Visit>
DEVICE void each_entry(const Strides& strides, int rows, int columns, int own, int width, Visit visit) {
    const bool by_columns = strides.row < strides.column;
    const i64 near = by_columns ? strides.row : strides.column, far = by_columns ? strides.column : strides.row;
    for (int along = own; along < (by_columns ? rows : columns); along += width) {
#pragma unroll 8
        for (int line = 0; line < (by_columns ? columns : rows); ++line)
            visit(by_columns ? along : line, by_columns ? line : along, along * near + line * far);
    }
}

extern "C" __global__ void __launch_bounds__(128) qr_packed(const Arguments args) {
    const int m = args.m, n = args.n, k = min(m, n), pitch = (m + 1) | 1, q_columns = args.q_columns,
              width = args.width;
    const int place = threadIdx.x / u32(width), column = threadIdx.x % u32(width);
    const i64 matrix = folded_block() * args.together + place;
    const bool live = place < args.together && matrix < args.batch, in_a = live && column < n,
               in_q = live && column < q_columns;
    real* const columns = reinterpret_cast<real*>(shared_memory()) + (threadIdx.x - column) * pitch;
    real* const own = columns + column * pitch;

    const real* a = args.a.get() + matrix * args.a_strides.matrix;
    if (live)
        each_entry(args.a_strides, m, n, column, width, [&](int i, int j, i64 at) { columns[j * pitch + i] = a[at]; });
    __syncthreads();
    int exponent = 0;
    if (in_a) {
        u32 peak = 0;
        for (int i = 0; i < m; ++i)
            peak = max(peak, magnitude_bits(own[i]));
        exponent = unit_exponent(peak);
        for (int i = 0; i < m; ++i)
            own[i] = scale_by(own[i], exponent);
    }
    for (int j = 0; j < k; ++j) {
        if (in_a && column == j) make_reflector(own, j, m);
        __syncthreads();
        if (in_a && column > j) reflect(own, columns + j * pitch, j, m);
    }

    for (int i = 0; in_a && i < min(column + 1, m); ++i)
        own[i] = scale_by(own[i], -exponent);
    __syncthreads();
    auto sign = [&](int j) -> real {
        return args.nonnegative && j < k && top_word(columns[j * pitch + j]) >> 31 ? -1 : 1;
    };
    real* const h = args.h.get() + matrix * args.h_strides.matrix;
    auto store_h = [&](int i, int j, i64 at) {
        h[at] = i <= j ? sign(i) * columns[j * pitch + i] : args.has_tau ? columns[j * pitch + i] : 0;
    };
    if (live) each_entry(args.h_strides, args.h_rows, n, column, width, store_h);
    if (args.has_tau && live && column < k) args.tau.get()[matrix * k + column] = own[m];
    if (q_columns == 0) return;

    const real own_sign = live ? sign(column) : 1;
    __syncthreads();  // R has been read
    // A column's sign goes with it through every reflector.
    for (int i = 0; in_q && i < (column < k ? column : m); ++i)
        own[i] = i == column;
    for (int j = k - 1; j >= 0; --j) {
        if (in_q && column > j) reflect(own, columns + j * pitch, j, m);
        __syncthreads();  // reflector j has been read
        if (in_q && column == j) {
            const real weight = -own[m] * own_sign;
            own[j] = own_sign + weight;
#pragma unroll 2
            for (int i = j + 1; i < m; ++i)
                own[i] *= weight;
        }
    }
    __syncthreads();
    real* const q = args.q.get() + matrix * args.q_strides.matrix;
    if (live)
        each_entry(args.q_strides, m, q_columns, column, width,
                   [&](int i, int j, i64 at) { q[at] = columns[j * pitch + i]; });
}
