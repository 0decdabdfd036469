// Applies a panel's reflectors to strips of 64 columns of C, which may be H itself: C -= V (T^T (V^T C)), or the same
// with T.

constexpr int STRIP = 64;

struct UpdateArguments {
    SlabArguments slabs;
    Strides strides;  // of C
    i64 first_column, end_column, transposed;
};

struct UpdateShared {
    Column v[WIDTH], c[STRIP];
};

static_assert(sizeof(UpdateShared) == SHARED_BYTES, "the planner's size is out of date");

struct Update : Slabs {
    const UpdateArguments& own;
    Column* const staged = v + WIDTH;
    const i64 first_column = own.first_column + at.strip * STRIP + 4 * group;
    // How many of this thread's columns exist.
    const int columns = max(min(own.end_column - first_column, i64(4)), i64(0));
    real* const c = args.other.get() + own.strides(at.matrix, 0, first_column);

    DEVICE explicit Update(const UpdateArguments& own) : Slabs{own.slabs}, own(own) {}

    DEVICE real& entry(i64 start, int i) const { return c[own.strides(0, row(start, i % 4), i / 4)]; }

    DEVICE Tile fetch_c(i64 start) const {
        Tile tile;
#pragma unroll
        for (int i = 0; i < 16; ++i)
            if (i / 4 < columns) tile.columns[i / 4][i % 4] = entry(start, i);
        return tile;
    }

    DEVICE void stage_c(const Tile& tile) const {
#pragma unroll
        for (int j = 0; j < 4; ++j)
            staged[4 * group + j][quad] = tile.columns[j];
    }

    DEVICE Tile project() {
        Tile sum, coming = fetch_c(at.first_row);
        fetch_v(at.first_row);
        for (i64 start = at.first_row; start < at.end_row; start += SLAB) {
            stage_v(start);
            stage_c(coming);
            __syncthreads();
            fetch_v(start + SLAB);
            coming = fetch_c(start + SLAB);
            if (columns > 0) sum += product<true>(staged);
            __syncthreads();  // the slabs have been read
        }
        return sum;
    }

    // Stages -T^T W, or -T W.
    DEVICE void weigh(const Tile& w) {
        const real* t = args.t.get() + at.matrix * WIDTH * WIDTH;
#pragma unroll
        for (int at = 0; at < 8; ++at) {
            const int i = quad + QUADS * (at % 4), j = group + at / 4 * 16;
            v[j][quad][at % 4] = -t[own.transposed ? j * WIDTH + i : i * WIDTH + j];
        }
        stage_c(w);
        __syncthreads();
        const Tile y = product<true>(staged);
        __syncthreads();  // T and W have been read
        stage_c(y);
    }

    DEVICE void subtract() {
        for (i64 start = at.first_row; start < at.end_row; start += SLAB) {
            Tile tile = fetch_c(start);
            stage_v(start);
            __syncthreads();
            fetch_v(start + SLAB);
            if (columns > 0) tile += product<false>(staged);
#pragma unroll
            for (int i = 0; i < 16; ++i)
                if (i / 4 < columns && start + quad + QUADS * (i % 4) < at.end_row)
                    entry(start, i) = tile.columns[i / 4][i % 4];
            __syncthreads();  // the slab has been read
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) qr_update(const __grid_constant__ UpdateArguments own) {
    const int stages = own.slabs.stages;
    if (folded_block() >= own.slabs.grid.blocks) return;
    Update update(own);
    Tile w;
    if (stages & PROJECT)
        w = update.project();
    else if (update.columns > 0)
        w = update.gather();
    if (stages & FINISH) {
        update.fetch_v(update.at.first_row);
        update.weigh(w);
        update.subtract();
    } else if (update.columns > 0) {
        update.leave(w);
    }
}
