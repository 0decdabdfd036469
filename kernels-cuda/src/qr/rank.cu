// The rank of a pivoted R: the order of its largest leading triangle whose estimated condition number is within
// 1 / rcond. A block has one matrix.
//
// The estimate is incremental (Bischof, 1990), as in LAPACK's gelsy. It keeps a unit vector for each extreme singular
// value, and a new column extends each in the best way, which is a 2 x 2 problem.

#include "arguments/rank.cuh"

constexpr int THREADS = 64;

// The next vector is the last times `kept`, followed by `added`.
struct Extension {
    real sigma, kept, added;
};

// By an extreme singular value of [sigma alpha; 0 gamma], which is not all zeros.
DEVICE Extension extend(real sigma, real alpha, real gamma, bool largest) {
    const real size = max(sigma, max(absolute(alpha), absolute(gamma)));
    const real s = sigma / size, a = alpha / size, g = gamma / size;
    const real half_gap = (s * s + a * a - g * g) / 2, radius = root(half_gap * half_gap + a * g * a * g);
    const real most = root(g * g + half_gap + radius);
    const real first = radius == 0 ? 1 : half_gap >= 0 ? half_gap + radius : a * g;
    const real second = half_gap >= 0 ? a * g : radius - half_gap, length = root(first * first + second * second);
    return largest ? Extension{most * size, first / length, second / length}
                   : Extension{sigma * absolute(g) / most, -second / length, first / length};
}

extern "C" __global__ void __launch_bounds__(THREADS) qr_rank(const Arguments args) {
    const i64 matrix = folded_block();
    if (matrix >= args.batch) return;
    const int order = args.order;
    const real* const r = args.r.get() + matrix * args.r_strides.matrix;
    real* const vectors = args.marks.get() + 2 * matrix * order;  // [least, largest]
    auto& sums = *reinterpret_cast<real(*)[2][THREADS]>(shared_memory());
    const int exponent = unit_exponent(magnitude_bits(r[0]));
    auto entry = [&](int i, int j) { return scale_by(r[place_of(args.r_strides, 0, i, j)], exponent); };

    Extension ends[2] = {{absolute(entry(0, 0)), 0, 1}, {absolute(entry(0, 0)), 0, 1}};
    int rank = ends[0].sigma > 0;
    for (; rank > 0 && rank < order; ++rank) {
        __syncthreads();  // the last sums have been read
        for (int end = 0; end < 2; ++end) {
            real sum = 0;
            for (int i = threadIdx.x; i < rank; i += THREADS) {
                real& own = vectors[end * order + i];
                own = i == rank - 1 ? ends[end].added : own * ends[end].kept;
                sum = fused(own, entry(i, rank), sum);
            }
            sums[end][threadIdx.x] = sum;
        }
        __syncthreads();
        for (int end = 0; end < 2; ++end) {
            real alpha = 0;
            for (int other = 0; other < THREADS; ++other)
                alpha += sums[end][other];
            ends[end] = extend(ends[end].sigma, alpha, entry(rank, rank), end == 1);
        }
        if (!(ends[0].sigma > ends[1].sigma * from_words(args.rcond.low, args.rcond.high))) break;
    }
    rank -= rank & int(args.paired);
    for (int i = threadIdx.x; i < order; i += THREADS) {
        vectors[i] = i < rank ? 1 : not_a_number();
        vectors[order + i] = i < rank ? not_a_number() : 1;
    }
    if (threadIdx.x == 0) args.rank.get()[matrix] = rank >> args.paired;
}
