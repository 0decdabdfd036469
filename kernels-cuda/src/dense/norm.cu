// The 2-norm, or the largest magnitude, of each chunk of each column. Nothing overflows unless the result does, and a
// chunk with NaN or Inf gives NaN.
//
// A chunk has 2^lane_bits threads, which lie side by side if the columns are contiguous and apart if the rows are.

#include "arguments/norm.cuh"
#include "lanes.cuh"

constexpr int THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS) dense_norm(const Arguments args) {
    const int count = 1 << args.lane_bits, together = THREADS / count;
    const bool by_rows = args.by_rows;
    const Lanes lanes = {count, int(by_rows ? threadIdx.x / together : threadIdx.x % count), by_rows ? together : 1};
    const i64 index = folded_block() * together + (by_rows ? threadIdx.x % together : threadIdx.x / count);
    const i64 column = index % args.columns, chunk = index / args.columns % args.chunks;
    const i64 matrix = index / args.columns / args.chunks, first = chunk * args.chunk_rows;
    const i64 end =
        matrix < args.batch ? min(first + args.chunk_rows, args.upper ? min(column + 1, args.rows) : args.rows) : 0;
    const real* x = args.x.get() + place_of(args.x_strides, matrix, 0, column);

    u32 peak = 0;
#pragma unroll 8
    for (i64 i = first + lanes.own; i < end; i += count)
        peak = max(peak, magnitude_bits(x[i * args.x_strides.row]));
    peak = lanes.reduce(peak, [](u32 a, u32 b) { return max(a, b); });
    real result = from_words(0, peak);
    if (!args.peak_only) {
        const int exponent = unit_exponent(peak);
        real squares = 0;
#pragma unroll 8
        for (i64 i = first + lanes.own; i < end; i += count) {
            const real value = scale_by(x[i * args.x_strides.row], exponent);
            squares = fused(value, value, squares);
        }
        result = scale_by(root(lanes.reduce(squares, [](real a, real b) { return a + b; })), -exponent);
    }
    if (lanes.own == 0 && matrix < args.batch)
        args.to.get()[place_of(args.to_strides, matrix, chunk, column)] = is_finite(peak) ? result : not_a_number();
}
