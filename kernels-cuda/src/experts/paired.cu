// The grouped multiplication on the B200's FP4 tensor cores, from staged A in MXFP4. A tile is one group by some rows
// of its expert's weights.

#include "arguments/paired.cuh"
#include "../mxfp4/paired_pipeline.cuh"
#include "fp4_groups.cuh"
#include "group_outputs.cuh"

struct GroupTile {
    using Outputs = GroupOutputs;

    const Arguments& args;
    const u32 index, tiles_across = (args.n + TILE_COLUMNS - 1) / TILE_COLUMNS;
    // The empty groups are the last.
    const Group group = index / tiles_across < args.group_count ? args.groups.get()[index / tiles_across] : Group{};
    const u32 rows = group.count, first_run = group.expert * u32((args.n + RUN_ROWS - 1) / RUN_ROWS);
    const i64 first_column = i64(index % tiles_across) * TILE_COLUMNS;
    const StagedGroup staged{group, index / tiles_across, u32(steps_of(args.k_blocks))};

    DEVICE GroupTile(const Arguments& args, u32 index) : args(args), index(index) {}

    DEVICE const Fp4Line* a_codes(u32 step) const {
        return reinterpret_cast<const Fp4Line*>(args.a.get()) + staged.line(step);
    }

    DEVICE const ActivationScales* a_scales(u32 step) const {
        return reinterpret_cast<const ActivationScales*>(args.a_scales.get()) + staged.scales(step);
    }
};

extern "C" __global__ void __launch_bounds__(PIPELINE_THREADS)
    experts_paired_tcgen05(const __grid_constant__ Arguments args) {
    PairedPipeline<GroupTile>(args).run();
}
