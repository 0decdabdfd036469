// Fills matrices from others. The source is of type SOURCE_TYPE, and may be the target itself.
//
// A block takes a tile of 1,024 entries: so many rows and columns of so many matrices, each a power of two. It reads
// them in the source's order and writes them in the target's, and they change hands in shared memory.

#include "arguments/copy.cuh"

constexpr int TILE_BITS = 10, THREADS = 256, EACH = (1 << TILE_BITS) / THREADS;
constexpr int LEVEL_EXPONENT = 40;

struct Entry {
    i64 matrix, i, j;
    int place;  // in shared memory
    bool exists;
};

struct Tile {
    const Arguments& args;
    const int row_bits = args.row_bits, column_bits = args.column_bits;
    const u32 down = folded_block() % args.tiles_down, rest = folded_block() / args.tiles_down;
    const u32 across = rest % u32(args.tiles_across), stack = rest / u32(args.tiles_across);

    // This thread's entry `turn`, where neighbours take neighbouring entries of an array with these strides.
    DEVICE Entry entry(int turn, const Strides& strides) const {
        const int index = turn * THREADS + threadIdx.x, within = index & (1 << row_bits + column_bits) - 1;
        const bool by_rows = strides.column < strides.row;
        const int i = by_rows ? within >> column_bits : within & (1 << row_bits) - 1;
        const int j = by_rows ? within & (1 << column_bits) - 1 : within >> row_bits;
        const int place = index - within + (j << row_bits) + i;
        const i64 matrix = (i64(stack) << TILE_BITS - row_bits - column_bits) + (index >> row_bits + column_bits);
        const i64 row = (i64(down) << row_bits) + i, column = (i64(across) << column_bits) + j;
        return {matrix, row, column, place + place / 32,
                matrix < args.batch && row < args.rows && column < args.columns};
    }

    DEVICE bool in_source(const Entry& at) const {
        return at.exists && at.i < args.from_rows && at.j < args.from_columns && !(args.upper && at.i > at.j);
    }

    DEVICE real read(const Entry& at) const {
        const i64 from = place_of(args.from_strides, at.matrix, at.i, at.j);
        if constexpr (SOURCE_TYPE == REAL) return reinterpret_cast<const real*>(args.source.get())[from];
        const u32 bits = reinterpret_cast<const u16*>(args.source.get())[from];
        return SOURCE_TYPE == FROM_BF16 ? widen_16<BF16>(bits) : widen_16<F16>(bits);
    }

    DEVICE real beyond(const Entry& at) const {
        if (args.probes) return probe_value(at.i + at.j * args.rows);
        return at.i == at.j ? from_words(args.diagonal.low, args.diagonal.high) : 0;
    }

    DEVICE real marked(const Entry& at, real x) const {
        const i64 line = args.marking == ROW_SIGNS                                   ? at.i
                         : args.marking == ROOT_ON_DIAGONAL || args.marking == LEVEL ? 0
                                                                                     : at.j;
        if (line >= args.marks_count) return x;
        const real mark = args.marks.get()[at.matrix * args.marks_stride + line * args.marks_step];
        const u32 peak = magnitude_bits(mark);
        switch (args.marking) {
            case ROW_SIGNS:
            case COLUMN_SIGNS:
                return in_source(at) && top_word(mark) >> 31 ? -x : x;
            case ROOT_ON_DIAGONAL:
                return at.i == at.j ? root(mark) : x;
            case LEVEL:
                return is_finite(peak) ? scale_by(x, unit_exponent(peak) + LEVEL_EXPONENT) : 0;
            case OVER_NORMS:
                return x / mark;
            case GUARD:
                return is_finite(peak) ? scale_by(x, guard_exponent(peak)) : 0;
            default:
                if (args.marking == UNGUARD_UPPER && at.i > at.j) return x;
                return is_finite(peak) ? scale_by(x, -guard_exponent(peak)) : not_a_number();
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) dense_copy(const __grid_constant__ Arguments args) {
    const Tile tile{args};
    real* const held = reinterpret_cast<real*>(shared_memory());
    real values[EACH];
#pragma unroll
    for (int turn = 0; turn < EACH; ++turn) {
        const Entry at = tile.entry(turn, args.from_strides);
        values[turn] = tile.in_source(at) ? tile.read(at) : tile.beyond(at);
    }
#pragma unroll
    for (int turn = 0; turn < EACH; ++turn)
        held[tile.entry(turn, args.from_strides).place] = values[turn];
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < EACH; ++turn) {
        const Entry at = tile.entry(turn, args.to_strides);
        if (at.exists)
            args.to.get()[place_of(args.to_strides, at.matrix, at.i, at.j)] = tile.marked(at, held[at.place]);
    }
}
