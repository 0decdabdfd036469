// Applies a panel's block reflector to the columns after it: C -= V (T^T (V^T C)). The first stage
// leaves each chunk's share of V^T C in scratch, and the second does the rest.

enum Stage { PROJECT, SUBTRACT };

constexpr int PER_THREAD = WIDTH / LANES;

struct UpdateArguments {
    Region<float> h;
    Region<const float> t;  // [matrix][column][row]
    Region<float> shares;   // [matrix][strip][chunk][column][reflector]
    Grid grid;
    i64 first_column, reflectors, stage;
};

struct UpdateShared {
    float v[WIDTH][WIDTH + 1];  // [reflector][row] of 32 rows
    float c[WIDTH][WIDTH + 1];  // [column][row], or [column][reflector]
};

static_assert(sizeof(UpdateShared) == SHARED_BYTES, "the planner's size is out of date");

extern "C" __global__ void __launch_bounds__(THREADS) qr_update(const UpdateArguments args) {
    const Grid& grid = args.grid;
    if (folded_block() >= grid.blocks) return;
    UpdateShared& shared = *reinterpret_cast<UpdateShared*>(shared_memory());
    const Place at(grid, folded_block());
    const Matrix h(args.h.get(), grid, at.matrix);
    const i64 column = args.first_column + (at.strip + 1) * WIDTH + at.column;
    float* shares = args.shares.get() + (folded_block() - at.chunk) * WIDTH * WIDTH + at.column * WIDTH;
    float* mine = shared.c[at.column];
    float totals[PER_THREAD] = {};

    if (args.stage == SUBTRACT) {
        for (int i = at.lane; i < WIDTH; i += LANES) {
            float sum = 0;
            for (i64 chunk = 0; chunk < grid.chunks; ++chunk) sum += shares[chunk * WIDTH * WIDTH + i];
            mine[i] = sum;
            shared.v[at.column][i] = args.t.get()[(at.matrix * WIDTH + at.column) * WIDTH + i];
        }
        __syncthreads();
        for (int k = 0; k < PER_THREAD; ++k)
            for (int i = 0; i < WIDTH; ++i) totals[k] = fmaf(shared.v[at.lane + LANES * k][i], mine[i], totals[k]);
        __syncthreads();  // V^T C has been read, and T^T V^T C takes its place
        for (int k = 0; k < PER_THREAD; ++k) mine[at.lane + LANES * k] = totals[k];
    }

    for (i64 start = max(at.first_row, args.first_column); start < at.end_row; start += WIDTH) {
        const i64 diagonal = args.first_column + at.column;
        for (int i = at.lane; i < WIDTH; i += LANES) {
            const i64 row = start + i;
            const bool stored = at.column < args.reflectors && row > diagonal && row < at.end_row;
            shared.v[at.column][i] = stored ? h(row, diagonal) : float(row == diagonal);
            if (args.stage == PROJECT) mine[i] = column < grid.n && row < at.end_row ? h(row, column) : 0;
        }
        __syncthreads();
        for (int k = 0; k < PER_THREAD; ++k) {
            const int own = at.lane + LANES * k;
            float sum = 0;
            if (args.stage == PROJECT) {
                for (int i = 0; i < WIDTH; ++i) sum = fmaf(shared.v[own][i], mine[i], sum);
                totals[k] += sum;
            } else if (column < grid.n && start + own < at.end_row) {
                for (int i = 0; i < WIDTH; ++i) sum = fmaf(shared.v[i][own], mine[i], sum);
                h(start + own, column) -= sum;
            }
        }
        __syncthreads();  // the tiles have been read
    }
    if (args.stage == PROJECT)
        for (int k = 0; k < PER_THREAD; ++k) shares[at.chunk * WIDTH * WIDTH + at.lane + LANES * k] = totals[k];
}
