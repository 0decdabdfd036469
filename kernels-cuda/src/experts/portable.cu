// The grouped multiplication in plain SIMT: a block has one group of rows, and 32 rows of its expert's weights.

#include "arguments/portable.cuh"

// A has been rounded beforehand.
constexpr bool QUANTIZED = false;

#include "epilogue.cuh"
#include "../mxfp4/products.cuh"

extern "C" __global__ void __launch_bounds__(256) experts_portable(const Arguments args) {
    const i64 across = (args.n + SIDE - 1) / SIDE, first_n = folded_block() % across * SIDE;
    if (folded_block() / across >= args.group_count) return;
    const Group group = args.groups.get()[folded_block() / across];
    if (group.count == 0) return;
    // Rows beyond the edges repeat the last one, and their outputs are dropped.
    const u32 place = threadIdx.x / 8;
    const u32 row = rows_of(args.groups.get(), args.group_count, group)[min(place, group.count - 1)];
    float totals[4] = {};
    add_products(totals, reinterpret_cast<const u16*>(args.a.get()), nullptr, row / args.fan_out,
                 reinterpret_cast<const u16*>(args.codes.get() + group.expert * args.codes_stride),
                 reinterpret_cast<const u8*>(args.scales.get() + group.expert * args.scales_stride),
                 min(first_n + place, args.n - 1), args.k_blocks);
    const Epilogue epilogue{args, group.expert};
    for (int e = 0; e < 4 && place < group.count; e += 2) {
        const i64 column = first_n + threadIdx.x % 8 * 4 + e;
        const Affine affine = epilogue.affine_at(column);
        epilogue.store(column < args.n, row, column, affine.first(totals[e]), affine.second(totals[e + 1]));
    }
}
