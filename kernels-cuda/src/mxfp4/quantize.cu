// Quantises values of type VALUE_TYPE to plain MXFP4, a block to a thread.

#include "arguments/quantize.cuh"
#include "format.cuh"

extern "C" __global__ void mxfp4_quantize(const Arguments args) {
    const i64 block = folded_block() * blockDim.x + threadIdx.x;
    if (block >= args.blocks) return;
    constexpr int VECTORS = VALUE_TYPE == F32 ? 8 : 4;
    float x[BLOCK];
#pragma unroll
    for (int i = 0; i < VECTORS; ++i) {
        const uint4 loaded = args.values.get()[block * VECTORS + i];
        const u32 words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
        for (int w = 0; w < 4; ++w) {
            if constexpr (VALUE_TYPE == F32) {
                x[4 * i + w] = __uint_as_float(words[w]);
            } else {
                x[8 * i + 2 * w] = widen_16<VALUE_TYPE>(words[w] & 0xffff);
                x[8 * i + 2 * w + 1] = widen_16<VALUE_TYPE>(words[w] >> 16);
            }
        }
    }
    u32 largest = 0, codes[4] = {};
#pragma unroll
    for (int k = 0; k < BLOCK; ++k)
        largest = max(largest, magnitude_bits(x[k]));
    const u32 scale = scale_byte(largest, args.scale_carry);
    if (scale != NAN_SCALE) {
#pragma unroll
        for (int k = 0; k < BLOCK; ++k)
            codes[k / 8] |= encode(x[k], scale) << k % 8 * 4;
    }
    args.codes.get()[block] = make_uint4(codes[0], codes[1], codes[2], codes[3]);
    args.scales.get()[block] = scale;
}
