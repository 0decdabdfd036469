// C = A B^T in one launch, for few rows of A.

extern "C" __global__ void __launch_bounds__(32 * WARPS) mxfp4_fused(const __grid_constant__ MatmulArguments args) {
    Tile tile(args);
    fill_and_multiply(tile, args, tile.first_m, [](u32 row) { return row >> F16_ROWS; });
    tile.finish();
}
