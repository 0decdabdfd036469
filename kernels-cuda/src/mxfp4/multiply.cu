// C = A B^T in plain SIMT. C has the type of A.

#include "arguments/multiply.cuh"
#include "products.cuh"

extern "C" __global__ void __launch_bounds__(256) mxfp4_multiply(const Arguments args) {
    const i64 across = (args.n + SIDE - 1) / SIDE;
    const i64 first_m = folded_block() / across * SIDE;
    const i64 first_n = folded_block() % across * SIDE;
    if (first_m >= args.m) return;
    const int row = threadIdx.x / 8, part = threadIdx.x % 8;
    // Rows beyond the edges repeat the last one, and their outputs are dropped.
    const i64 m = min(first_m + row, args.m - 1), n = min(first_n + row, args.n - 1);
    float totals[4] = {};
    add_products(totals, args.a.get(), args.a_scales.get(), m, args.codes.get(), args.scales.get(), n, args.k_blocks);
#pragma unroll
    for (int e = 0; e < 4; ++e) {
        const i64 column = first_n + 4 * part + e;
        if (Encoding::HAS_TENSOR_SCALES)
            totals[e] *=
                sum_factor(args.tensor_scales.get()[min(column, args.n - 1)], __uint_as_float(args.input_scale));
        if (args.has_bias) totals[e] += widen_16<A_TYPE>(args.bias.get()[min(column, args.n - 1)]);
        if (first_m + row < args.m && column < args.n) args.c.get()[m * args.n + column] = narrow_16<A_TYPE>(totals[e]);
    }
}
