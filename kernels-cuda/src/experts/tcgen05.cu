// The grouped multiplication on the B200's bf16 tensor cores, from staged A. A tile is one group by some rows of its
// expert's weights.

#include "arguments/tcgen05.cuh"
#include "../mxfp4/widening_pipeline.cuh"
#include "group_outputs.cuh"
#include "slices.cuh"

struct GroupTile {
    const Arguments& args;
    Group group = {};
    u32 rows;
    i64 first_column;
    const char *codes, *scales;

    // The empty groups are the last.
    DEVICE GroupTile(const Arguments& args, u32 index) : args(args) {
        const u32 tiles_across = (args.n + WORKERS - 1) / WORKERS;
        if (index / tiles_across < args.group_count) group = args.groups.get()[index / tiles_across];
        rows = group.count;
        first_column = i64(index % tiles_across) * WORKERS;
        codes = args.codes.get() + group.expert * args.codes_stride;
        scales = args.scales.get() + group.expert * args.scales_stride;
    }

    DEVICE u32 slice_bytes() const { return 128 * rows; }

    DEVICE void fetch_slice(void* to, u32 slice, u64* mbarrier) const {
        tma_copy(to, args.a.get() + 16 * slice_start(group, slice, slices_of(args.k_blocks)), slice_bytes(), mbarrier);
    }

    // The order of slices.cuh.
    DEVICE static constexpr Pair pair_at(int column) { return {column % 4 * 2 + column / 16, column / 4 % 4, false}; }

    using Outputs = GroupOutputs;
};

extern "C" __global__ void __launch_bounds__(PIPELINE_THREADS) experts_tcgen05(const __grid_constant__ Arguments args) {
    WideningPipeline<GroupTile>(args).run();
}
