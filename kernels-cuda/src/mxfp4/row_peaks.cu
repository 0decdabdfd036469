// The first half of measuring a tensor scale: a block writes the largest magnitude of a row's finite spans.

#include "arguments/row_peaks.cuh"
#include "block_max.cuh"
#include "spans.cuh"

extern "C" __global__ void __launch_bounds__(256) mxfp4_row_peaks(const Arguments args) {
    const i64 row = folded_block();
    if (row >= args.rows) return;
    u32 own = 0;
    for (i64 at = threadIdx.x; at < args.k_spans; at += blockDim.x)
        own = max(own, Span::load<VALUE_TYPE>(args.values.get(), row * args.k_spans + at).largest_if_finite());
    const u32 peak = block_max(own);
    if (threadIdx.x == 0) args.peaks.get()[row] = peak;
}
