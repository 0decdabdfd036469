// Quantises values of type VALUE_TYPE to the plain layout, a span to a thread.

#include "arguments/quantize.cuh"
#include "spans.cuh"

extern "C" __global__ void mxfp4_quantize(const Arguments args) {
    const i64 index = folded_block() * blockDim.x + threadIdx.x;
    if (index >= args.spans) return;
    const Span span = Span::load<VALUE_TYPE>(args.values.get(), index);
    const float tensor_scale = Encoding::HAS_TENSOR_SCALES ? *args.tensor_scale.get() : 1;
    const u32 scale = Encoding::scale_for(span.largest(), args.scale_carry, tensor_scale);
    u32 codes[4] = {};
    if (scale != Encoding::NOT_A_NUMBER) {
#pragma unroll
        for (int k = 0; k < SPAN_ELEMENTS; ++k)
            codes[k / 8] |= Encoding::code_of(span.x[k], scale, tensor_scale) << k % 8 * 4;
    }
    if constexpr (BLOCK_SPANS == 1)
        args.codes.get()[index] = make_uint4(codes[0], codes[1], codes[2], codes[3]);
    else
        reinterpret_cast<uint2*>(args.codes.get())[index] = {codes[0], codes[1]};
    args.scales.get()[index] = scale;
}
