// Decodes plain MXFP4 to values of type TYPE, eight to a thread.

struct DequantizeArguments {
    Region<uint4> values;
    Region<const u32> codes;
    Region<const u8> scales;
    i64 blocks;
};

extern "C" __global__ void mxfp4_dequantize(const DequantizeArguments args) {
    const i64 word = folded_block() * blockDim.x + threadIdx.x;
    if (word >= 4 * args.blocks) return;
    const u32 codes = args.codes.get()[word], scale = args.scales.get()[word / 4];
    u32 out[8] = {};
#pragma unroll
    for (int k = 0; k < 8; ++k) {
        const float x = decode(codes >> 4 * k, scale);
        if constexpr (TYPE == F32) out[k] = __float_as_uint(x);
        else out[k / 2] |= narrow_16<TYPE>(x) << k % 2 * 16;
    }
    constexpr int VECTORS = TYPE == F32 ? 2 : 1;
#pragma unroll
    for (int i = 0; i < VECTORS; ++i)
        args.values.get()[word * VECTORS + i] = make_uint4(out[4 * i], out[4 * i + 1], out[4 * i + 2], out[4 * i + 3]);
}
