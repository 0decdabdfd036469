// Copies a matrix from one layout to another, a span to a thread, and zeroes the new padding.

#include "arguments/convert.cuh"
#include "encoding.cuh"
#include "layouts.cuh"

// The prepacked layout keeps a block's spans together. The others treat each span as they would a block.
template <typename Index>
DEVICE i64 span_index(Index index, int layout, i64 r, i64 span, i64 k_spans) {
    if (layout != PREPACKED) return index(layout, r, span, k_spans);
    const i64 k_blocks = (k_spans + BLOCK_SPANS - 1) / BLOCK_SPANS;
    return index(layout, r, span / BLOCK_SPANS, k_blocks) * BLOCK_SPANS + span % BLOCK_SPANS;
}

extern "C" __global__ void mxfp4_convert(const Arguments args) {
    using Codes = Encoding::SpanCodes;
    const i64 index = folded_block() * blockDim.x + threadIdx.x;
    const i64 r = index / args.padded_spans, span = index % args.padded_spans;
    if (args.has_tensor_scales && r < args.rows && span == 0)
        args.new_tensor_scales.get()[r] = args.tensor_scales.get()[r];
    if (r >= args.padded_rows || args.k_spans == 0) return;
    auto scale_at = [&](int layout) { return span_index(scale_index, layout, r, span, args.k_spans); };
    auto codes_at = [&](int layout) { return span_index(codes_index, layout, r, span, args.k_spans); };
    const bool real = r < args.rows && span < args.k_spans;
    args.new_scales.get()[scale_at(args.new_layout)] = real ? args.scales.get()[scale_at(args.old_layout)] : 0;
    // Only the prepacked layout pads its codes, and it pads them as it does its scales.
    if (real || args.new_layout == PREPACKED)
        reinterpret_cast<Codes*>(args.new_codes.get())[codes_at(args.new_layout)] =
            real ? reinterpret_cast<const Codes*>(args.codes.get())[codes_at(args.old_layout)] : Codes{};
}
