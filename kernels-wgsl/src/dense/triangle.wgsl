// What least squares does with R; kernels-cuda/src/dense/triangle.cu explains the method. A workgroup of GROUP has one
// vector of n entries, which stays in storage.

#include "real.wgsl"

const STEP = u32(GROUP);

var<workgroup> sums: array<real, GROUP>;
var<workgroup> peaks: array<u32, GROUP>;
// This invocation's number, and where its workgroup's R, vector and notes start.
var<private> me: u32;
var<private> first_r: u32;
var<private> first_x: u32;
var<private> first_note: u32;

fn r_index(i: u32, j: u32) -> u32 { return first_r + i + j * args.r_column_stride; }
fn r_at(i: u32, j: u32) -> real { return bitcast<real>(r[r_index(i, j)]); }
fn x_at(i: u32) -> real { return bitcast<real>(x[first_x + i]); }
fn set_x(i: u32, value: real) { x[first_x + i] = bitcast<Stored>(value); }
fn norm(j: u32) -> real { return bitcast<real>(notes[first_note + j]); }
fn exponent_of(j: u32) -> i32 { return i32(top_word(notes[first_note + args.n + j])); }

struct Combined { sum: real, peak: u32 }

// Over all invocations. It is a barrier too.
fn combine(part: real, peak: u32) -> Combined {
    sums[me] = part;
    peaks[me] = peak;
    for (var gap = STEP / 2u; gap > 0u; gap /= 2u) {
        workgroupBarrier();
        if me < gap {
            sums[me] += sums[me + gap];
            peaks[me] = max(peaks[me], peaks[me + gap]);
        }
    }
    workgroupBarrier();
    let combined = Combined(sums[0], peaks[0]);
    barrier();  // it has been read
    return combined;
}

fn length_of_x(exponent: i32) -> real {
    var squares = ZERO;
    for (var i = me; i < args.n; i += STEP) {
        let value = bitcast<real>(scale_stored(x[first_x + i], exponent));
        squares += value * value;
    }
    return root(combine(squares, 0u).sum);
}

fn unknown(j: u32) -> real {
    let z = over(x_at(j), r_at(j, j));
    return select(z, clamp(z, -VAST, VAST), args.stage == ESTIMATE);
}

// Solves in place. An entry keeps its right-hand side until the end, so one barrier serves each step.
fn substitute(transposed: bool) {
    for (var step = 0u; step < args.n; step++) {
        let j = select(args.n - 1u - step, step, transposed);
        barrier();
        let z = unknown(j);
        for (var i = me + select(0u, j + 1u, transposed); i < select(j, args.n, transposed); i += STEP) {
            set_x(i, x_at(i) - z * r_at(min(i, j), max(i, j)));
        }
    }
    barrier();
    for (var j = me; j < args.n; j += STEP) {
        set_x(j, unknown(j));
    }
}

fn start(j: u32) -> real {
    let bits = (((j + 1u) * 0x9e3779b1u) >> 7u) * 0x85ebca6bu;
    return select(ONE, -ONE, bits >= SIGN) * (ONE + real((bits >> 15u) & 0xffffu) * real(0x1p-16));
}

// Scales column j, and returns the status that it alone would give.
fn scale_column(j: u32) -> u32 {
    var peak = 0u;
    var squares = ZERO;
    var status = 0u;
    for (var i = 0u; i <= j; i++) {
        peak = max(peak, magnitude_bits(r[r_index(i, j)]));
    }
    for (var i = 0u; i <= j; i++) {
        r[r_index(i, j)] = select(Stored(), scale_stored(r[r_index(i, j)], unit_exponent(peak)), is_finite(peak));
        squares += r_at(i, j) * r_at(i, j);
    }
    if abs(r_at(j, j)) * VAST <= root(squares) {
        status = select(2u, 1u, is_finite(peak));
        r[r_index(j, j)] = bitcast<Stored>(ONE);
        squares += ONE;
    }
    notes[first_note + j] = bitcast<Stored>(root(squares));
    notes[first_note + args.n + j] = from_words(0u, u32(unit_exponent(peak)));
    return status;
}

fn largest_singular_value() -> real {
    for (var i = me; i < args.n; i += STEP) {
        var sum = ZERO;
        for (var j = i; j < args.n; j++) {
            sum += r_at(i, j) * start(j) / norm(j);
        }
        set_x(i, sum);
    }
    let before = length_of_x(0);
    var squares = ZERO;
    for (var j = me; j < args.n; j += STEP) {
        var sum = ZERO;
        for (var i = 0u; i <= j; i++) {
            sum += r_at(i, j) * x_at(i) / norm(j);
        }
        squares += sum * sum;
    }
    return max(root(combine(squares, 0u).sum) / max(before, ONE / VAST), ONE);
}

fn estimate_condition(rcond: real) -> u32 {
    var status = 0u;
    for (var j = me; j < args.n; j += STEP) {
        status = max(status, scale_column(j));
    }
    status = combine(ZERO, status).peak;
    let largest = largest_singular_value();
    for (var j = me; j < args.n; j += STEP) {
        set_x(j, start(j));
    }
    var growth = length_of_x(0);
    for (var round = 0u; round < 4u; round++) {
        let transposed = round % 2u == 0u;
        for (var j = me; j < args.n; j += STEP) {
            set_x(j, x_at(j) * select(ONE, norm(j), transposed) / growth);
        }
        substitute(transposed);
        for (var j = me; j < args.n; j += STEP) {
            set_x(j, x_at(j) * select(norm(j), ONE, transposed));
        }
        growth = length_of_x(0);
    }
    return max(status, u32(largest * growth * rcond > ONE));
}

@compute @workgroup_size(GROUP)
fn dense_triangle(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
               @builtin(local_invocation_index) thread: u32) {
    let block = folded_block(group, groups);
    if block >= args.blocks {
        return;
    }
    let matrix = block / args.sides;
    let value = bitcast<real>(from_words(args.value_low, args.value_high));
    me = thread;
    first_r = args.r / REAL_BYTES + matrix * args.r_matrix_stride;
    first_x = args.x / REAL_BYTES + block * args.x_stride;
    first_note = args.notes / REAL_BYTES + 2u * matrix * args.n;
    if args.stage == ESTIMATE {
        let found = estimate_condition(value);
        if thread == 0u {
            status[args.status / 4u + matrix] = found;
        }
        return;
    }

    var peak = 0u;
    for (var i = thread; i < args.n; i += STEP) {
        peak = max(peak, magnitude_bits(x[first_x + i]));
    }
    peak = combine(ZERO, peak).peak;
    let exponent = unit_exponent(peak);
    if args.stage == NORM {
        let result = bitcast<Stored>(scaled(length_of_x(exponent), -exponent) * value);
        if thread == 0u {
            let is_sound = status[args.status / 4u + matrix] == 0u && is_finite(peak);
            notes[args.notes / REAL_BYTES + block] = select(not_a_number(), result, is_sound);
        }
        return;
    }
    let transposed = args.stage == SOLVE_TRANSPOSED;
    for (var j = thread; j < args.n; j += STEP) {
        x[first_x + j] = scale_stored(x[first_x + j], select(exponent, exponent_of(j), transposed));
    }
    substitute(transposed);
    for (var j = thread; j < args.n; j += STEP) {
        let by = select(exponent_of(j) - exponent, 0, transposed);
        x[first_x + j] = select(not_a_number(), scale_stored(scale_stored(x[first_x + j], by / 2), by - by / 2), is_finite(peak));
    }
}
