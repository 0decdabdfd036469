// A x and x^T A x, from one reading of the lower triangle of A. It has the rows and columns from the pivot on, and x is
// zero down to the pivot.
//
// A block takes one tile of TILE x TILE, which serves for its mirror image too. A thread has 4 rows by 8 columns of it.
// A is column-major, and its columns are padded with zeros to a multiple of 4 rows.

#include "arguments/symv.cuh"
#include "exchange.cuh"

constexpr int THREADS = 2 * TILE, DOWN = TILE / 4, ACROSS = THREADS / DOWN, COLUMNS = TILE / ACROSS;

struct SymvShared {
    Four row_parts[ACROSS][DOWN];
    real column_parts[TILE][DOWN + 1];
    real form_parts[DOWN][ACROSS];
    real column_sums[TILE];
    real forms[ACROSS];
};

static_assert(sizeof(SymvShared) == SHARED_BYTES, "the planner's size is out of date");

DEVICE Four four_of_x(const real* column, int first, int pivot) {
    Four x = four_at(column + first);
#pragma unroll
    for (int i = 0; i < 4; ++i)
        x[i] = first + i > pivot ? x[i] : 0;
    return x;
}

extern "C" __global__ void __launch_bounds__(THREADS) eigh_symv(const __grid_constant__ Arguments args) {
    const int n = args.n, pivot = args.pivot, thread = threadIdx.x, first_block = pivot / TILE;
    const u32 side = args.layout.blocks - first_block, tiles = side * (side + 1) / 2, all = args.batch * tiles;
    if (folded_block() >= all) return;
    // Every other launch goes backwards, and so starts with what the last one left in the cache.
    const u32 block = pivot % 2 ? all - 1 - u32(folded_block()) : folded_block();
    const u32 matrix = block / tiles, tile = block % tiles;
    // The tiles are numbered along diagonals that wrap round.
    const int one = first_block + tile % side, other = first_block + (tile % side + tile / side) % side;
    const int block_row = max(one, other), block_column = min(one, other);
    const int down = thread % DOWN, across = thread / DOWN;
    const int row = block_row * TILE + 4 * down, column = block_column * TILE + COLUMNS * across;
    const real* const corner = args.work.get() + matrix * args.work_strides.matrix + row;
    const Exchange exchange(args.exchange.get(), args.layout, matrix);
    SymvShared& shared = *reinterpret_cast<SymvShared*>(shared_memory());

    grid_dependency_wait();
    launch_dependents();
    Four entries[COLUMNS];
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j) {
        const bool is_needed = row < n && column + j >= pivot && column + j < min(row + 4, n);
        entries[j] = is_needed ? four_at(corner + (column + j) * args.work_strides.column) : Four{};
    }
    const real* const x = exchange.column(pivot);
    const Four x_down = four_of_x(x, row, pivot);
    const Four x_across[] = {four_of_x(x, column, pivot), four_of_x(x, column + 4, pivot)};

    Four row_parts = {}, form_parts = {};
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j) {
        const real x_j = x_across[j / 4][j % 4];
        real column_part = 0;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            if (row + i >= column + j) row_parts[i] = fused(entries[j][i], x_j, row_parts[i]);
            if (row + i > column + j) column_part = fused(entries[j][i], x_down[i], column_part);
        }
        shared.column_parts[COLUMNS * across + j][down] = column_part;
        form_parts[j % 4] = fused(column_part, x_j, form_parts[j % 4]);
    }
    form_parts.add_products(row_parts, x_down);
    shared.row_parts[across][down] = row_parts;
    shared.form_parts[down][across] = form_parts.sum();
    __syncthreads();

    // The first half of the threads sum a row each, and the second half a column.
    const int own = thread % TILE;
    Four parts = {};
    if (thread < TILE) {
#pragma unroll
        for (int part = 0; part < ACROSS; ++part)
            parts[part % 4] += shared.row_parts[part][own / 4][own % 4];
    } else {
#pragma unroll
        for (int part = 0; part < DOWN; ++part)
            parts[part % 4] += shared.column_parts[own][part];
        shared.column_sums[own] = parts.sum();
    }
    if (thread < ACROSS) {
        Four form = {};
#pragma unroll
        for (int part = 0; part < DOWN; ++part)
            form[part % 4] += shared.form_parts[part][thread];
        shared.forms[thread] = form.sum();
    }
    __syncthreads();

    const bool is_on_diagonal = block_row == block_column;
    if (thread < TILE) {
        exchange.products(block_column)[block_row * TILE + own] =
            parts.sum() + (is_on_diagonal ? shared.column_sums[own] : 0);
    } else if (!is_on_diagonal) {
        exchange.products(block_row)[block_column * TILE + own] = parts.sum();
    }
    if (thread == 0) exchange.forms()[tile] = four_at(shared.forms).sum() + four_at(shared.forms + 4).sum();
}
