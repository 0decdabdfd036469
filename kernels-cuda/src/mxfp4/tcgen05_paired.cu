// C = A B^T for many rows on the B200's FP4 tensor cores, from staged A and prepacked weights, both in ENCODING.

#include "arguments/tcgen05_paired.cuh"
#include "activations.cuh"
#include "bands.cuh"
#include "paired_pipeline.cuh"

struct DenseTile {
    static constexpr u32 first_run = 0;

    const Arguments& args;
    u32 rows = 0;
    i64 first_row, first_column;
    const ActivationsStep* staged;

    DEVICE DenseTile(const Arguments& args, u32 index) : args(args) {
        if (index >= args.tiles_down * args.tiles_across) return;
        const TilePlace place = place_of(index, args.tiles_down, args.tiles_across);
        first_row = i64(place.down) * ROWS;
        first_column = i64(place.across) * TILE_COLUMNS;
        rows = min(i64(ROWS), args.m - first_row);
        staged = reinterpret_cast<const ActivationsStep*>(args.staged.get()) + place.down * steps_of(args.k_blocks);
    }

    DEVICE const Fp4Line* a_codes(u32 step) const { return staged[step].codes; }
    DEVICE const ActivationScales* a_scales(u32 step) const { return &staged[step].scales; }

    struct Outputs {
        const Arguments& args;
        const ColumnStores stores;
        const i64 first_row;
        const float tensor_scale = IN_NVFP4 ? args.tensor_scales.get()[min(stores.column, args.n - 1)] : 1;
        const float bias = BIASED ? widen_16<BF16>(args.bias.get()[min(stores.column, args.n - 1)]) : 0;

        DEVICE Outputs(const DenseTile& tile, i64 column, Transposed& room)
            : args(tile.args), stores{args.c.get(), args.m, args.n, column, room}, first_row(tile.first_row) {}

        DEVICE void store(u32 row, float (&sums)[8]) const {
#pragma unroll
            for (int e = 0; e < 8; ++e) {
                if (IN_NVFP4) sums[e] *= args.input_scales.get()[min(first_row + row + e, args.m - 1)];
                if (IN_NVFP4 || BIASED) sums[e] = fmaf(sums[e], tensor_scale, bias);
            }
            stores.store(first_row + row, sums);
        }
    };
};

extern "C" __global__ void __launch_bounds__(PIPELINE_THREADS)
    mxfp4_paired_tcgen05(const __grid_constant__ Arguments args) {
    PairedPipeline<DenseTile>(args).run();
}
