// Fills matrices from others. The source is of type SOURCE_TYPE, and may be the target itself.
//
// A block takes a tile of 1,024 entries: so many rows and columns of so many matrices, each a power of two. It reads
// them in the source's order and writes them in the target's, and they change hands in shared memory.

#include "arguments/copy.cuh"

constexpr int TILE_BITS = 10, THREADS = 128, EACH = (1 << TILE_BITS) / THREADS;
// A large matrix's tiles are square.
constexpr int SIDE = 1 << TILE_BITS / 2;
constexpr int LEVEL_EXPONENT = 40;

// An entry, or the step from one to another, counted within a tile.
struct Entry {
    int matrix, i, j;

    DEVICE Entry operator+(const Entry& step) const { return {matrix + step.matrix, i + step.i, j + step.j}; }
    DEVICE i64 offset(const Strides& strides) const { return place_of(strides, matrix, i, j); }
};

// What is left of `count` from `first` on, as far as a tile can tell.
DEVICE int left(i64 count, i64 first) { return max(min(count - first, i64(1 << TILE_BITS)), i64(-(1 << TILE_BITS))); }

DEVICE bool is_by_rows(const Strides& strides) { return strides.column < strides.row; }

// Most of a large matrix's tiles are WHOLE: square, and with every entry in the source. They are spared the checks.
template <bool WHOLE>
struct Tile {
    const Arguments& args;
    const int row_bits = WHOLE ? TILE_BITS / 2 : args.row_bits, column_bits = WHOLE ? TILE_BITS / 2 : args.column_bits;
    const int bits = row_bits + column_bits;
    const u32 block = folded_block(), rest = block / u32(args.tiles_down), stack = rest / u32(args.tiles_across);
    const i64 first_matrix = i64(stack) << (TILE_BITS - bits);
    const i64 first_row = i64(block - rest * u32(args.tiles_down)) << row_bits;
    const i64 first_column = i64(rest - stack * u32(args.tiles_across)) << column_bits;
    const int matrices = left(args.batch, first_matrix);
    const int rows = left(args.rows, first_row), columns = left(args.columns, first_column);
    const int from_rows = min(rows, left(args.from_rows, first_row));
    const int from_columns = min(columns, left(args.from_columns, first_column));
    const int right_of_diagonal = left(first_column, first_row);

    DEVICE Entry entry(int index, bool by_rows) const {
        const int within = index & ((1 << bits) - 1), line_bits = by_rows ? column_bits : row_bits;
        const int along = within & ((1 << line_bits) - 1), line = within >> line_bits;
        return {index >> bits, by_rows ? line : along, by_rows ? along : line};
    }

    // Calls visit(turn, entry, offset) on this thread's entries of an array, in which neighbours take neighbouring
    // ones. The thread and the turn give different bits of an index, so their shares add, and only one differs among
    // threads.
    template <typename Visit>
    DEVICE void each_entry(const Strides& strides, Visit visit) const {
        const Entry own = entry(threadIdx.x, is_by_rows(strides));
        const i64 offset = place_of(strides, first_matrix, first_row, first_column) + own.offset(strides);
#pragma unroll
        for (int turn = 0; turn < EACH; ++turn) {
            const Entry step = entry(turn * THREADS, is_by_rows(strides));
            visit(turn, own + step, offset + step.offset(strides));
        }
    }

    DEVICE i64 row(const Entry& at) const { return first_row + at.i; }
    DEVICE i64 column(const Entry& at) const { return first_column + at.j; }
    DEVICE bool is_below(const Entry& at) const { return at.i > at.j + right_of_diagonal; }
    DEVICE bool is_on_diagonal(const Entry& at) const { return at.i == at.j + right_of_diagonal; }
    DEVICE bool exists(const Entry& at) const {
        return WHOLE || (at.matrix < matrices) & (at.i < rows) & (at.j < columns);
    }

    DEVICE bool in_source(const Entry& at) const {
        return WHOLE ||
               (at.matrix < matrices) & (at.i < from_rows) & (at.j < from_columns) & !(args.upper && is_below(at));
    }

    DEVICE bool is_whole() const {
        const Entry last = {0, SIDE - 1, SIDE - 1}, lowest = {0, SIDE - 1, 0};
        return row_bits == TILE_BITS / 2 && column_bits == TILE_BITS / 2 && in_source(last) && in_source(lowest);
    }

