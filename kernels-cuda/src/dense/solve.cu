// Solves a triangular system of up to 256 rows in place, by substitution, for 8 right-hand sides to a block.
//
// An upper triangle is taken from its last row, which makes it a lower one. The sides stay in shared memory, and the
// rows go in steps of 32. In each, a warp solves one side by the diagonal block, a row to a lane; and then a thread
// updates all sides of one later row, by entries that it fetched meanwhile.

#include "arguments/solve.cuh"

constexpr int THREADS = 256, STEP = 32, SIDES = THREADS / STEP;

struct SolveShared {
    real x[THREADS][SIDES + 1];
    real diagonal[STEP][STEP + 1];
};

static_assert(sizeof(SolveShared) == SHARED_BYTES, "the planner's size is out of date");

// What `lane` of this thread's group of 32 has. Without shuffles it passes through that lane's `slot`, and the whole
// block must call this.
DEVICE real broadcast(real value, int lane, real& slot) {
#if SHUFFLES
    return __shfl_sync(0xffffffffu, value, lane);
#else
    if (threadIdx.x % STEP == lane) slot = value;
    __syncthreads();
    return slot;
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS) dense_solve(const Arguments args) {
    if (folded_block() >= args.blocks) return;
    SolveShared& shared = *reinterpret_cast<SolveShared*>(shared_memory());
    const i64 groups = (args.sides + SIDES - 1) / SIDES, matrix = folded_block() / groups;
    const i64 first_side = folded_block() % groups * SIDES, direction = args.upper ? -1 : 1,
              start = args.upper ? args.n - 1 : 0;
    const int n = args.n, sides = min(args.sides - first_side, i64(SIDES)), own = threadIdx.x;
    const int lane = own % STEP, side = own / STEP;
    const real* const corner = args.a.get() + place_of(args.a_strides, matrix, start, start);
    const i64 down = direction * args.a_strides.row, across = direction * args.a_strides.column;
    real* const x = args.x.get() + place_of(args.x_strides, matrix, start + direction * own, first_side);

#pragma unroll
    for (int s = 0; s < SIDES; ++s)
        shared.x[own][s] = own < n && s < sides ? x[s * args.x_strides.column] : 0;
#pragma unroll 1
    for (int top = 0; top < n; top += STEP) {
        const int count = min(n - top, STEP), row = top + STEP + own;
#pragma unroll
        for (int j = side; j < STEP; j += SIDES) {
            const bool is_stored = lane < count && (j < lane || (j == lane && !args.unit));
            shared.diagonal[j][lane] = is_stored ? corner[(top + lane) * down + (top + j) * across] : 1;
        }
        real entries[STEP];
#pragma unroll
        for (int j = 0; j < STEP; ++j)
            entries[j] = row < n ? corner[row * down + (top + j) * across] : 0;
        __syncthreads();

        real value = shared.x[top + lane][side];
#pragma unroll 4
        for (int j = 0; j < count && (side < sides || !SHUFFLES); ++j) {
            const real unknown = broadcast(value, j, shared.x[top + j][side]) / shared.diagonal[j][j];
            value = lane > j ? fused(-unknown, shared.diagonal[j][lane], value) : lane == j ? unknown : value;
        }
        if (!SHUFFLES) __syncthreads();  // the last slot has been read
        shared.x[top + lane][side] = value;
        __syncthreads();

#pragma unroll 1
        for (int s = 0; s < sides && row < n; ++s) {
            real sums[2] = {};
#pragma unroll
            for (int j = 0; j < STEP; ++j)
                sums[j % 2] = fused(entries[j], shared.x[top + j][s], sums[j % 2]);
            shared.x[row][s] -= sums[0] + sums[1];
        }
    }
    // The last step has no later rows, so its barrier has shown every solution.
    for (int s = 0; s < sides && own < n; ++s)
        x[s * args.x_strides.column] = shared.x[own][s];
}
