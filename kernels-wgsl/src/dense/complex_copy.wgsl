// Fills complex matrices from others, as crates/dense/src/steps/complex_copy.rs describes. An invocation has one entry,
// and neighbours have neighbours in the target.

#include "complex.wgsl"

const THREADS = 256u;

alias StoredPair = vec2<Stored>;

fn negated(x: Stored) -> Stored { return x ^ from_words(0u, SIGN); }
fn value_of(z: StoredPair) -> Pair { return Pair(bitcast<real>(z.x), bitcast<real>(z.y)); }
fn stored(z: Pair) -> StoredPair { return StoredPair(bitcast<Stored>(z.x), bitcast<Stored>(z.y)); }

fn scale_pair(z: StoredPair, exponent: i32) -> StoredPair {
    return StoredPair(scale_stored(z.x, exponent), scale_stored(z.y, exponent));
}

fn read(matrix: u32, i: u32, j: u32) -> StoredPair {
    let at = args.source / REAL_BYTES + matrix * args.source_side_strides_matrix + i * args.source_side_strides_row
        + j * args.source_side_strides_column;
    let im = select(Stored(), source[at + args.source_side_has_imaginary_parts], args.source_side_has_imaginary_parts == 1u);
    return StoredPair(source[at], select(im, negated(im), args.conjugates == 1u));
}

fn marked(x: StoredPair, matrix: u32, i: u32, j: u32) -> StoredPair {
    let line = select(j, i, args.marking == ROW_FACTORS || args.marking == ROW_PHASES);
    if line >= args.marks_side_rows {
        return x;
    }
    let at = args.marks / REAL_BYTES + matrix * args.marks_side_strides_matrix + line * args.marks_side_strides_row;
    let im = select(Stored(), marks[at + args.marks_side_has_imaginary_parts], args.marks_side_has_imaginary_parts == 1u);
    let mark = StoredPair(marks[at], im);
    let peak = max(magnitude_bits(mark.x), magnitude_bits(mark.y));
    switch args.marking {
        case ROW_FACTORS: {
            return stored(times(value_of(x), value_of(mark)));
        }
        case ROW_PHASES: {
            if magnitude_bits(mark.y) == 0u {
                return StoredPair(signed_by(x.x, mark.x), signed_by(x.y, mark.x));
            }
            let unit = value_of(scale_pair(mark, unit_exponent(peak)));
            return stored(times(value_of(x), conjugate(unit) * over(ONE, root(squares_of(unit)))));
        }
        case TO_UNIT: {
            return select(StoredPair(), scale_pair(x, unit_exponent(peak)), is_finite(peak));
        }
        default: {
            return select(select(StoredPair(not_a_number()), scale_pair(x, -unit_exponent(peak)), is_finite(peak)), x, i > j);
        }
    }
}

@compute @workgroup_size(THREADS)
fn dense_complex_copy(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                      @builtin(local_invocation_index) thread: u32) {
    let by_rows = args.to_side_strides_column < args.to_side_strides_row;
    let index = folded_block(group, groups) * THREADS + thread;
    let line_length = select(args.to_side_rows, args.to_side_columns, by_rows);
    let lines = select(args.to_side_columns, args.to_side_rows, by_rows);
    let matrix = index / line_length / lines;
    let i = select(index % line_length, index / line_length % lines, by_rows);
    let j = select(index / line_length % lines, index % line_length, by_rows);
    if matrix >= args.batch {
        return;
    }

    let is_masked = (args.form == UPPER && i > j) || (args.form == LOWER && i < j);
    var x = StoredPair();
    if i == j && args.diagonal != KEPT {
        if args.diagonal == ONES {
            x = marked(stored(Pair(ONE, ZERO)), matrix, i, j);
        }
    } else if !is_masked && i < args.source_side_rows && j < args.source_side_columns {
        x = marked(read(matrix, i, j), matrix, i, j);
    }
    let at = args.to / REAL_BYTES + matrix * args.to_side_strides_matrix + i * args.to_side_strides_row
        + j * args.to_side_strides_column;
    to[at] = x.x;
    if args.to_side_has_imaginary_parts == 1u {
        to[at + 1u] = x.y;
    }
    if args.twin > 0u {
        to[at + args.twin] = negated(x.y);
        to[at + args.twin + 1u] = x.x;
    }
}
