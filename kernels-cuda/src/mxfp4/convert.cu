// Copies MXFP4 from one layout to another, a block to a thread, and zeroes the new padding.

struct ConvertArguments {
    Region<const uint4> codes;
    Region<const u8> scales;
    Region<uint4> new_codes;
    Region<u8> new_scales;
    i64 rows, blocks, from, to;
    i64 padded_rows, padded_blocks;  // of the new scales
};

extern "C" __global__ void mxfp4_convert(const ConvertArguments args) {
    const i64 index = folded_block() * blockDim.x + threadIdx.x;
    const i64 r = index / args.padded_blocks, g = index % args.padded_blocks;
    if (r >= args.padded_rows) return;
    const bool real = r < args.rows && g < args.blocks;
    args.new_scales.get()[scale_index(args.to, r, g, args.blocks)] =
        real ? args.scales.get()[scale_index(args.from, r, g, args.blocks)] : 0;
    // Only the prepacked layout pads its codes, and it pads them as it does its scales.
    if (real || args.to == PREPACKED)
        args.new_codes.get()[codes_index(args.to, r, g, args.blocks)] =
            real ? args.codes.get()[codes_index(args.from, r, g, args.blocks)] : make_uint4(0, 0, 0, 0);
}
