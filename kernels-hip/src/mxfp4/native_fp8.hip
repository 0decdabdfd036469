// C = A B^T on gfx950's matrix cores, from A that stage_fp8.hip has quantised.

#include "arguments/native_fp8.cuh"
#include "fp8_product.cuh"
#include "multiply.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) mxfp4_native_fp8(const Arguments args) { multiply(args); }
