// Adds the partial sums of split-K in order, an output of type C_TYPE to a thread.

#include "arguments/reduce.cuh"

extern "C" __global__ void __launch_bounds__(256) mxfp4_reduce(const Arguments args) {
    const i64 output = folded_block() * blockDim.x + threadIdx.x;
    if (output >= args.outputs) return;
    float total = 0;
    for (i64 split = 0; split < args.splits; ++split)
        total += args.partial_sums.get()[split * args.outputs + output];
    args.c.get()[output] = narrow_16<C_TYPE>(total);
}
