// Solves tiny least-squares problems in one dispatch, as kernels-cuda/src/qr/packed_lstsq.cu does.

#include "packed_columns.wgsl"

fn ridge_root() -> Stored {
    if args.has_ridges == 1u {
        return stored_root(ridges[args.ridges / REAL_BYTES + (first_matrix + place) * args.ridges_stride]);
    }
    return from_words(args.ridge_root_low, args.ridge_root_high);
}

fn solve(at: u32) {
    for (var left = args.packing_held; left > 0u; left--) {
        let j = left - 1u;
        let unknown = over(value(at + j), value(column(j) + j));
        put(at + j, unknown);
        for (var i = 0u; i < j; i++) {
            put(at + i, value(at + i) - unknown * value(column(j) + i));
        }
    }
}

fn solve_transposed(at: u32) {
    for (var j = 0u; j < args.packing_held; j++) {
        put(at + j, over(value(at + j) - product(column(j), at, 0u, j), value(column(j) + j)));
    }
}

fn apply_q(at: u32, transposed: bool) {
    for (var step = 0u; step < args.packing_held; step++) {
        reflect_by(at, select(args.packing_held - 1u - step, step, transposed));
    }
}

fn squares_of_column(j: u32) -> real { return product(column(j), column(j), 0u, j + 1u); }

// With D the norms of R's columns, it takes a probe through the inverse of R D^-1 and then through the matrix itself.
fn is_ill_conditioned(at: u32) -> bool {
    let n = args.packing_held;
    for (var j = 0u; j < n; j++) {
        // WGSL does not promise Inf where a probe overflows, so a diagonal entry that could cause that is flagged here.
        if unit_exponent(magnitude_bits(held[column(j) + j])) > GUARDED.y {
            return true;
        }
        put(at + j, probe_value(j) * root(squares_of_column(j)));
    }
    var squares = vec4<real>();
    solve_transposed(at);
    squares.x = product(at, at, 0u, n);
    solve(at);
    for (var j = 0u; j < n; j++) {
        let own_squares = squares_of_column(j);
        let weight = probe_value(j) / root(own_squares);
        squares.y += value(at + j) * own_squares * value(at + j);
        put(at + j, ZERO);
        for (var i = 0u; i <= j; i++) {
            put(at + i, value(at + i) + weight * value(column(j) + i));
        }
    }
    squares.z = product(at, at, 0u, n);
    for (var j = 0u; j < n; j++) {
        let sum = product(column(j), at, 0u, j + 1u);
        squares.w += sum * sum / squares_of_column(j);
    }
    let largest = max(ONE, root(squares.w / squares.z));
    let rcond = bitcast<real>(from_words(args.rcond_low, args.rcond_high));
    return !is_finite(max(bits_of(squares.x), bits_of(squares.y))) || root(squares.y / squares.x) * largest * rcond > ONE;
}

// The 2-norm of some rows of a column, which are left with anything.
fn norm(at: u32, first: u32, end: u32) -> real {
    let exponent = unit_exponent(peak_of(at, first, end));
    scale(at, first, end, exponent);
    return scaled(root(product(at, at, first, end)), -exponent);
}

