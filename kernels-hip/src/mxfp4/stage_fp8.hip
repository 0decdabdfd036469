// Quantises A to E4M3 for the scaled MFMA. A block of threads takes a row.

#include "arguments/stage_fp8.cuh"
#include "fp8_rows.cuh"
#include "../../../kernels-cuda/src/mxfp4/e4m3.cuh"
#include "../../../kernels-cuda/src/mxfp4/fp8_rule.cuh"
#include "../../../kernels-cuda/src/mxfp4/mxfp4.cuh"

extern "C" __global__ void __launch_bounds__(256) mxfp4_stage_fp8_rows(const Arguments args) {
    const i64 row = folded_block(), eights = 4 * args.k_blocks;
    if (row >= args.rows) return;
    const uint4* from = args.a.get() + row * eights;
    u32 own = 0;
    for (i64 at = threadIdx.x; at < eights; at += blockDim.x)
        own = max(own, top_of(from[at]));
    const u32 top = top_of_row(own), scale = top == NOT_FINITE ? NAN_SCALE : top - LARGEST_LANDS_AT;
    if (threadIdx.x == 0) args.staged.get()[fp8_scale_index(row, args.k_blocks)].x = scale;
    // Under the NaN scale any codes serve.
    auto code = [&](u32 bits) {
        const float y =
            __uint_as_float((bits & 0x7fff) << 16) * power_of_two(int(UNIT_SCALE) - int(min(scale, LARGEST_SCALE)));
        return scale == NAN_SCALE ? 0 : nearest_e4m3(y) | (bits >> 8 & 0x80);
    };
    auto four = [&](u32 first, u32 second) {
        return code(first) | code(first >> 16) << 8 | code(second) << 16 | code(second >> 16) << 24;
    };
    uint2* to = reinterpret_cast<uint2*>(args.staged.get() + fp8_index(row, 0, args.k_blocks));
    for (i64 at = threadIdx.x; at < 2 * STEP_VECTORS * steps_of(args.k_blocks); at += blockDim.x) {
        const uint4 x = at < eights ? from[at] : uint4{};
        to[at] = {four(x.x, x.y), four(x.z, x.w)};
    }
}
