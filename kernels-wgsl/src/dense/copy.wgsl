// Fills matrices from others, an entry to an invocation. The source is of type SOURCE_TYPE, and may be the target itself.
//
// Beyond the source the entries are zero, except on a diagonal that starts in the first row below it.

#include "real.wgsl"

const WORDS = REAL_BYTES / 4u;

fn entry(index: u32) -> Stored {
    if SOURCE_TYPE == REAL {
        let at = args.source / 4u + WORDS * index;
        return from_words(source[at], source[at + WORDS - 1u]);
    }
    let at = args.source / 2u + index;
    return from_words(0u, widen_16(select(F16, BF16, SOURCE_TYPE == FROM_BF16), source[at / 2u] >> (at % 2u * 16u)));
}

@compute @workgroup_size(256)
fn dense_copy(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
           @builtin(local_invocation_index) thread: u32) {
    let index = folded_block(group, groups) * 256u + thread;
    let matrix = index / (args.rows * args.columns);
    let at = index % (args.rows * args.columns);
    if matrix >= args.batch {
        return;
    }
    let by_rows = args.to_strides_column < args.to_strides_row;
    let i = select(at % args.rows, at / args.columns, by_rows);
    let j = select(at / args.rows, at % args.columns, by_rows);
    var x = select(Stored(), from_words(args.diagonal_low, args.diagonal_high), i == args.from_rows + j);
    if i < args.from_rows && j < args.from_columns && !(args.upper == 1u && i > j) {
        x = entry(matrix * args.from_strides_matrix + i * args.from_strides_row + j * args.from_strides_column);
        let line = select(j, i, args.marking == ROW_SIGNS);
        if (args.marking == ROW_SIGNS || args.marking == COLUMN_SIGNS) && line < args.marks_count {
            x = signed_by(x, from_words(0u, marks[args.marks / 4u + WORDS * (matrix * args.marks_stride + line * args.marks_step + 1u) - 1u]));
        }
    }
    if args.marking == STATUS && marks[args.marks / 4u + matrix] != 0u {
        x = not_a_number();
    }
    to[args.to / REAL_BYTES + matrix * args.to_strides_matrix + i * args.to_strides_row + j * args.to_strides_column] = x;
}
