// Brings tiles of a product's operand to shared memory. An operand is seen as rows by K, so B is given transposed.
#pragma once

#if TENSOR_CORES
#include "../ptx.cuh"
#endif

// DEPTH is the part of K that it holds. Its lines are padded so that a warp's fragment, 8 rows by 4 of K, lies in
// different banks.
template <int ROWS, int DEPTH, bool K_MAJOR>
struct Tile {
    static constexpr int LINES = K_MAJOR ? ROWS : DEPTH, LENGTH = K_MAJOR ? DEPTH : ROWS;
    alignas(16) real lines[LINES][LENGTH + (K_MAJOR ? 4 : 32 / sizeof(real))];

    DEVICE real operator()(int row, int k) const { return K_MAJOR ? lines[row][k] : lines[k][row]; }
};

// The rows of an operand from `first_row` on, for the block's first THREADS.
template <int ROWS, int DEPTH, bool K_MAJOR, int THREADS>
struct Loader {
    using Target = Tile<ROWS, DEPTH, K_MAJOR>;
    static constexpr int VECTOR = 16 / sizeof(real);

    const Operand& operand;
    const real* first;
    i64 first_row;
    int rows;
    bool has_vectors;

    DEVICE Loader(const real* data, const Operand& operand, i64 matrix, i64 first_row, i64 all_rows)
        : operand(operand),
          first(data + place_of(operand.strides, matrix, first_row, 0)),
          first_row(first_row),
          rows(min(all_rows - first_row, i64(ROWS))),
          has_vectors(along() == 1 && across() % VECTOR == 0 && u64(first) % 16 == 0) {}

    // The strides within a line, and from one to the next.
    DEVICE i64 along() const { return K_MAJOR ? operand.strides.column : operand.strides.row; }
    DEVICE i64 across() const { return K_MAJOR ? operand.strides.row : operand.strides.column; }

    // Leaves out the parts of K where all these rows are zero.
    DEVICE void narrow(i64& first_k, i64& end_k) const {
        if (operand.form == UPPER) first_k = max(first_k, first_row);
        if (operand.form == LOWER) end_k = min(end_k, first_row + ROWS);
    }

    // Starts to load the tile at `k`, with zeros from `end_k` on and beyond the last row.
    DEVICE void load(Target& tile, i64 k, i64 end_k) const {
        const int depth = min(end_k - k, i64(DEPTH));
        const int lines = K_MAJOR ? rows : depth, length = K_MAJOR ? depth : rows;
        const real* const corner = first + k * operand.strides.column;
        // How far the tile's corner lies to the right of the diagonal.
        const int offset = max(min(k - first_row, i64(ROWS)), i64(-DEPTH));
        const bool meets_diagonal = operand.form != GENERAL && offset > -DEPTH && offset < ROWS;
#if TENSOR_CORES
        if (has_vectors && !meets_diagonal) {
            constexpr int VECTORS = Target::LENGTH / VECTOR, STEP = THREADS / VECTORS;
            const int line = threadIdx.x / VECTORS, at = threadIdx.x % VECTORS * VECTOR;
            const u32 bytes = max(min(length - at, VECTOR), 0) * sizeof(real);
            const real* from = corner + line * across() + at;
#pragma unroll
            for (int more = 0; more < Target::LINES; more += STEP, from += STEP * across())
                cp_async_padded<16>(&tile.lines[line + more][at], from, line + more < lines ? bytes : 0);
            return;
        }
#endif
        constexpr int STEP = THREADS / Target::LENGTH;
        const int at = threadIdx.x % Target::LENGTH;
        const real* from = corner + threadIdx.x / Target::LENGTH * across() + at * along();
#if TENSOR_CORES
        // A matrix of odd height has no vectors, and its whole tiles need no checks.
        if (!meets_diagonal && lines == Target::LINES) {
            real* const to = &tile.lines[threadIdx.x / Target::LENGTH][at];
            const u32 bytes = at < length ? sizeof(real) : 0;
#pragma unroll 8
            for (int more = 0; more < Target::LINES; more += STEP, from += STEP * across())
                cp_async_padded<sizeof(real)>(to + more * (sizeof(tile.lines[0]) / sizeof(real)), from, bytes);
            return;
        }
#endif
#pragma unroll 4
        for (int line = threadIdx.x / Target::LENGTH; line < Target::LINES; line += STEP, from += STEP * across()) {
            const int right = offset + (K_MAJOR ? at - line : line - at);
            const bool exists = line < lines && at < length;
            const bool is_zero = !exists || (meets_diagonal && (operand.form == LOWER ? right > 0 : right < 0));
            if (exists && meets_diagonal && right == 0 && operand.unit) {
                tile.lines[line][at] = 1;
                continue;
            }
#if TENSOR_CORES
            cp_async_padded<sizeof(real)>(&tile.lines[line][at], from, is_zero ? 0 : sizeof(real));
#else
            tile.lines[line][at] = is_zero ? 0 : *from;
#endif
        }
    }
};
