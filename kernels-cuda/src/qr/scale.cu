// Scales each column by a power of two, so that no sum of squares overflows, and undoes that in R.
// The scaling is exact and changes neither v nor tau. A may be H itself.

enum Stage { MEASURE, LOAD, RESTORE };

struct ScaleArguments {
    Region<const real> a;
    Region<real> h;
    Region<u32> peaks;  // [matrix][chunk][column]: the magnitude bits of the largest entry
    Grid grid;
    i64 a_matrix_stride, a_row_stride, a_column_stride, stage;
};

extern "C" __global__ void __launch_bounds__(THREADS) qr_scale(const ScaleArguments args) {
    const Grid& grid = args.grid;
    if (folded_block() >= grid.blocks) return;
    const Place at(grid, folded_block());
    const i64 column = at.strip * WIDTH + at.column;
    const bool live = column < grid.n;
    const real* a = args.a.get() + at.matrix * args.a_matrix_stride + column * args.a_column_stride;
    u32* peaks = args.peaks.get() + at.matrix * grid.chunks * grid.n + column;

    u32 peak = 0;
    if (live && args.stage == MEASURE) {
        for (i64 row = at.first_row + at.lane; row < at.end_row; row += LANES)
            peak = max(peak, magnitude_bits(a[row * args.a_row_stride]));
    } else if (live) {
        for (i64 chunk = at.lane; chunk < grid.chunks; chunk += LANES) peak = max(peak, peaks[chunk * grid.n]);
    }
    u32* lanes = reinterpret_cast<u32*>(shared_memory()) + LANES * at.column;
    lanes[at.lane] = peak;
    __syncthreads();
    if (!live) return;
    for (int lane = 0; lane < LANES; ++lane) peak = max(peak, lanes[lane]);

    const Matrix h(args.h.get(), grid, at.matrix);
    const int exponent = unit_exponent(peak);
    if (args.stage == MEASURE) {
        if (at.lane == 0) peaks[at.chunk * grid.n] = peak;
    } else if (args.stage == LOAD) {
        for (i64 row = at.first_row + at.lane; row < at.end_row; row += LANES)
            h(row, column) = scale_by(a[row * args.a_row_stride], exponent);
    } else {
        for (i64 row = at.first_row + at.lane; row < min(at.end_row, column + 1); row += LANES)
            h(row, column) = scale_by(h(row, column), -exponent);
    }
}
