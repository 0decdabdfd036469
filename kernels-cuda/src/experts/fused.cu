// The grouped multiplication for groups of up to 8 rows, as in mxfp4/fused.cu: a block gathers the whole of its rows
// into shared memory, and then streams a tile of its expert's weights past them.

extern "C" __global__ void __launch_bounds__(32 * WARPS, RESIDENT_BLOCKS) experts_fused(const __grid_constant__ GroupedArguments args) {
    const Members members(args);
    // Every block must wait, or the launch after this one could overtake the one before.
    if (members.count == 0) return await_earlier_launches();
    const MatmulArguments own = {
        {args.a.offset, args.a.base}, members.own<uint4>(args.codes, args.codes_stride), members.own<u8>(args.scales, args.scales_stride),
        {}, members.extents(args), 0, args.lead,
    };
    const Epilogue epilogue{args, members.expert};
    Tile tile(own);
    if (args.bias_type != NO_TYPE) prefetch_l2(epilogue.bias + (members.expert * args.n + tile.weight_row(0)) * (args.bias_type == F32 ? 4 : 2));
    auto source = [&](u32 place) { return members[min(place, members.count - 1)] / u32(args.sharing); };
    // Memory would stand idle from this launch's last loads to the next one's first.
    fill_and_multiply(tile, own, 0, source, [&](int round) {
        if (round != max(tile.rounds - int(args.coming_at), 0)) return;
        const char* coming = args.coming.get() + members.expert * args.coming_stride;
#pragma unroll 1
        for (u32 at = 128 * (blockIdx.x * blockDim.x + threadIdx.x); at < u32(args.coming_stride); at += 128 * gridDim.x * blockDim.x) prefetch_l2(coming + at);
    });
    finish_group(tile, members, epilogue);
}
