// Applies the few short reflectors of tiny matrices one by one, with a thread for each column of C.

#include "arguments/tiny.cuh"

extern "C" __global__ void __launch_bounds__(256) qr_tiny(const Arguments args) {
    const i64 index = folded_block() * 256 + threadIdx.x, matrix = index / args.columns;
    if (matrix >= args.batch) return;
    real* c = args.c.get() + place_of(args.c_strides, matrix, 0, index % args.columns);
    for (int step = 0; step < args.reflectors; ++step) {
        const int j = args.transposed ? step : args.reflectors - 1 - step;
        const real* v = args.h.get() + place_of(args.h_strides, matrix, 0, j);
        real sum = c[j * args.c_strides.row];
        for (int i = j + 1; i < args.m; ++i)
            sum = fused(v[i * args.h_strides.row], c[i * args.c_strides.row], sum);
        const real weight = -args.tau.get()[matrix * args.tau_stride + j] * sum;
        c[j * args.c_strides.row] += weight;
        for (int i = j + 1; i < args.m; ++i)
            c[i * args.c_strides.row] = fused(weight, v[i * args.h_strides.row], c[i * args.c_strides.row]);
    }
}
