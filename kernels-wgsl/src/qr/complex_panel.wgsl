// Complex Householder reflectors, one at a time, as kernels-cuda/src/qr/complex_panel.cu makes and applies them.

#include "../dense/complex.wgsl"

const THREADS = 256u;
// An invocation sums so many rows apart, so that a long sum stays accurate.
const RUN = 32u;

// What a column's lanes add up, which is two numbers of any meaning, and its diagonal entry.
struct Sums { sum: Pair, diagonal: Pair }

// An invocation's part in a column of C, which starts at `first`.
struct Column { first: u32, thread: u32, is_live: bool }

var<workgroup> parts: array<Sums, THREADS>;

fn lanes() -> u32 { return 1u << args.lane_bits; }

// The invocation's first row from `row` on.
fn first_from(own: Column, row: u32) -> u32 { return row + ((own.thread - row) & (lanes() - 1u)); }
fn has(own: Column, row: u32) -> bool { return own.is_live && first_from(own, row) == row; }

fn entry(first: u32, i: u32) -> Pair { return Pair(c[first + 2u * i], c[first + 2u * i + 1u]); }

fn store(own: Column, i: u32, z: Pair) {
    c[own.first + 2u * i] = z.x;
    c[own.first + 2u * i + 1u] = z.y;
}

fn entry_of_v(v: u32, i: u32) -> Pair {
    if FACTORS == 1 {
        return entry(v, i);
    }
    return Pair(h[v + 2u * i], h[v + 2u * i + 1u]);
}

fn boosted(z: Pair, exponent: i32) -> Pair { return Pair(scaled(z.x, exponent), scaled(z.y, exponent)); }

// Over the rows below `top`: the product with the reflector at `v`, or if it `measures` the plain and the boosted squares.
fn total(own: Column, top: u32, v: u32, measures: bool) -> Sums {
    var sums = Sums();
    if has(own, top) {
        sums.diagonal = entry(own.first, top);
    }
    let largest_boosted = Pair(root(TINY_SQUARES));
    for (var first = first_from(own, top + 1u); own.is_live && first < args.rows; first += RUN * lanes()) {
        var run = Pair();
        for (var i = first; i < min(first + RUN * lanes(), args.rows); i += lanes()) {
            let x = entry(own.first, i);
            if measures {
                run += Pair(squares_of(x), squares_of(boosted(min(abs(x), largest_boosted), BOOST)));
            } else {
                run += times(conjugate(entry_of_v(v, i)), x);
            }
        }
        sums.sum += run;
    }
    let lane = own.thread % lanes();
    parts[own.thread] = sums;
    for (var half = lanes() / 2u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if lane < half {
            let other = parts[own.thread + half];
            sums = Sums(sums.sum + other.sum, sums.diagonal + other.diagonal);
            parts[own.thread] = sums;
        }
    }
    workgroupBarrier();
    sums = parts[own.thread - lane];
    workgroupBarrier();  // it has been read
    return sums;
}

// Applies I - factor v v^H, where v has its implied 1 in row `top`.
fn apply_reflector(own: Column, v: u32, top: u32, factor: Pair) {
    let found = total(own, top, v, false);
    let weight = -times(factor, found.diagonal + found.sum);
    if has(own, top) {
        store(own, top, found.diagonal + weight);
    }
    for (var i = first_from(own, top + 1u); own.is_live && i < args.rows; i += lanes()) {
        store(own, i, entry(own.first, i) + times(weight, entry_of_v(v, i)));
    }
}

// Makes the column the reflector that leaves only a real entry in row `top`, and returns its tau.
fn become_reflector(own: Column, top: u32) -> Pair {
    let found = total(own, top, 0u, true);
    var result = Pair();
    if own.is_live && (found.sum.y > ZERO || found.diagonal.y != ZERO) {
        let is_tiny = found.sum.x + squares_of(found.diagonal) < TINY_SQUARES;
        let boost = select(0, BOOST, is_tiny);
        let alpha = boosted(found.diagonal, boost);
        let beta = -with_sign(root(squares_of(alpha) + select(found.sum.x, found.sum.y, is_tiny)), alpha.x);
        let gap = Pair(alpha.x - beta, alpha.y);
        let inverse = conjugate(gap) * over(ONE, squares_of(gap));
        for (var i = first_from(own, top + 1u); i < args.rows; i += lanes()) {
            store(own, i, times(boosted(entry(own.first, i), boost), inverse));
        }
        if has(own, top) {
            store(own, top, Pair(scaled(beta, -boost), ZERO));
        }
        result = -Pair(over(gap.x, beta), over(gap.y, beta));
    }
    return result;
}

@compute @workgroup_size(THREADS)
fn qr_complex_panel(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                    @builtin(local_invocation_index) thread: u32) {
    let index = folded_block(group, groups) * (THREADS / lanes()) + thread / lanes();
    let matrix = index / args.column_slots;
    let column = index % args.column_slots;
    let exists = matrix < args.batch && column < args.columns;
    let first = args.c / REAL_BYTES + matrix * args.c_strides_matrix + column * args.c_strides_column;
    let reflectors = select(args.h, args.c, FACTORS == 1) / REAL_BYTES + matrix * args.h_strides_matrix;
    let taus = args.tau / REAL_BYTES + matrix * args.tau_stride;

    for (var turn = args.first_step; turn < args.end_step; turn++) {
        if FACTORS == 0 || turn > 0u {
            let j = select(select(args.reflectors - 1u - turn, turn, args.adjoint == 1u), turn - 1u, FACTORS == 1);
            let own = Column(first, thread, exists && (FACTORS == 0 || column > j));
            var factor = Pair();
            if own.is_live {
                factor = Pair(tau[taus + 2u * j], tau[taus + 2u * j + 1u]);
            }
            apply_reflector(own, reflectors + j * args.h_strides_column, j, select(factor, conjugate(factor), args.adjoint == 1u));
        }
        if FACTORS == 1 && turn < args.reflectors {
            let own = Column(first, thread, exists && column == turn);
            let factor = become_reflector(own, turn);
            if has(own, turn) {
                tau[taus + 2u * turn] = factor.x;
                tau[taus + 2u * turn + 1u] = factor.y;
            }
            barrier();  // the other columns can read it
        }
    }
}
