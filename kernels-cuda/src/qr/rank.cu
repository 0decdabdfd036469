// The rank of a pivoted R: the order of its largest leading triangle whose estimated condition number is within
// 1 / rcond. A block has one matrix.
//
// The estimate is incremental (Bischof, 1990), as in LAPACK's gelsy. It keeps a unit vector for each extreme singular
// value, and a new column extends each in the best way, which is a 2 x 2 problem. That needs only alpha, the vector's
// product with the column. So each column's alpha is kept up to date in place of the vector, and nothing is summed
// across threads. Half of the block has each vector, and a thread has every 32nd column.

#include "arguments/rank.cuh"

constexpr int SIDE = 32, THREADS = 2 * SIDE;
enum End { LEAST, LARGEST };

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

struct RankShared {
    real diagonal[SIDE][SIDE];  // the block of R in hand
    Extension steps[2][SIDE];   // for each end, what its columns did
};

extern "C" __global__ void __launch_bounds__(THREADS) qr_rank(const Arguments args) {
    const i64 matrix = folded_block();
    if (matrix >= args.batch) return;
    RankShared& shared = *reinterpret_cast<RankShared*>(shared_memory());
    const int order = args.order, end = threadIdx.x / SIDE, lane = threadIdx.x % SIDE;
    const real* const r = args.r.get() + matrix * args.r_strides.matrix;
    // Until the end, these are the alphas.
    real* const marks = args.marks.get() + (2 * matrix + end) * order;
    const int exponent = unit_exponent(magnitude_bits(r[0]));
    auto entry = [&](int i, int j) { return scale_by(r[place_of(args.r_strides, 0, i, j)], exponent); };
    Extension* const steps = shared.steps[end];

    int rank = 0;
    real sigma = 0;
    for (int first = 0; first < order && rank == first; first += SIDE) {
        const int count = min(SIDE, order - first);
        real alpha = first > 0 && lane < count ? marks[first + lane] : 0;
        __syncthreads();  // the last block has been read
#pragma unroll 8
        for (int i = end; i < count; i += 2)
            shared.diagonal[i][lane] = i <= lane && lane < count ? entry(first + i, first + lane) : 0;
        __syncthreads();
        for (int i = 0; i < count; ++i, ++rank) {
            const real own = shared.diagonal[i][lane];
            if (lane == i)
                steps[i] = rank == 0 ? Extension{absolute(own), 0, 1} : extend(sigma, alpha, own, end == LARGEST);
            __syncthreads();
            const real rcond = rank == 0 ? 0 : from_words(args.rcond.low, args.rcond.high);
            if (!(shared.steps[LEAST][i].sigma > shared.steps[LARGEST][i].sigma * rcond)) break;
            sigma = steps[i].sigma;
            alpha = fused(steps[i].kept, alpha, steps[i].added * own);
        }
        for (int j = first + SIDE + lane; j < order && rank == first + SIDE; j += SIDE) {
            alpha = first > 0 ? marks[j] : 0;
#pragma unroll
            for (int i = 0; i < SIDE; ++i)
                alpha = fused(steps[i].kept, alpha, steps[i].added * entry(first + i, j));
            marks[j] = alpha;
        }
    }
    rank -= rank & int(args.paired);
    for (int j = lane; j < order; j += SIDE)
        marks[j] = (j < rank) == (end == LEAST) ? 1 : not_a_number();
    if (threadIdx.x == 0) args.rank.get()[matrix] = rank >> args.paired;
}
