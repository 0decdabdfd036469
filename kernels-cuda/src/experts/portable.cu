// The grouped multiplication in plain SIMT: a block has one group of rows, and 32 rows of its expert's weights.

extern "C" __global__ void __launch_bounds__(256) experts_portable(const GroupedArguments args) {
    const i64 across = (args.n + SIDE - 1) / SIDE, first_n = folded_block() % across * SIDE;
    if (folded_block() / across >= args.group_count) return;
    const Group group = args.groups.get()[folded_block() / across];
    const i64 held = group.expert - args.first_expert;
    if (held < 0 || held >= args.experts) return;
    // Rows beyond the edges repeat the last one, and their outputs are dropped.
    const u32 place = threadIdx.x / 8, row = args.rows_of(group)[min(place, group.count - 1)];
    float totals[4] = {};
    add_products(totals, reinterpret_cast<const u16*>(args.a.get()), nullptr, row / args.sharing,
                 reinterpret_cast<const u16*>(args.codes.get() + held * args.codes_stride),
                 reinterpret_cast<const u8*>(args.scales.get() + held * args.scales_stride),
                 min(first_n + place, args.n - 1), args.blocks);
    const Epilogue epilogue{args, group.expert};
    for (int e = 0; e < 4 && place < group.count; e += 2) {
        const i64 column = first_n + threadIdx.x % 8 * 4 + e;
        const float2 bias = epilogue.bias_at(column);
        epilogue.store(column < args.n, row, column, totals[e] + bias.x, totals[e + 1] + bias.y);
    }
}
