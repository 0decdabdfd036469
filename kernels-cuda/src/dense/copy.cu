// Fills matrices from others, an entry to a thread. The source is of type SOURCE_TYPE, and may be the target itself.
//
// Beyond the source the entries are zero, except on a diagonal that starts in the first row below it.

#include "arguments/copy.cuh"

extern "C" __global__ void __launch_bounds__(256) dense_copy(const Arguments args) {
    const i64 index = folded_block() * 256 + threadIdx.x, matrix = index / (args.rows * args.columns),
              at = index % (args.rows * args.columns);
    if (matrix >= args.batch) return;
    const bool by_rows = args.to_strides.column < args.to_strides.row;
    const i64 i = by_rows ? at / args.columns : at % args.rows, j = by_rows ? at % args.columns : at / args.rows;
    real x = i - args.from_rows == j ? from_words(args.diagonal.low, args.diagonal.high) : 0;
    if (i < args.from_rows && j < args.from_columns && !(args.upper && i > j)) {
        const i64 from = place_of(args.from_strides, matrix, i, j), line = args.marking == ROW_SIGNS ? i : j;
        if constexpr (SOURCE_TYPE == REAL)
            x = reinterpret_cast<const real*>(args.source.get())[from];
        else
            x = widen_16<SOURCE_TYPE == FROM_BF16 ? BF16 : F16>(reinterpret_cast<const u16*>(args.source.get())[from]);
        const bool is_signed = (args.marking == ROW_SIGNS || args.marking == COLUMN_SIGNS) && line < args.marks_count;
        if (is_signed && top_word(reinterpret_cast<const real*>(
                             args.marks.get())[matrix * args.marks_stride + line * args.marks_step]) >>
                             31)
            x = -x;
    }
    if (args.marking == STATUS && reinterpret_cast<const int*>(args.marks.get())[matrix]) x = not_a_number();
    args.to.get()[place_of(args.to_strides, matrix, i, j)] = x;
}