// Solves for the b that has been loaded, and returns its status.
fn solve_side(at: u32, side: u32, is_sound: bool) -> u32 {
    let m = args.packing_m;
    let n = args.packing_held;
    let is_wide = args.is_wide == 1u;
    let matrix = first_matrix + place;
    for (var i = select(0u, n, is_wide); i < select(args.top, m, is_wide); i++) {
        put(at + i, ZERO);
    }
    let b_peak = peak_of(at, 0u, m);
    let exponent = guard_exponent(b_peak);
    scale(at, 0u, m, exponent);
    if is_wide {
        for (var j = 0u; j < n; j++) {
            scale(at, j, j + 1u, exponent_of(column(j)));
        }
        solve_transposed(at);
    }
    apply_q(at, !is_wide);
    if !is_wide {
        solve(at);
    }

    let is_solved = is_sound && is_finite(b_peak);
    var fits = true;
    let to = args.x / REAL_BYTES + matrix * args.x_strides_matrix + side * args.x_strides_column;
    for (var i = 0u; i < select(n, m - args.top, is_wide); i++) {
        let source = at + select(i, args.top + i, is_wide);
        let unknown = scale_stored(held[source], select(exponent_of(column(min(i, n - 1u))), 0, is_wide) - exponent);
        fits = fits && is_finite(magnitude_bits(unknown));
        x[to + i * args.x_strides_row] = select(not_a_number(), unknown, is_solved);
        put(source, ZERO);
    }
    var residual = ZERO;
    if !is_wide {
        // What is left of Q^T b holds the damping too. Back through Q, the two lie apart.
        if args.top > 0u {
            apply_q(at, false);
        }
        residual = norm(at, n, m);
    } else if args.top > 0u {
        residual = norm(at, 0u, args.top) * bitcast<real>(ridge_root());
    }
    residuals[args.residuals / REAL_BYTES + matrix * args.sides + side] = select(not_a_number(), scale_stored(bitcast<Stored>(residual), -exponent), is_solved);
    return select(u32(NOT_FINITE), select(u32(OVERFLOW), SOLVED, fits), is_finite(b_peak));
}

// Of two statuses, the one to report. NOT_FINITE goes before all.
fn first_of(known: u32, found: u32) -> u32 { return select(found, known, known == NOT_FINITE || found == SOLVED); }

// The same among a matrix's invocations.
fn agree(own_status: u32) -> u32 {
    workgroupBarrier();  // the last ones have been read
    let statuses = column(args.packing_held + min(args.packing_width, args.sides));
    if live {
        held[statuses + own] = from_words(0u, own_status);
    }
    workgroupBarrier();
    var agreed = own_status;
    for (var other = 0u; live && other < args.packing_width; other++) {
        agreed = first_of(agreed, top_word(held[statuses + other]));
    }
    return agreed;
}

@compute @workgroup_size(THREADS)
fn qr_packed_lstsq(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                   @builtin(local_invocation_index) thread: u32) {
    take_place(folded_block(group, groups), thread);
    let n = args.packing_held;
    let rows = args.packing_m - args.top;
    for (var index = thread; index < matrices * rows * n; index += THREADS) {
        let at = entry(index, vec3(args.tall_strides_matrix, args.tall_strides_row, args.tall_strides_column), rows, n);
        held[column_of(at.place, at.j) + args.top + at.i] = tall[args.tall / REAL_BYTES + at.offset];
    }
    for (var j = own; live && j < args.top; j += args.packing_width) {
        for (var i = 0u; i < args.top; i++) {
            held[column(j) + i] = select(Stored(), ridge_root(), i == j);
        }
    }
    var of_a = select(u32(NOT_FINITE), SOLVED, factor(n));
    if live && own == 0u && of_a == SOLVED && is_ill_conditioned(passing()) {
        of_a = ILL_CONDITIONED;
    }
    of_a = agree(of_a);

    var of_sides = u32(SOLVED);
    let b_rows = select(rows, n, args.is_wide == 1u);
    for (var first = 0u; first < args.sides; first += args.packing_width) {
        let count = min(args.sides - first, args.packing_width);
        workgroupBarrier();  // the turn before is done
        for (var index = thread; index < matrices * b_rows * count; index += THREADS) {
            let at = entry(index, vec3(args.b_strides_matrix, args.b_strides_row, args.b_strides_column), b_rows, count);
            let row = select(args.top, 0u, args.is_wide == 1u) + at.i;
            held[column_of(at.place, n + at.j) + row] = b[args.b / REAL_BYTES + first * args.b_strides_column + at.offset];
        }
        workgroupBarrier();
        if live && own < count {
            of_sides = first_of(of_sides, solve_side(passing(), first + own, of_a == SOLVED));
        }
    }
    of_sides = agree(of_sides);
    if live && own == 0u {
        status[args.status / 4u + first_matrix + place] = select(of_sides, of_a, of_a != SOLVED);
    }
}
