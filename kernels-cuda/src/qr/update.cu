// Applies a panel's reflectors to strips of 64 columns of C, which may be H itself: C -= V (T^T (V^T C)), or the same
// with T.

#include "arguments/update.cuh"
#include "slices.cuh"

constexpr int STRIP = 64;

struct UpdateShared {
    Column v[WIDTH], c[STRIP];
};

static_assert(sizeof(UpdateShared) == SHARED_BYTES, "the planner's size is out of date");

struct Update : Slices {
    Column* const staged = v + WIDTH;
    const i64 first_column = args.first_column + at.strip * STRIP + 4 * group;
    // How many of this thread's columns exist.
    const int columns = max(min(args.end_column - first_column, i64(4)), i64(0));
    real* const c = args.c.get() + place_of(args.c_strides, at.matrix, 0, first_column);

    DEVICE explicit Update(const Arguments& args) : Slices{args} {}

    DEVICE real& entry(i64 start, int i) const { return c[place_of(args.c_strides, 0, row(start, i % 4), i / 4)]; }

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
        for (i64 start = at.first_row; start < at.end_row; start += SLICE) {
            stage_v(start);
            stage_c(coming);
            __syncthreads();
            fetch_v(start + SLICE);
            coming = fetch_c(start + SLICE);
            if (columns > 0) sum += product<true>(staged);
            __syncthreads();  // the slices have been read
        }
        return sum;
    }

    // Stages -T^T W, or -T W.
    DEVICE void multiply_by_t(const Tile& w) {
        const real* t = args.t.get() + at.matrix * WIDTH * WIDTH;
#pragma unroll
        for (int at = 0; at < 8; ++at) {
            const int i = quad + QUADS * (at % 4), j = group + at / 4 * 16;
            v[j][quad][at % 4] = -t[args.transposed ? j * WIDTH + i : i * WIDTH + j];
        }
        stage_c(w);
        __syncthreads();
        const Tile y = product<true>(staged);
        __syncthreads();  // T and W have been read
        stage_c(y);
    }

    DEVICE void subtract() {
        for (i64 start = at.first_row; start < at.end_row; start += SLICE) {
            Tile tile = fetch_c(start);
            stage_v(start);
            __syncthreads();
            fetch_v(start + SLICE);
            if (columns > 0) tile += product<false>(staged);
#pragma unroll
            for (int i = 0; i < 16; ++i)
                if (i / 4 < columns && start + quad + QUADS * (i % 4) < at.end_row)
                    entry(start, i) = tile.columns[i / 4][i % 4];
            __syncthreads();  // the slice has been read
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) qr_update(const __grid_constant__ Arguments args) {
    const int stages = args.stages;
    if (folded_block() >= args.grid.blocks) return;
    Update update(args);
    Tile w;
    if (stages & PROJECT)
        w = update.project();
    else if (update.columns > 0)
        w = update.gather();
    if (stages & FINISH) {
        update.fetch_v(update.at.first_row);
        update.multiply_by_t(w);
        update.subtract();
    } else if (update.columns > 0) {
        update.leave(w);
    }
}
