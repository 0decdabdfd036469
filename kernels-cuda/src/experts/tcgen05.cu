// The grouped multiplication on the B200's bf16 tensor cores, from staged A. A tile is one group by some rows of its
// expert's weights.

#include "arguments/tcgen05.cuh"
#include "../mxfp4/widening_pipeline.cuh"
#include "epilogue.cuh"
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

    // The epilogue works on pairs of columns, which lanes 8 apart have. So those two trade: of each 8 rows, the first
    // lane takes both columns of the first four, and the second of the others.
    struct Outputs {
        static constexpr int ROW_LOADS = (ROWS + 31) / 32;

        const Epilogue epilogue;
        const i64 first_column;
        const bool is_second;
        const u32 rows;
        const Affine affine = epilogue.affine_at(first_column);
        // The rows of C that are still to come, 32 at a time over the lanes.
        u32 order[ROW_LOADS];

        DEVICE Outputs(const GroupTile& tile, i64 column, Transposed&)
            : epilogue(tile.args, tile.group.expert),
              first_column(column & ~1),
              is_second(column & 1),
              rows(tile.rows) {
            const u32* all = rows_of(tile.args.groups.get(), tile.args.group_count, tile.group);
#pragma unroll
            for (u32 i = 0; i < ROW_LOADS; ++i)
                order[i] = all[min(32 * i + threadIdx.x % 32, rows - 1)];
        }

        DEVICE void store(u32 row, const float (&sums)[8]) {
#pragma unroll
            for (int e = 0; e < 4; ++e) {
                const float got = __shfl_xor_sync(ALL_LANES, is_second ? sums[e] : sums[4 + e], 8);
                const u32 place = row + 4 * is_second + e;
                epilogue.store(place < rows && first_column < epilogue.args.n,
                               __shfl_sync(ALL_LANES, order[0], place % 32), first_column,
                               affine.first(is_second ? got : sums[e]), affine.second(is_second ? sums[4 + e] : got));
            }
            if (row % 32 != 24) return;
#pragma unroll
            for (int i = 1; i < ROW_LOADS; ++i)
                order[i - 1] = order[i];
        }
    };
};

extern "C" __global__ void __launch_bounds__(PIPELINE_THREADS) experts_tcgen05(const __grid_constant__ Arguments args) {
    WideningPipeline<GroupTile>(args).run();
}
