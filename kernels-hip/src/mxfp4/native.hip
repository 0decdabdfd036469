// C = A B^T on gfx950's FP4 matrix cores.

#include "arguments/native.cuh"
#include "native_product.cuh"
#include "multiply.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) mxfp4_native(const Arguments args) { multiply(args); }
