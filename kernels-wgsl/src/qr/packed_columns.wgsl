// Tiny matrices in workgroup memory, laid out as kernels-cuda/src/qr/packed_columns.cuh says.
//
// Every column is scaled, on its bits, so that none is subnormal. One that is not finite is factored as zeros, and has
// SPOILED for its exponent.

#include "../dense/real.wgsl"

const THREADS = 128u;
const SPOILED = 1 << 20u;

var<workgroup> held: array<Stored, CAPACITY>;

// This invocation's matrix among the workgroup's, and its number among that matrix's invocations.
var<private> place: u32;
var<private> own: u32;
var<private> first_matrix: u32;
var<private> matrices: u32;
var<private> live: bool;

fn take_place(block: u32, thread: u32) {
    place = thread / args.packing_width;
    own = thread % args.packing_width;
    first_matrix = block * args.packing_together;
    matrices = min(args.packing_batch - min(first_matrix, args.packing_batch), args.packing_together);
    live = place < matrices;
}

fn column_of(matrix: u32, j: u32) -> u32 { return matrix * args.packing_matrix_pitch + j * args.packing_pitch; }
fn column(j: u32) -> u32 { return column_of(place, j); }
fn passing() -> u32 { return column(args.packing_held + own); }
fn value(at: u32) -> real { return bitcast<real>(held[at]); }
fn put(at: u32, new_value: real) { held[at] = bitcast<Stored>(new_value); }
fn exponent_of(at: u32) -> i32 { return i32(top_word(held[at + args.packing_m + 1u])); }

// An entry of one of the workgroup's matrices, and its offset in storage.
struct Entry { place: u32, i: u32, j: u32, offset: u32 }

// Neighbouring indices give neighbouring entries. The strides are those of a matrix, a row and a column.
fn entry(index: u32, strides: vec3u, rows: u32, columns: u32) -> Entry {
    let within = index % (rows * columns);
    let by_rows = strides.z < strides.y;
    let at = vec3(index / (rows * columns), select(within % rows, within / columns, by_rows), select(within / rows, within % columns, by_rows));
    return Entry(at.x, at.y, at.z, dot(at + vec3(first_matrix, 0u, 0u), strides));
}

fn product(left: u32, right: u32, first: u32, end: u32) -> real {
    var sum = ZERO;
    for (var i = first; i < end; i++) {
        sum += value(left + i) * value(right + i);
    }
    return sum;
}

fn peak_of(at: u32, first: u32, end: u32) -> u32 {
    var peak = 0u;
    for (var i = first; i < end; i++) {
        peak = max(peak, magnitude_bits(held[at + i]));
    }
    return peak;
}

fn scale(at: u32, first: u32, end: u32, exponent: i32) {
    for (var i = first; i < end && exponent != 0; i++) {
        held[at + i] = select(scale_stored(held[at + i], exponent), Stored(), exponent == SPOILED);
    }
}

// Returns whether the column was finite.
fn guard(at: u32) -> bool {
    let peak = peak_of(at, 0u, args.packing_m);
    let exponent = select(SPOILED, unit_exponent(peak), is_finite(peak));
    scale(at, 0u, args.packing_m, exponent);
    held[at + args.packing_m + 1u] = from_words(0u, u32(exponent));
    return is_finite(peak);
}

// Turns rows j.. of the column at `at` into a reflector.
fn make_reflector(at: u32, j: u32) {
    let m = args.packing_m;
    let below = peak_of(at, j + 1u, m);
    put(at + m, ZERO);
    if (below >> FRACTION_BITS) == 0u {
        return;
    }
    let exponent = unit_exponent(max(below, magnitude_bits(held[at + j])));
    scale(at, j, m, exponent);
    let top = value(at + j);
    let norm = with_sign(root(product(at, at, j, m)), top);
    let inverse = over(ONE, top + norm);
    for (var i = j + 1u; i < m; i++) {
        put(at + i, value(at + i) * inverse);
    }
    put(at + j, scaled(-norm, -exponent));
    put(at + m, ONE + over(top, norm));
}

fn reflect_by(at: u32, j: u32) {
    let v = column(j);
    let weight = value(v + args.packing_m) * (value(at + j) + product(v, at, j + 1u, args.packing_m));
    put(at + j, value(at + j) - weight);
    for (var i = j + 1u; i < args.packing_m; i++) {
        put(at + i, value(at + i) - weight * value(v + i));
    }
}

// Applies reflector j to this invocation's columns after it, up to `end`.
fn reflect_later(j: u32, end: u32) {
    for (var later = own; live && later < end; later += args.packing_width) {
        if later > j {
            reflect_by(column(later), j);
        }
    }
}

// Factors the first k columns, and leaves R scaled. Returns whether this invocation's were finite.
fn factor(k: u32) -> bool {
    var finite = true;
    workgroupBarrier();  // they are loaded
    for (var j = own; live && j < k; j += args.packing_width) {
        finite = guard(column(j)) && finite;
    }
    for (var j = 0u; j < k; j++) {
        if live && j % args.packing_width == own {
            make_reflector(column(j), j);
        }
        workgroupBarrier();
        reflect_later(j, k);
    }
    return finite;
}
