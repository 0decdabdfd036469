// Decodes the plain layout to values of type VALUE_TYPE. A thread takes four words of codes, a block of threads apart.

#include "arguments/dequantize.cuh"
#include "encoding.cuh"

constexpr int SPAN_WORDS = SPAN_ELEMENTS / 8;

DEVICE void decode_word(uint4* to, u32 codes, u32 scale, float tensor_scale) {
    u32 out[8] = {};
#pragma unroll
    for (int k = 0; k < 8; ++k) {
        const float x = Encoding::value_of(codes >> 4 * k, scale, tensor_scale);
        // With no tensor scale, every value is a bf16 already.
        constexpr bool IS_EXACT = VALUE_TYPE == BF16 && !Encoding::HAS_TENSOR_SCALES;
        if constexpr (VALUE_TYPE == F32)
            out[k] = __float_as_uint(x);
        else
            out[k / 2] |= (IS_EXACT ? __float_as_uint(x) >> 16 : narrow_16<VALUE_TYPE>(x)) << k % 2 * 16;
    }
    to[0] = make_uint4(out[0], out[1], out[2], out[3]);
    if (VALUE_TYPE == F32) to[1] = make_uint4(out[4], out[5], out[6], out[7]);
}

extern "C" __global__ void mxfp4_dequantize(const Arguments args) {
    const i64 first = 4 * folded_block() * blockDim.x + threadIdx.x, words = SPAN_WORDS * args.spans;
    u32 codes[4], scales[4];
    float tensor_scales[4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const i64 word = min(first + i * blockDim.x, words - 1);
        codes[i] = args.codes.get()[word];
        scales[i] = args.scales.get()[u64(word) / SPAN_WORDS];
        if (Encoding::HAS_TENSOR_SCALES)
            tensor_scales[i] = args.tensor_scales.get()[(args.earlier_spans + word / SPAN_WORDS) / args.k_spans];
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const i64 word = first + i * blockDim.x;
        if (word < words)
            decode_word(args.values.get() + word * (VALUE_TYPE == F32 ? 2 : 1), codes[i], scales[i], tensor_scales[i]);
    }
}
