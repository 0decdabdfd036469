// Fills matrices from others. The source is of type SOURCE_TYPE, and may be the target itself.
//
// A workgroup takes a tile of 1,024 entries: so many rows and columns of so many matrices, each a power of two. It reads
// them in the source's order and writes them in the target's, and they change hands in workgroup memory.

#include "real.wgsl"

const TILE_BITS = 10u;
const TILE = 1024u;
const THREADS = 128u;
const LEVEL_EXPONENT = 40;
const WORDS = REAL_BYTES / 4u;

var<workgroup> held: array<Stored, TILE + TILE / 32u>;

struct Entry { matrix: u32, i: u32, j: u32, place: u32, exists: bool }

// Entry `index` of a workgroup's tile, where neighbours take neighbouring entries of rows, or else of columns.
fn entry(block: u32, index: u32, by_rows: bool) -> Entry {
    let bits = args.row_bits + args.column_bits;
    let within = index % (1u << bits);
    let i = select(within % (1u << args.row_bits), within >> args.column_bits, by_rows);
    let j = select(within >> args.row_bits, within % (1u << args.column_bits), by_rows);
    let place = index - within + (j << args.row_bits) + i;
    let rest = block / args.tiles_down;
    let matrix = ((rest / args.tiles_across) << (TILE_BITS - bits)) + (index >> bits);
    let row = ((block % args.tiles_down) << args.row_bits) + i;
    let column = ((rest % args.tiles_across) << args.column_bits) + j;
    return Entry(matrix, row, column, place + place / 32u, matrix < args.batch && row < args.rows && column < args.columns);
}

fn in_source(at: Entry) -> bool {
    return at.exists && at.i < args.from_rows && at.j < args.from_columns && !(args.upper == 1u && at.i > at.j);
}

fn read(at: Entry) -> Stored {
    let index = at.matrix * args.from_strides_matrix + at.i * args.from_strides_row + at.j * args.from_strides_column;
    if SOURCE_TYPE == REAL {
        let word = args.source / 4u + WORDS * index;
        return from_words(source[word], source[word + WORDS - 1u]);
    }
    let half = args.source / 2u + index;
    return from_words(0u, widen_16(select(F16, BF16, SOURCE_TYPE == FROM_BF16), source[half / 2u] >> (half % 2u * 16u)));
}

fn beyond(at: Entry) -> Stored {
    if args.probes == 1u {
        return bitcast<Stored>(probe_value(at.i + at.j * args.rows));
    }
    return select(Stored(), from_words(args.diagonal_low, args.diagonal_high), at.i == at.j);
}

fn marked(at: Entry, x: Stored) -> Stored {
    let has_one_mark = args.marking == ROOT_ON_DIAGONAL || args.marking == LEVEL || args.marking == UNIT;
    let line = select(select(at.j, 0u, has_one_mark), at.i, args.marking == ROW_SIGNS);
    if line >= args.marks_count {
        return x;
    }
    let mark = marks[args.marks / REAL_BYTES + at.matrix * args.marks_stride + line * args.marks_step];
    let peak = magnitude_bits(mark);
    switch args.marking {
        case ROW_SIGNS, COLUMN_SIGNS: {
            return select(x, signed_by(x, mark), in_source(at));
        }
        case ROOT_ON_DIAGONAL: {
            return select(x, stored_root(mark), at.i == at.j);
        }
        case LEVEL: {
            return select(Stored(), scale_stored(x, unit_exponent(peak) + LEVEL_EXPONENT), is_finite(peak));
        }
        case UNIT: {
            return select(Stored(), scale_stored(x, unit_exponent(peak)), is_finite(peak));
        }
        case OVER_NORMS: {
            // Both are first brought near 1, since WGSL's division has less range than its type.
            let exponent = unit_exponent(peak);
            return bitcast<Stored>(over(bitcast<real>(scale_stored(x, exponent)), bitcast<real>(scale_stored(mark, exponent))));
        }
        case GUARD: {
            return select(Stored(), scale_stored(x, guard_exponent(peak)), is_finite(peak));
        }
        default: {
            let restored = select(not_a_number(), scale_stored(x, -guard_exponent(peak)), is_finite(peak));
            return select(restored, x, args.marking == UNGUARD_UPPER && at.i > at.j);
        }
    }
}

@compute @workgroup_size(THREADS)
fn dense_copy(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
              @builtin(local_invocation_index) thread: u32) {
    let block = folded_block(group, groups);
    for (var index = thread; index < TILE; index += THREADS) {
        let at = entry(block, index, args.from_strides_column < args.from_strides_row);
        if in_source(at) {
            held[at.place] = read(at);
        } else {
            held[at.place] = beyond(at);
        }
    }
    workgroupBarrier();
    for (var index = thread; index < TILE; index += THREADS) {
        let at = entry(block, index, args.to_strides_column < args.to_strides_row);
        if at.exists {
            let place = at.matrix * args.to_strides_matrix + at.i * args.to_strides_row + at.j * args.to_strides_column;
            to[args.to / REAL_BYTES + place] = marked(at, held[at.place]);
        }
    }
}
