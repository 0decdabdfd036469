// C = A B, or C -= A B, at the full accuracy and range of the type, for any strides.
//
// A block makes a tile of TILE x TILE over one split of K, from a pipeline of STAGES in shared memory. Its warps lie
// two down and WARPS / 2 across. With g = lane / 4 and t = lane % 4, sums[i][j][e] is row 16i + g + 8 (e / 2) and
// column 8j + 2t + e % 2 of a warp's part, which is how the tensor cores leave it.
//
// In f32 each product is three in TF32, of high and low parts, and is added to the sums outside the tensor cores,
// which truncate (Ootomo and Yokota, 2022).

#include "arguments/product.cuh"
#include "product_job.cuh"

constexpr int THREADS = 32 * WARPS, WARP_ROWS = TILE / 2, WARP_COLUMNS = TILE / (WARPS / 2);
constexpr int DOWN = WARP_ROWS / 16, ACROSS = WARP_COLUMNS / 8;
// The sums go to C after this much of K, so that none has more than about a thousand roundings.
constexpr int SEGMENT = DOUBLE ? 1024 : 16384;

// The part of K that one stage holds.
constexpr int DEPTH = 16;

using OwnJob = Job<TILE, DEPTH, THREADS>;
using Stage = OwnJob::Stage;

static_assert(STAGES * sizeof(Stage) == SHARED_BYTES, "the planner's size is out of date");

struct Sums {
    real sums[DOWN][ACROSS][4] = {};
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    const int first_row = threadIdx.x / 32 % 2 * WARP_ROWS, first_column = threadIdx.x / 64 * WARP_COLUMNS;

    DEVICE real a_fragment(const Stage& stage, int i, int k, int e) const {
        return stage.a(first_row + 16 * i + g + e % 2 * 8, k + t + e / 2 * 4);
    }

    DEVICE real b_fragment(const Stage& stage, int j, int k, int e) const {
        return stage.b(first_column + 8 * j + g, k + t + 4 * e);
    }

#if !TENSOR_CORES
    DEVICE void add(const Stage& stage) {
#pragma unroll
        for (int at = 0; at < DOWN * ACROSS * 4; ++at) {
            const int i = at / (4 * ACROSS), j = at / 4 % ACROSS, e = at % 4;
            real sum = 0;
#pragma unroll 4
            for (int k = 0; k < DEPTH; ++k)
                sum = fused(stage.a(first_row + 16 * i + g + e / 2 * 8, k),
                            stage.b(first_column + 8 * j + 2 * t + e % 2, k), sum);
            sums[i][j][e] += sum;
        }
    }
#else
#if DOUBLE
    DEVICE void add(const Stage& stage) {
#pragma unroll
        for (int k = 0; k < DEPTH; k += 8) {
            double b[ACROSS][2];
#pragma unroll
            for (int at = 0; at < 2 * ACROSS; ++at)
                b[at / 2][at % 2] = b_fragment(stage, at / 2, k, at % 2);
#pragma unroll
            for (int i = 0; i < DOWN; ++i) {
                double a[4];
#pragma unroll
                for (int e = 0; e < 4; ++e)
                    a[e] = a_fragment(stage, i, k, e);
#pragma unroll
                for (int j = 0; j < ACROSS; ++j)
                    mma_f64(sums[i][j], a, b[j]);
            }
        }
    }
#else
    DEVICE void add(const Stage& stage) {
        u32 b_high[ACROSS][2][2], b_low[ACROSS][2][2];  // [8 columns][8 of K]
#pragma unroll
        for (int at = 0; at < 4 * ACROSS; ++at) {
            const int j = at / 4, half = at / 2 % 2, e = at % 2;
            split_tf32(b_fragment(stage, j, 8 * half, e), b_high[j][half][e], b_low[j][half][e]);
        }
#pragma unroll
        for (int i = 0; i < DOWN; ++i) {
            u32 a_high[2][4], a_low[2][4];
#pragma unroll
            for (int at = 0; at < 8; ++at)
                split_tf32(a_fragment(stage, i, at / 4 * 8, at % 4), a_high[at / 4][at % 4], a_low[at / 4][at % 4]);
#pragma unroll
            for (int j = 0; j < ACROSS; ++j)
                add_split_tf32(sums[i][j], a_high, a_low, b_high[j], b_low[j]);
        }
    }
#endif
#endif

    // Adds the sums, times `sign`, to the tile of C at `corner`, or else to zero. It has so many `rows` and `columns`.
    DEVICE void store(real* corner, const Strides& strides, int rows, int columns, bool adds, real sign) const {
        real* const own = corner + (first_row + g) * strides.row + (first_column + 2 * t) * strides.column;
        rows -= first_row + g;
        columns -= first_column + 2 * t;
#pragma unroll
        for (int i = 0; i < DOWN; ++i) {
            real before[ACROSS * 4];
            // All of these loads are in flight before the first store.
#pragma unroll
            for (int at = 0; at < 2 * ACROSS * 4; ++at) {
                const int entry = at % (ACROSS * 4), j = entry / 4, e = entry % 4;
                const int row = 16 * i + e / 2 * 8, column = 8 * j + e % 2;
                const bool exists = row < rows && column < columns;
                real* const c = own + row * strides.row + column * strides.column;
                if (at == entry) before[entry] = exists && adds ? *c : 0;
                if (at != entry && exists) *c = fused(sign, sums[i][j][e], before[entry]);
            }
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    dense_product(const __grid_constant__ Arguments args) {
    if (folded_block() >= args.jobs) return;
    OwnJob job = OwnJob::numbered(args, folded_block());
    Stage* const stages = reinterpret_cast<Stage*>(shared_memory());
    bool adds = args.adds;
    do {
        const i64 end = min(job.end_k, (job.first_k / SEGMENT + 1) * SEGMENT);
        const int steps = (end - job.first_k + DEPTH - 1) / DEPTH;
        Sums sums;
        const bool has_work = sums.first_row < job.a.rows && sums.first_column < job.b.rows;
        int oldest = 1 % STAGES, newest = 0;
#pragma unroll 1
        for (int step = 1 - STAGES; step < steps; ++step) {
#if TENSOR_CORES
            cp_async_wait<STAGES - 2>();
#endif
            __syncthreads();  // this step's stage has landed, and the last one's has been read
            if (step + STAGES - 1 < steps) job.load(stages[newest], job.first_k + DEPTH * (step + STAGES - 1), end);
#if TENSOR_CORES
            cp_async_commit();
#endif
            if (step >= 0 && has_work) sums.add(stages[oldest]);
            newest = oldest;
            oldest = oldest + 1 == STAGES ? 0 : oldest + 1;
        }
        if (has_work) sums.store(job.c, args.c_strides, job.a.rows, job.b.rows, adds, args.negates ? -1 : 1);
        adds = true;
        job.first_k = end;
    } while (job.first_k < job.end_k);
}
