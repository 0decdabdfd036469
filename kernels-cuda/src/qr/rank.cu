// The rank of a pivoted R: the order of its largest leading triangle whose estimated condition number is within
// 1 / rcond. A block has one matrix.
//
// The estimate is incremental (Bischof, 1990), as in LAPACK's gelsy. It keeps a unit vector for each extreme singular
// value, and a new column extends each in the best way, which is a 2 x 2 problem. That needs only alpha, the vector's
// product with the column. So each column's alpha is kept up to date in place of the vector, and nothing is summed
// across threads. Columns go 32 at a time, with a thread for each column and vector. The whole block then updates
// the later columns.

#include "arguments/rank.cuh"

constexpr int SIDE = 32, MOST_THREADS = 512;
enum End { LEAST, LARGEST };

// The next vector is the last times `kept`, followed by `added`.
struct Extension {
    real sigma, kept, added;
};

// By an extreme singular value of [sigma alpha; 0 gamma], which is not all zeros.
DEVICE Extension extend(real sigma, real alpha, real gamma, bool largest) {
    const int exponent = unit_exponent(max(magnitude_bits(sigma), max(magnitude_bits(alpha), magnitude_bits(gamma))));
    const real s = scale_by(sigma, exponent), a = scale_by(alpha, exponent), g = scale_by(gamma, exponent);
    const real half_gap = (s * s + a * a - g * g) / 2, radius_squared = half_gap * half_gap + a * g * a * g;
    // Every column waits for these roots, and a reciprocal root is several times as quick as a root or a quotient.
    const real radius = radius_squared == 0 ? 0 : radius_squared * over_root(radius_squared);
    const real most_squared = g * g + half_gap + radius, over_most = over_root(most_squared);
    const real first = radius == 0 ? 1 : half_gap >= 0 ? half_gap + radius : a * g;
    const real second = half_gap >= 0 ? a * g : radius - half_gap;
    const real over_length = over_root(first * first + second * second);
    return largest ? Extension{scale_by(most_squared * over_most, -exponent), first * over_length, second * over_length}
                   : Extension{sigma * absolute(g) * over_most, -second * over_length, first * over_length};
}

struct RankShared {
    real diagonal[SIDE][SIDE];  // the block of R in hand
    Extension steps[2][SIDE];   // for each end, what its columns did
    // What they did together: each vector's new entries, and the factor of its earlier ones.
    real entries[2][SIDE + 1];
};

extern "C" __global__ void __launch_bounds__(MOST_THREADS) qr_rank(const Arguments args) {
    const i64 matrix = folded_block();
    if (matrix >= args.batch) return;
    RankShared& shared = *reinterpret_cast<RankShared*>(shared_memory());
    const int order = args.order, end = threadIdx.x / SIDE, lane = threadIdx.x % SIDE;
    const real* const r = args.r.get() + matrix * args.r_strides.matrix;
    // Until the end, these are the alphas of the two vectors.
    real* const marks = args.marks.get() + 2 * matrix * order;
    const int exponent = unit_exponent(magnitude_bits(r[0]));
    auto stored = [&](int i, int j) { return r[place_of(args.r_strides, 0, i, j)]; };

    int rank = 0;
    real sigma = 0;
    for (int first = 0; first < order && rank == first; first += SIDE) {
        const int count = min(SIDE, order - first);
        __syncthreads();  // the last block has been read, and its alphas are there
#pragma unroll 4
        for (int i = end; i < count; i += blockDim.x / SIDE)
            shared.diagonal[i][lane] =
                i <= lane && lane < count ? scale_by(stored(first + i, first + lane), exponent) : 0;
        real alpha = first > 0 && lane < count && end <= LARGEST ? marks[end * order + first + lane] : 0;
        real entry = 0, earlier = 1;
        __syncthreads();
        for (int i = 0; i < count; ++i, ++rank) {
            const real own = shared.diagonal[i][lane];
            if (lane == i && end <= LARGEST)
                shared.steps[end][i] = rank == 0 ? Extension{absolute(own), 0, 1} : extend(sigma, alpha, own, end);
            __syncthreads();
            const real rcond = rank == 0 ? 0 : from_words(args.rcond.low, args.rcond.high);
            if (!(shared.steps[LEAST][i].sigma > shared.steps[LARGEST][i].sigma * rcond)) break;
            const Extension step = shared.steps[end % 2][i];
            sigma = step.sigma;
            alpha = fused(step.kept, alpha, step.added * own);
            entry = lane == i ? step.added : entry * step.kept;
            earlier *= step.kept;
        }
        if (end <= LARGEST) shared.entries[end][lane] = entry;
        if (end <= LARGEST && lane == 0) shared.entries[end][SIDE] = earlier;
        __syncthreads();
        for (int j = first + SIDE + threadIdx.x; j < order && rank == first + SIDE; j += blockDim.x) {
            real column[SIDE];
#pragma unroll
            for (int i = 0; i < SIDE; ++i)
                column[i] = stored(first + i, j);
#pragma unroll
            for (int each = LEAST; each <= LARGEST; ++each) {
                real sum = first > 0 ? marks[each * order + j] * shared.entries[each][SIDE] : 0;
#pragma unroll
                for (int i = 0; i < SIDE; ++i)
                    sum = fused(shared.entries[each][i], scale_by(column[i], exponent), sum);
                marks[each * order + j] = sum;
            }
        }
    }
    __syncthreads();  // no alpha is yet to be written
    rank -= rank & int(args.paired);
    for (int j = threadIdx.x; j < order; j += blockDim.x) {
        marks[j] = j < rank ? 1 : not_a_number();
        marks[order + j] = j < rank ? not_a_number() : 1;
    }
    if (threadIdx.x == 0) args.rank.get()[matrix] = rank >> args.paired;
}
