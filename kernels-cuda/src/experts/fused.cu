// The grouped multiplication for groups of up to 8 rows, as in mxfp4/fused.cu: a block gathers the whole of its rows
// into shared memory, and then streams a tile of its expert's weights past them.

#include "arguments/fused.cuh"

// The loads of A that a thread has in flight.
constexpr int LOADS = 2;

#include "members.cuh"
#include "../mxfp4/resident_a.cuh"

// The rounds of weights that a warp asks L2 for ahead.
constexpr int PREFETCH_ROUNDS = 3;

// In f16, in FP4 or with two scales to a block of K, three blocks to a multiprocessor would leave too few registers.
extern "C" __global__ void __launch_bounds__(32 * WARPS, IS_F16 || FP4 || BLOCK_SPANS > 1 ? 2 : 3)
    experts_fused(const __grid_constant__ Arguments args) {
    const Members members(args);
    // Every block must wait, or the launch after this one could overtake the one before.
    if (members.count == 0) return grid_dependency_wait();

    Tile tile = members.tile(args);
    if (args.has_bias)
        prefetch_l2(args.bias.get() +
                    (members.expert * args.n + tile.weight_row(0)) * (args.epilogue.bias_type == F32 ? 4 : 2));
    auto source = [&](u32 place) { return members[min(place, members.count - 1)] / u32(args.fan_out); };
    load_a_and_multiply(tile, reinterpret_cast<const uint4*>(args.a.get()), {}, 0, source, args.scale_carry,
                        PREFETCH_ROUNDS);
    finish_group(tile, members, {args, members.expert});
}
