// Scales each column by a power of two, so that no sum of squares overflows, and undoes that in R.
// The scaling is exact and changes neither v nor tau. A may be H itself.
//
// A block has 32 columns. Thread i has column i / 8, and every eighth row from i % 8.

#include "arguments/scale.cuh"
#include "portable.cuh"

constexpr int LANES = THREADS / WIDTH;
// The loads that a thread has in flight.
constexpr int BATCH = 8;

// Calls visit(row, value) on every LANES-th entry of `column`, from `first` to `end`.
template <typename Visit>
DEVICE void each_row(const real* column, i64 stride, i64 first, i64 end, Visit visit) {
    for (; first < end; first += BATCH * LANES) {
        real values[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; ++i)
            values[i] = first + i * LANES < end ? column[(first + i * LANES) * stride] : 0;
#pragma unroll
        for (int i = 0; i < BATCH; ++i)
            if (first + i * LANES < end) visit(first + i * LANES, values[i]);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) qr_scale(const Arguments args) {
    const Grid& grid = args.grid;
    if (folded_block() >= grid.blocks) return;
    const Place at(grid, folded_block());
    const int lane = threadIdx.x % LANES;
    const i64 column = at.strip * WIDTH + threadIdx.x / LANES, first = at.first_row + lane;
    const bool live = column < grid.n;
    const real* a = args.a.get() + at.matrix * args.a_strides.matrix + column * args.a_strides.column;
    u32* peaks = args.peaks.get() + at.matrix * grid.chunks * grid.n + column;

    u32 peak = 0;
    if (live && args.stage == MEASURE) {
        each_row(a, args.a_strides.row, first, at.end_row, [&](i64, real x) { peak = max(peak, magnitude_bits(x)); });
    } else if (live) {
        for (i64 chunk = lane; chunk < grid.chunks; chunk += LANES)
            peak = max(peak, peaks[chunk * grid.n]);
    }
    u32* lanes = reinterpret_cast<u32*>(shared_memory()) + threadIdx.x - lane;
    lanes[lane] = peak;
    __syncthreads();
    if (!live) return;
    for (int other = 0; other < LANES; ++other)
        peak = max(peak, lanes[other]);

    const Matrix h(args.h.get(), grid, at.matrix);
    const bool loads = args.stage == LOAD;
    const int exponent = loads ? unit_exponent(peak) : -unit_exponent(peak);
    if (args.stage == MEASURE) {
        if (lane == 0) peaks[at.chunk * grid.n] = peak;
    } else {
        each_row(loads ? a : &h(0, column), loads ? args.a_strides.row : grid.strides.row, first,
                 loads ? at.end_row : min(at.end_row, column + 1),
                 [&](i64 row, real x) { h(row, column) = scale_by(x, exponent); });
    }
}
