// Factors small matrices, and forms Q where that is asked for. A may be H itself.
//
// Q grows in the place of the reflectors, from the last to the first.

#include "arguments/packed.cuh"
#include "packed_columns.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) qr_packed(const __grid_constant__ Arguments args) {
    const Packed p{args.packing};
    const int m = p.m, k = min(i64(m), args.n), q_columns = args.q_columns;
    // Each takes `count` columns from `first` on, which are at `slot` in shared memory.
    auto load = [&](i64 first, int count, int slot) {
        const real* a = args.a.get() + first * args.a_strides.column;
        p.each_entry(args.a_strides, m, count,
                     [&](int place, int i, int j, i64 at) { p.column_of(place, slot + j)[i] = a[at]; });
    };
    auto sign = [&](int place, int j) -> real {
        return args.nonnegative && j < k && top_word(p.column_of(place, j)[j]) >> 31 ? -1 : 1;
    };
    auto store = [&](i64 first, int count, int slot) {
        real* h = args.h.get() + first * args.h_strides.column;
        p.each_entry(args.h_strides, args.h_rows, count, [&](int place, int i, int j, i64 at) {
            const real x = p.column_of(place, slot + j)[i];
            h[at] = i <= first + j ? sign(place, i) * x : args.has_tau ? x : 0;
        });
    };

    load(0, k, 0);
    p.factor(k);
    p.each_column(0, k, [&](int j) {
        p.scale(p.column(j), 0, j + 1, -int(p.column(j)[m + 1]));
        if (args.has_tau) args.tau.get()[p.matrix * k + j] = p.column(j)[m];
    });
    __syncthreads();
    store(0, k, 0);
#pragma unroll 1
    for (i64 first = k; first < args.n; first += p.width) {
        const int count = min(args.n - first, i64(p.width));
        __syncthreads();  // the turn before has been stored
        load(first, count, args.packing.held);
        __syncthreads();
        if (p.live && p.own < count) {
            p.guard(p.passing());
#pragma unroll 1
            for (int j = 0; j < k; ++j)
                p.reflect(p.passing(), j);
            p.scale(p.passing(), 0, m, -int(p.passing()[m + 1]));
        }
        __syncthreads();
        store(first, count, args.packing.held);
    }
    if (!args.has_q) return;

    // A column's sign goes with it through every reflector. It waits where the exponent was.
    p.each_column(0, k, [&](int j) { set(p.column(j)[m + 1], sign(p.place, j)); });
    __syncthreads();  // R has been read
    p.each_column(0, q_columns, [&](int j) {
        for (int i = threadIdx.x % LANES; i < (j < k ? j : m); i += LANES)
            p.column(j)[i] = i == j;
        meet();
    });
#pragma unroll 1
    for (int j = k - 1; j >= 0; --j) {
        p.each_column(j + 1, q_columns, [&](int later) { p.reflect(p.column(later), j); });
        __syncthreads();  // reflector j has been read
        p.each_column(j, j + 1, [&](int) {
            real* const x = p.column(j);
            const real weight = -x[m] * x[m + 1];
            set(x[j], x[m + 1] + weight);
            p.multiply(x, weight, j + 1, m);
        });
    }
    __syncthreads();
    p.each_entry(args.q_strides, m, q_columns,
                 [&](int place, int i, int j, i64 at) { args.q.get()[at] = p.column_of(place, j)[i]; });
}
