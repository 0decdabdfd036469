// Factors a panel of up to 32 columns and makes its T.
//
// Step s finishes reflector s - 1 from the sums of the step before and applies it; then it sums, over
// this block's rows, the products of column s with every column of the panel. A panel of one chunk
// takes all its steps in one launch. A taller one takes a launch for each, as the barrier between blocks.

// Long sums are added in runs of this many rows, so that their error does not grow with the height.
constexpr int RUN = 32 * LANES;

// A sum, and the same with the column times BOOST, which serves where the first has underflowed.
struct alignas(2 * sizeof(real)) Pair { real x, y; };

struct PanelArguments {
    Region<real> h, tau;
    Region<Pair> sums;  // [matrix][step % 2][chunk, then the pivot row][column]: plain and boosted
    Region<real> t;      // [matrix][column][row]: V^T V with tau on the diagonal, and in the end T
    Grid grid;
    i64 first_column, reflectors, first_step, end_step;
};

struct PanelShared {
    Pair lanes[WIDTH][LANES];
    real t[WIDTH][WIDTH + 1];
};

static_assert(sizeof(PanelShared) == SHARED_BYTES, "the planner's size is out of date");

DEVICE Pair lane_total(const Pair (&lanes)[LANES]) {
    Pair total = lanes[0];
    for (int lane = 1; lane < LANES; ++lane) total.x += lanes[lane].x, total.y += lanes[lane].y;
    return total;
}

extern "C" __global__ void __launch_bounds__(THREADS) qr_panel(const PanelArguments args) {
    const Grid& grid = args.grid;
    if (folded_block() >= grid.blocks) return;
    PanelShared& shared = *reinterpret_cast<PanelShared*>(shared_memory());
    const Place at(grid, folded_block());
    const Matrix h(args.h.get(), grid, at.matrix);
    const i64 column = args.first_column + at.column;
    const bool live = column < grid.n, leads = at.chunk == 0 && at.lane == 0;
    const bool needs_t = at.chunk == 0 && args.first_column + WIDTH < grid.n;
    real* t = args.t.get() + at.matrix * WIDTH * WIDTH;
    auto sums = [&](int step, i64 chunk) {
        return args.sums.get() + ((2 * at.matrix + step % 2) * (grid.chunks + 1) + chunk) * WIDTH;
    };

    for (int step = args.first_step; step < args.end_step; ++step) {
        if (step > 0) {
            const int last = step - 1;
            const i64 j = args.first_column + last;
            Pair part = Pair{0, 0};
            for (i64 chunk = at.lane; chunk < grid.chunks; chunk += LANES)
                part.x += sums(last, chunk)[at.column].x, part.y += sums(last, chunk)[at.column].y;
            shared.lanes[at.column][at.lane] = part;
            __syncthreads();
            const Pair dots = lane_total(shared.lanes[at.column]), squares = lane_total(shared.lanes[last]);
            const real pivot = sums(last, grid.chunks)[at.column].x, alpha = sums(last, grid.chunks)[last].x;

            const bool tiny = squares.x < TINY_SQUARES, boosted = tiny && absolute(alpha) < DOMINANT;
            const real boost = boosted ? BOOST : 1, top = alpha * boost;
            real beta = alpha, tau = 0, inverse = 0;
            if (!tiny || squares.y != 0) {
                const real norm = with_sign(root(fused(top, top, boosted ? squares.y : squares.x)), top);
                beta = -norm / boost, tau = (norm + top) / norm, inverse = 1 / (top + norm);
            }
            const real v_dot_c = fused(boosted ? dots.y : dots.x, inverse, pivot);
            const i64 below = max(at.first_row, j + 1);
            if (live && column > j) {
                for (i64 row = below + at.lane; row < at.end_row; row += LANES)
                    h(row, column) -= tau * v_dot_c * (h(row, j) * boost * inverse);
                if (leads) h(j, column) = pivot - tau * v_dot_c;
            }
            if (leads && needs_t) t[last * WIDTH + at.column] = column == j ? tau : v_dot_c;
            if (leads && column == j) h(j, j) = beta, args.tau.get()[at.matrix * min(grid.m, grid.n) + j] = tau;
            __syncthreads();  // column j has been read as x, and may become v
            for (i64 row = below + threadIdx.x; row < at.end_row; row += THREADS) h(row, j) = h(row, j) * boost * inverse;
            __syncthreads();
        }
        if (step < args.reflectors) {
            const i64 j = args.first_column + step;
            Pair total = Pair{0, 0};
            for (i64 start = max(at.first_row, j + 1); live && start < at.end_row; start += RUN) {
                Pair run = Pair{0, 0};
                for (i64 row = start + at.lane; row < min(start + RUN, at.end_row); row += LANES) {
                    const real x = h(row, j), c = h(row, column), boosted = absolute(x) < DOMINANT ? x * BOOST : 0;
                    run.x = fused(x, c, run.x);
                    run.y = fused(boosted, column == j ? boosted : c, run.y);
                }
                total.x += run.x, total.y += run.y;
            }
            shared.lanes[at.column][at.lane] = total;
            __syncthreads();
            if (at.lane == 0) sums(step, at.chunk)[at.column] = lane_total(shared.lanes[at.column]);
            if (leads) sums(step, grid.chunks)[at.column] = Pair{live ? h(j, column) : 0, 0};
            __syncthreads();  // the next step reads these sums
        }
    }

    // Column j of T is -tau_j T (V^T v_j), so its rows are independent and a thread makes each.
    if (!needs_t || args.end_step <= args.reflectors) return;
    if (threadIdx.x < WIDTH) {
        real* row = shared.t[threadIdx.x];
        for (int j = 0; j < WIDTH; ++j) {
            real sum = j == threadIdx.x ? -1 : 0;
            for (int i = 0; i < j && j < args.reflectors; ++i) sum = fused(row[i], t[j * WIDTH + i], sum);
            row[j] = j < args.reflectors ? -t[j * WIDTH + j] * sum : 0;
        }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < WIDTH * WIDTH; i += THREADS) t[i] = shared.t[i % WIDTH][i / WIDTH];
}
