// Applies a panel's reflectors to columns of C: C -= V Y. The first stage leaves each chunk's share of W = V^T C in
// scratch, and the second does the rest.
//
// While factoring, C is H itself and Y = T^T W. Otherwise there is no T: one more strip, the last, makes V^T V, from
// which Y follows a reflector at a time, in either order.

enum Stage { PROJECT, SUBTRACT };
enum Order { BY_T, FORWARDS, BACKWARDS };

constexpr int PER_THREAD = WIDTH / LANES;

struct UpdateArguments {
    Region<real> h;
    Region<const real> t;  // [matrix][column][row], or tau
    Region<real> shares;   // [matrix][strip][chunk][column][reflector]
    Region<real> c;
    Grid grid;
    i64 first_column, reflectors, stage;
    Strides c_strides;
    i64 first_c_column, c_columns, order, tau_stride;
};

struct UpdateShared {
    real v[WIDTH][WIDTH + 1];  // [reflector][row] of 32 rows
    real c[WIDTH][WIDTH + 1];  // [column][row], or [column][reflector]
};

static_assert(sizeof(UpdateShared) == SHARED_BYTES, "the planner's size is out of date");

// Replaces one column of W by that of Y.
DEVICE void weigh_in_turn(real* w, const UpdateShared& shared, const real* tau, int count, bool forwards) {
    for (int step = 0; step < count; ++step) {
        const int j = forwards ? step : count - 1 - step;
        real sum = w[j];
        for (int i = forwards ? 0 : j + 1; i < (forwards ? j : count); ++i) sum = fused(-shared.v[j][i], w[i], sum);
        w[j] = tau[j] * sum;
    }
    for (int j = count; j < WIDTH; ++j) w[j] = 0;
}

extern "C" __global__ void __launch_bounds__(THREADS) qr_update(const UpdateArguments args) {
    const Grid& grid = args.grid;
    if (folded_block() >= grid.blocks) return;
    UpdateShared& shared = *reinterpret_cast<UpdateShared*>(shared_memory());
    const Place at(grid, folded_block());
    const bool is_gram = args.order != BY_T && at.strip == grid.strips - 1;
    if (is_gram && args.stage == SUBTRACT) return;
    const Matrix h(args.h.get(), grid, at.matrix);
    const i64 column = args.first_c_column + at.strip * WIDTH + at.column;
    real* const c = args.c.get() + args.c_strides(at.matrix, 0, column);
    real* shares = args.shares.get() + (folded_block() - at.chunk) * WIDTH * WIDTH + at.column * WIDTH;
    real* mine = shared.c[at.column];
    real totals[PER_THREAD] = {};

    if (args.stage == SUBTRACT) {
        auto gathered = [&](i64 strips_on, int i) {
            real sum = 0;
            for (i64 chunk = 0; chunk < grid.chunks; ++chunk) sum += shares[(strips_on * grid.chunks + chunk) * WIDTH * WIDTH + i];
            return sum;
        };
        for (int i = at.lane; i < WIDTH; i += LANES) {
            mine[i] = gathered(0, i);
            shared.v[at.column][i] = args.order == BY_T ? args.t.get()[(at.matrix * WIDTH + at.column) * WIDTH + i] : gathered(grid.strips - 1 - at.strip, i);
        }
        __syncthreads();
        if (args.order == BY_T) {
            for (int k = 0; k < PER_THREAD; ++k)
                for (int i = 0; i < WIDTH; ++i) totals[k] = fused(shared.v[at.lane + LANES * k][i], mine[i], totals[k]);
        } else if (threadIdx.x < WIDTH) {
            const real* tau = args.t.get() + at.matrix * args.tau_stride + args.first_column;
            weigh_in_turn(shared.c[threadIdx.x], shared, tau, args.reflectors, args.order == FORWARDS);
        }
        __syncthreads();  // W has been read, and Y takes its place
        for (int k = 0; k < PER_THREAD && args.order == BY_T; ++k) mine[at.lane + LANES * k] = totals[k];
    }

    for (i64 start = max(at.first_row, args.first_column); start < at.end_row; start += WIDTH) {
        const i64 diagonal = args.first_column + at.column;
        for (int i = at.lane; i < WIDTH; i += LANES) {
            const i64 row = start + i;
            const bool stored = at.column < args.reflectors && row > diagonal && row < at.end_row;
            const real v = shared.v[at.column][i] = stored ? h(row, diagonal) : real(row == diagonal);
            if (args.stage == PROJECT) mine[i] = is_gram ? v : column < args.c_columns && row < at.end_row ? c[row * args.c_strides.row] : 0;
        }
        __syncthreads();
        for (int k = 0; k < PER_THREAD; ++k) {
            const int own = at.lane + LANES * k;
            real sum = 0;
            if (args.stage == PROJECT) {
                for (int i = 0; i < WIDTH; ++i) sum = fused(shared.v[own][i], mine[i], sum);
                totals[k] += sum;
            } else if (column < args.c_columns && start + own < at.end_row) {
                for (int i = 0; i < WIDTH; ++i) sum = fused(shared.v[i][own], mine[i], sum);
                c[(start + own) * args.c_strides.row] -= sum;
            }
        }
        __syncthreads();  // the tiles have been read
    }
    if (args.stage == PROJECT)
        for (int k = 0; k < PER_THREAD; ++k) shares[at.chunk * WIDTH * WIDTH + at.lane + LANES * k] = totals[k];
}
