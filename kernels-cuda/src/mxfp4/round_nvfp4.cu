// Replaces each element of A by the bf16 value of its NVFP4 code times its scale. A block of threads takes a row.
//
// A given input scale is left to the epilogue. A measured one is a power of two for each row, and so is applied here.

#include "arguments/round_nvfp4.cuh"
#include "input_scale.cuh"

extern "C" __global__ void __launch_bounds__(256) mxfp4_round_nvfp4(const Arguments args) {
    grid_dependency_wait();
    launch_dependents();
    if (folded_block() >= args.rows) return;
    const i64 spans = BLOCK_SPANS * args.k_blocks, first = folded_block() * spans;
    const float input_scale = input_scale_of(args.values.get(), first, spans, args.given);
    for (i64 at = threadIdx.x; at < spans; at += blockDim.x) {
        const Span span = Span::load<BF16>(args.values.get(), first + at);
        const u32 scale = Encoding::scale_for(span.largest(), 0, input_scale);
        auto value = [&](int k) {
            // Under the NaN scale, any code means NaN.
            const u32 code = Encoding::code_of(span.x[k], scale, input_scale);
            return narrow_16<BF16>(Encoding::value_of(code, scale, args.given ? 1 : input_scale));
        };
        auto pair = [&](int k) { return value(k) | value(k + 1) << 16; };
#pragma unroll
        for (int i = 0; i < 2; ++i)
            args.rounded.get()[2 * (first + at) + i] =
                make_uint4(pair(8 * i), pair(8 * i + 2), pair(8 * i + 4), pair(8 * i + 6));
    }
}
