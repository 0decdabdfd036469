// One block gives every row the same tensor scale: a given one, or that for the largest of the peaks that they hold.

#include "arguments/tensor_scale.cuh"
#include "block_max.cuh"
#include "nvfp4.cuh"

extern "C" __global__ void __launch_bounds__(256) mxfp4_tensor_scale(const Arguments args) {
    u32* rows = args.tensor_scales.get();
    u32 own = 0;
    for (i64 row = threadIdx.x; row < args.rows && !args.given; row += blockDim.x)
        own = max(own, rows[row]);
    const float wanted = __uint_as_float(block_max(own)) / (Nvfp4::LARGEST_CODE * Nvfp4::LARGEST_SCALE);
    const u32 measured = __float_as_uint(fmaxf(wanted, Nvfp4::LEAST_TENSOR_SCALE));
    for (i64 row = threadIdx.x; row < args.rows; row += blockDim.x)
        rows[row] = args.given ? u32(args.given) : measured;
}