    // Its place in shared memory, where a pad after each 32 keeps rows and columns in different banks.
    DEVICE real& held(const Entry& at) const {
        const u32 place = (at.matrix << bits) + (at.j << row_bits) + at.i;
        return reinterpret_cast<real*>(shared_memory())[place + place / 32];
    }

    DEVICE real read(i64 offset) const {
        if constexpr (SOURCE_TYPE == REAL) return reinterpret_cast<const real*>(args.source.get())[offset];
        const u32 bits = reinterpret_cast<const u16*>(args.source.get())[offset];
        return SOURCE_TYPE == FROM_BF16 ? widen_16<BF16>(bits) : widen_16<F16>(bits);
    }

    DEVICE real mark_of(const Entry& at, i64 line) const {
        return args.marks.get()[(first_matrix + at.matrix) * args.marks_stride + line * args.marks_step];
    }

    // Whether this thread's entries of a whole tile have guards that change nothing, as nearly all do.
    DEVICE bool has_idle_guards() const {
        const bool guards = args.marking == GUARD || args.marking == UNGUARD || args.marking == UNGUARD_UPPER;
        if (!guards || first_column + SIDE > args.marks_count) return false;
        bool are_idle = true;
        each_entry(args.to_strides, [&](int, const Entry& at, i64) {
            are_idle &= needs_no_guard(magnitude_bits(mark_of(at, column(at))));
        });
        return are_idle;
    }

    DEVICE real marked(const Entry& at, real x) const {
        const bool has_one_mark = args.marking == ROOT_ON_DIAGONAL || args.marking == LEVEL || args.marking == UNIT;
        const i64 line = args.marking == ROW_SIGNS ? row(at) : has_one_mark ? 0 : column(at);
        if (line >= args.marks_count) return x;
        const real mark = mark_of(at, line);
        const u32 peak = magnitude_bits(mark);
        switch (args.marking) {
            case ROW_SIGNS:
            case COLUMN_SIGNS:
                return in_source(at) && top_word(mark) >> 31 ? -x : x;
            case ROOT_ON_DIAGONAL:
                return is_on_diagonal(at) ? root(mark) : x;
            case LEVEL:
                return is_finite(peak) ? scale_by(x, unit_exponent(peak) + LEVEL_EXPONENT) : 0;
            case UNIT:
                return is_finite(peak) ? scale_by(x, unit_exponent(peak)) : 0;
            case OVER_NORMS:
                return x / mark;
            case GUARD:
                return is_finite(peak) ? scale_by(x, guard_exponent(peak)) : 0;
            default:
                if (args.marking == UNGUARD_UPPER && is_below(at)) return x;
                return is_finite(peak) ? scale_by(x, -guard_exponent(peak)) : not_a_number();
        }
    }

    // Leaves this thread with its entries in the target's order.
    DEVICE void load(real (&values)[EACH]) const {
        const real diagonal = from_words(args.diagonal.low, args.diagonal.high);
        each_entry(args.from_strides, [&](int turn, const Entry& at, i64 offset) {
            values[turn] = is_on_diagonal(at) ? diagonal : 0;
            if (in_source(at)) values[turn] = read(offset);
        });
        if (is_by_rows(args.from_strides) == is_by_rows(args.to_strides)) return;
        each_entry(args.from_strides, [&](int turn, const Entry& at, i64) { held(at) = values[turn]; });
        __syncthreads();
        each_entry(args.to_strides, [&](int turn, const Entry& at, i64) { values[turn] = held(at); });
    }

    DEVICE void store(const real (&values)[EACH]) const {
        real* const to = args.to.get();
        each_entry(args.to_strides, [&](int turn, const Entry& at, i64 offset) {
            if (exists(at)) to[offset] = values[turn];
        });
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) dense_copy(const __grid_constant__ Arguments args) {
    const Tile<false> tile{args};
    const Tile<true> whole{args};
    real values[EACH];
    if (tile.is_whole()) {
        whole.load(values);
        if (args.marks_count == 0 || whole.has_idle_guards()) return whole.store(values);
    } else {
        tile.load(values);
    }
    if (args.probes || args.marks_count > 0) {
        tile.each_entry(args.to_strides, [&](int turn, const Entry& at, i64) {
            if (args.probes && !tile.in_source(at))
                values[turn] = probe_value(tile.row(at) + tile.column(at) * args.rows);
            if (tile.exists(at)) values[turn] = tile.marked(at, values[turn]);
        });
    }
    tile.store(values);
}
