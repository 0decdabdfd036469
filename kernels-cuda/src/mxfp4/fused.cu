// C = A B^T in one launch, for few rows of A.

#include "arguments/fused.cuh"
#if FP4
#include "fragment_fp4.cuh"
#else
#include "fragment_bf16.cuh"
#endif
#include "resident_a.cuh"

extern "C" __global__ void __launch_bounds__(32 * WARPS) mxfp4_fused(const __grid_constant__ Arguments args) {
    Tile tile(args.codes.get(), args.scales.get(), args.c.get(), extents_of(args));
    auto source = [](u32 row) { return row; };
    load_a_and_multiply(tile, args.a.get(), columns_of(args), tile.first_m, source, args.scale_carry,
                        args.prefetch_rounds);
    tile.finish();
}
