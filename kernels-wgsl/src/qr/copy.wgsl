// Fills matrices from others, an entry to an invocation. The source is of type SOURCE, and may be the target itself.
//
// Beyond the source the entries are zero, except on a diagonal that starts in the first row below it.

const REAL = 0;
const FROM_BF16 = 1;
// What `marks` are: a value whose sign each row or column takes on, or a status that makes a matrix NaN.
const ROW_SIGNS = 1u;
const COLUMN_SIGNS = 2u;
const STATUS = 3u;

struct Arguments {
    source: u32, to: u32, marks: u32,
    batch: u32, rows: u32, columns: u32, to_matrix: u32, to_row: u32, to_column: u32,
    from_rows: u32, from_columns: u32, from_matrix: u32, from_row: u32, from_column: u32,
    upper: u32, marking: u32, marks_stride: u32, marks_step: u32, marks_count: u32, low: u32, high: u32,
}

@group(0) @binding(0) var<uniform> args: Arguments;
@group(0) @binding(1) var<storage, read_write> source: array<u32>;
@group(0) @binding(2) var<storage, read_write> to: array<Stored>;
@group(0) @binding(3) var<storage, read_write> marks: array<u32>;

const WORDS = REAL_BYTES / 4u;

fn entry(index: u32) -> Stored {
    if SOURCE == REAL {
        let at = args.source / 4u + WORDS * index;
        return from_words(source[at], source[at + WORDS - 1u]);
    }
    let at = args.source / 2u + index;
    return from_words(0u, widen_16(select(F16, BF16, SOURCE == FROM_BF16), source[at / 2u] >> (at % 2u * 16u)));
}

@compute @workgroup_size(256)
fn qr_copy(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
           @builtin(local_invocation_index) thread: u32) {
    let index = folded_block(group, groups) * 256u + thread;
    let matrix = index / (args.rows * args.columns);
    let at = index % (args.rows * args.columns);
    if matrix >= args.batch {
        return;
    }
    let by_rows = args.to_column < args.to_row;
    let i = select(at % args.rows, at / args.columns, by_rows);
    let j = select(at / args.rows, at % args.columns, by_rows);
    var x = select(Stored(), from_words(args.low, args.high), i == args.from_rows + j);
    if i < args.from_rows && j < args.from_columns && !(args.upper == 1u && i > j) {
        x = entry(matrix * args.from_matrix + i * args.from_row + j * args.from_column);
        let line = select(j, i, args.marking == ROW_SIGNS);
        if (args.marking == ROW_SIGNS || args.marking == COLUMN_SIGNS) && line < args.marks_count {
            x = signed_by(x, from_words(0u, marks[args.marks / 4u + WORDS * (matrix * args.marks_stride + line * args.marks_step + 1u) - 1u]));
        }
    }
    if args.marking == STATUS && marks[args.marks / 4u + matrix] != 0u {
        x = not_a_number();
    }
    to[args.to / REAL_BYTES + matrix * args.to_matrix + i * args.to_row + j * args.to_column] = x;
}
