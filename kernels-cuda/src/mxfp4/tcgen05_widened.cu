// C = A B^T on the B200's bf16 tensor cores in one launch: TMA reads A as it lies, with zeros beyond its edges, and the
// weights are prepacked.

#include "arguments/tcgen05_widened.cuh"
#include "bands.cuh"
#include "widening_pipeline.cuh"

struct DenseTile {
    const Arguments& args;
    const char* const codes = args.codes.get();
    const char* const scales = args.scales.get();
    u32 rows = 0;
    i64 first_row, first_column;

    DEVICE DenseTile(const Arguments& args, u32 index) : args(args) {
        if (index >= args.tiles_down * args.tiles_across) return;
        const TilePlace place = place_of(index, args.tiles_down, args.tiles_across);
        first_row = place.down * args.tile_rows;
        first_column = i64(place.across) * WORKERS;
        rows = min(args.tile_rows, args.m - first_row);
    }

    DEVICE u32 slice_bytes() const { return 128 * args.tile_rows; }

    DEVICE void fetch_slice(void* to, u32 slice, u64* mbarrier) const {
        tma_copy_tile(to, args.a, 128 * slice, first_row, 0, mbarrier);
    }

    DEVICE static constexpr Pair pair_at(int column) { return {column / 4, column % 4, true}; }

    struct Outputs {
        const ColumnStores stores;
        const i64 first_row;
        float factor = 1, bias = 0;

        DEVICE Outputs(const DenseTile& tile, i64 column, Transposed& room)
            : stores{tile.args.c.get(), tile.args.m, tile.args.n, column, room}, first_row(tile.first_row) {
            const Arguments& args = tile.args;
            const i64 inside = min(column, args.n - 1);
            if (BIASED) bias = widen_16<BF16>(args.bias.get()[inside]);
            if (Encoding::HAS_TENSOR_SCALES)
                factor = sum_factor(args.tensor_scales.get()[inside], __uint_as_float(args.input_scale));
        }

        DEVICE void store(u32 row, float (&sums)[8]) const {
#pragma unroll
            for (int e = 0; (BIASED || Encoding::HAS_TENSOR_SCALES) && e < 8; ++e)
                sums[e] = fmaf(sums[e], factor, bias);
            stores.store(first_row + row, sums);
        }
    };
};

extern "C" __global__ void __launch_bounds__(PIPELINE_THREADS)
    mxfp4_widened_tcgen05(const __grid_constant__ Arguments args) {
    if (threadIdx.x == WORKERS) tma_prefetch_map(args.a);
    WideningPipeline<DenseTile>(args).run();
}
