// Copies MXFP4 from one layout to another, a block to a thread, and zeroes the new padding.

#include "arguments/convert.cuh"
#include "layouts.cuh"

extern "C" __global__ void mxfp4_convert(const Arguments args) {
    const i64 index = folded_block() * blockDim.x + threadIdx.x;
    const i64 r = index / args.padded_blocks, g = index % args.padded_blocks;
    if (r >= args.padded_rows) return;
    const bool real = r < args.rows && g < args.k_blocks;
    args.new_scales.get()[scale_index(args.new_layout, r, g, args.k_blocks)] =
        real ? args.scales.get()[scale_index(args.old_layout, r, g, args.k_blocks)] : 0;
    // Only the prepacked layout pads its codes, and it pads them as it does its scales.
    if (real || args.new_layout == PREPACKED)
        args.new_codes.get()[codes_index(args.new_layout, r, g, args.k_blocks)] =
            real ? args.codes.get()[codes_index(args.old_layout, r, g, args.k_blocks)] : make_uint4(0, 0, 0, 0);
}
