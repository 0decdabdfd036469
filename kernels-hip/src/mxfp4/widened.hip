// C = A B^T on the bf16 matrix cores.

#include "arguments/widened.cuh"
#include "widened_product.cuh"
#include "multiply.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) mxfp4_widened(const Arguments args) { multiply(args); }
