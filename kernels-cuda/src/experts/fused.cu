// The grouped multiplication for groups of up to 8 rows, as in mxfp4/fused.cu: a block gathers the whole of its rows
// into shared memory, and then streams a tile of its expert's weights past them.

// The rounds of weights that a warp asks L2 for ahead.
constexpr int LEAD = 3;

extern "C" __global__ void __launch_bounds__(32 * WARPS, 3)
    experts_fused(const __grid_constant__ GroupedArguments args) {
    const Members members(args);
    // Every block must wait, or the launch after this one could overtake the one before.
    if (members.count == 0) return grid_dependency_wait();
    const MatmulArguments own = {
        {args.a.offset, args.a.base},
        members.own<uint4>(args.codes, args.codes_stride),
        members.own<u8>(args.scales, args.scales_stride),
        {},
        members.extents(args),
        0,
        LEAD,
    };
    const Epilogue epilogue{args, members.expert};
    Tile tile(own);
    if (args.bias_type != NO_TYPE)
        prefetch_l2(epilogue.bias + (members.expert * args.n + tile.weight_row(0)) * (args.bias_type == F32 ? 4 : 2));
    fill_and_multiply(tile, own, 0,
                      [&](u32 place) { return members[min(place, members.count - 1)] / u32(args.sharing); });
    finish_group(tile, members, epilogue);
}
