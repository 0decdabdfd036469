// Factors a panel of up to COLUMNS columns. An invocation holds 32 entries of one column: every LANES-th row of a slice.
//
// For each reflector, the column's invocations publish it, all sum its products with their own, and all then reflect.
// A RESIDENT panel is one slice, which stays in registers throughout, and it can make its T. A taller one takes a
// dispatch for each `step`: that reflects by the sums of the dispatch before, and leaves those of the next column.

#include "t_factor.wgsl"

const LANES = u32(THREADS / COLUMNS);
const SLICE = 32u * LANES;
// The lanes' sums are added up in two stages, of which the first leaves this many.
const SHARES = 8u;
const SPREAD = vec4u(0u, 1u, 2u, 3u) * LANES;

// Each is [step % 2]. A lane whose squares would underflow publishes its part of the column times 2^BOOST, with the
// factor that undoes that.
var<workgroup> published: array<array<array<Four, LANES>, 8>, 2>;
var<workgroup> undoing: array<array<real, LANES>, 2>;
var<workgroup> pivots: array<array<real, COLUMNS>, 2>;
// A pair is a sum, and the same with the column boosted, which serves where the first has underflowed.
var<workgroup> sums: array<array<array<Pair, COLUMNS + 4>, SHARES>, LANES / SHARES>;

// No barrier may depend on this: WGSL takes every private variable to differ among invocations.
var<private> at: Place;
var<private> lane: u32;
var<private> column: u32;
// The entries, with no index that is not a constant. Only `upper[0]` can be on or above the diagonal.
var<private> upper: Tile;
var<private> lower: Tile;
// Its rows in the panel, or any that lie below the diagonal.
var<private> head: vec4u;

// A reflector as one column sees it. v is the published column times `inverse`, if that is `boosted`.
struct Reflector { beta: real, tau: real, inverse: real, v_dot_c: real, boosted: bool }

fn load_four(first: u32) -> Four {
    let rows = first + SPREAD;
    let index = entry(at.matrix, 0u, args.grid_top + column) + min(rows, vec4u(at.end_row - 1u)) * args.grid_strides_row;
    return select(Four(), Four(h[index.x], h[index.y], h[index.z], h[index.w]), rows < vec4u(at.end_row));
}

fn load_tile(first: u32) -> Tile {
    if args.grid_top + column >= args.grid_n || first >= at.end_row {
        return Tile();
    }
    return Tile(load_four(first), load_four(first + 4u * LANES), load_four(first + 8u * LANES), load_four(first + 12u * LANES));
}

fn store_four(first: u32, values: Four) {
    let rows = first + SPREAD;
    let index = entry(at.matrix, 0u, args.grid_top + column) + rows * args.grid_strides_row;
    if rows.x < at.end_row { h[index.x] = values.x; }
    if rows.y < at.end_row { h[index.y] = values.y; }
    if rows.z < at.end_row { h[index.z] = values.z; }
    if rows.w < at.end_row { h[index.w] = values.w; }
}

fn store_tile(first: u32, values: Tile) {
    if args.grid_top + column < args.grid_n {
        store_four(first, values[0]);
        store_four(first + 4u * LANES, values[1]);
        store_four(first + 8u * LANES, values[2]);
        store_four(first + 12u * LANES, values[3]);
    }
}

fn load(start: u32) {
    upper = load_tile(start + lane);
    lower = load_tile(start + lane + 16u * LANES);
}

fn store(start: u32) {
    store_tile(start + lane, upper);
    store_tile(start + lane + 16u * LANES, lower);
}

fn put(step: u32, half: u32, x: Tile) {
    let to = &published[step % 2u];
    to[4u * half][lane] = x[0];
    to[4u * half + 1u][lane] = x[1];
    to[4u * half + 2u][lane] = x[2];
    to[4u * half + 3u][lane] = x[3];
}

fn got(step: u32, half: u32) -> Tile {
    let x = &published[step % 2u];
    return Tile(x[4u * half][lane], x[4u * half + 1u][lane], x[4u * half + 2u][lane], x[4u * half + 3u][lane]);
}

fn add_dots(sum: Four, a: Tile, b: Tile) -> Four {
    return fma(a[3], b[3], fma(a[2], b[2], fma(a[1], b[1], fma(a[0], b[0], sum))));
}

fn sum_of(x: Four) -> real { return (x.x + x.y) + (x.z + x.w); }

fn squares_of(a: Tile, b: Tile) -> real { return sum_of(add_dots(add_dots(Four(), a, a), b, b)); }

// The column's invocations give up what lies below its diagonal, and get its squares.
fn publish(step: u32) -> Pair {
    let is_pivot = head == vec4u(step);
    if any(is_pivot) {
        pivots[step % 2u][column] = sum_of(select(Four(), upper[0], is_pivot));
    }
    var squares = Pair();
    if column == step {
        let is_below = head > vec4u(step);
        let x = Tile(select(Four(), upper[0], is_below), upper[1], upper[2], upper[3]);
        squares.x = squares_of(x, lower);
        put(step, 0u, x);
        put(step, 1u, lower);
        undoing[step % 2u][lane] = ONE;
        upper = Tile(select(upper[0], Four(), is_below), Four(), Four(), Four());
        lower = Tile();
        if squares.x < TINY_SQUARES {
            undoing[step % 2u][lane] = scaled(ONE, -BOOST);
            for (var k = 0u; k < 8u; k++) {
                let x = published[step % 2u][k][lane];
                let boosted = Four(scaled(x.x, BOOST), scaled(x.y, BOOST), scaled(x.z, BOOST), scaled(x.w, BOOST));
                published[step % 2u][k][lane] = boosted;
                squares.y += dot(boosted, boosted);
            }
            squares.x = scaled(squares.y, -2 * BOOST);
        }
    }
    workgroupBarrier();  // it is there, and every invocation has left the step before
    return squares;
}

fn publish_and_multiply(step: u32) -> Pair {
    let squares = publish(step);
    let sum = sum_of(add_dots(add_dots(Four(), got(step, 0u), upper), got(step, 1u), lower));
    return squares + Pair(sum * undoing[step % 2u][lane], sum);
}

// Makes `total` ready, from each invocation's `part`.
fn add_up(part: Pair) {
    sums[lane / SHARES][lane % SHARES][column] = part;
    workgroupBarrier();
    if LANES > SHARES {
        if lane < SHARES {
            var sum = Pair();
            for (var other = 0u; other < LANES / SHARES; other += 2u) {
                sum += sums[other][lane][column] + sums[other + 1u][lane][column];
            }
            sums[0][lane][column] = sum;
        }
        workgroupBarrier();
    }
}

fn total(j: u32, half: u32) -> real {
    let x = &sums[0];
    return ((x[0][j][half] + x[1][j][half]) + (x[2][j][half] + x[3][j][half])) + ((x[4][j][half] + x[5][j][half]) + (x[6][j][half] + x[7][j][half]));
}

fn reflector(top: real, squares: real, dots: real, pivot: real) -> Reflector {
    let norm = with_sign(root(top * top + squares), top);
    let inverse = over(ONE, top + norm);
    return Reflector(-norm, ONE + over(top, norm), inverse, pivot + dots * inverse, false);
}

fn decide(step: u32, alpha: real, pivot: real) -> Reflector {
    let squares = total(step, 0u);
    let dots = total(column, 0u);
    if squares < TINY_SQUARES {
        let boosted_squares = total(step, 1u);
        if boosted_squares == ZERO {
            return Reflector(alpha, ZERO, ZERO, pivot, false);
        }
        if abs(alpha) < DOMINANT {
            let made = reflector(scaled(alpha, BOOST), boosted_squares, total(column, 1u), pivot);
            return Reflector(scaled(made.beta, -BOOST), made.tau, made.inverse, made.v_dot_c, true);
        }
    }
    return reflector(alpha, squares, dots, pivot);
}

fn tau_index(step: u32) -> u32 { return args.tau / REAL_BYTES + at.matrix * min(args.grid_m, args.grid_n) + args.grid_top + step; }

fn add_multiple(c: Tile, factor: Four, x: Tile) -> Tile {
    return Tile(fma(factor, x[0], c[0]), fma(factor, x[1], c[1]), fma(factor, x[2], c[2]), fma(factor, x[3], c[3]));
}

// It has no branch, across which a compiler would copy the entries.
fn reflect_column(step: u32, by: Reflector) {
    let to_v = by.inverse * select(undoing[step % 2u][lane], ONE, by.boosted);
    let weight = select(ZERO, -by.tau * by.v_dot_c, column > step);
    let factor = Four(select(weight, ONE, column == step) * to_v);
    upper = add_multiple(upper, factor, got(step, 0u));
    lower = add_multiple(lower, factor, got(step, 1u));
    upper[0] = select(upper[0], select(upper[0] + weight, Four(by.beta), column == step), head == vec4u(step));
}

fn factor_whole(thread: u32) {
    head = lane + SPREAD;
    load(args.grid_top);
    for (var step = 0u; step < args.reflectors; step++) {
        add_up(publish_and_multiply(step));
        let made = decide(step, pivots[step % 2u][step], pivots[step % 2u][column]);
        if lane == 0u && column <= step {
            t_factor[step][column] = select(made.v_dot_c, made.tau, column == step);
        }
        reflect_column(step, made);
    }
    store(args.grid_top);
    workgroupBarrier();
    if thread < args.reflectors {
        tau[tau_index(thread)] = t_factor[thread][thread];
    }
    if args.needs_t == 1u {
        make_t(at.matrix, thread);
    }
}

fn passed(step: u32, chunk: u32, j: u32) -> u32 {
    return args.t / REAL_BYTES + 2u * (((2u * at.matrix + step % 2u) * (args.grid_chunks + 1u) + chunk) * COLUMNS + j);
}

fn take_step(own: Place, step: u32) {
    let last = step - 1u;
    var made: Reflector;
    if step > 0u {
        var part = Pair();
        for (var chunk = lane; chunk < args.grid_chunks; chunk += LANES) {
            part += Pair(t[passed(last, chunk, column)], t[passed(last, chunk, column) + 1u]);
        }
        add_up(part);
        made = decide(last, t[passed(last, args.grid_chunks, last)], t[passed(last, args.grid_chunks, column)]);
        if at.chunk == 0u && lane == 0u && column == last {
            tau[tau_index(last)] = made.tau;
        }
    }
    var part = Pair();
    for (var start = own.first_row; start < own.end_row; start += SLICE) {
        head = select(SLICE, lane, start == args.grid_top) + SPREAD;
        // A finished column is taken to lie beyond the end.
        let own_start = select(at.end_row, start, column + 1u >= step);
        load(own_start);
        if step > 0u {
            _ = publish(last);
            reflect_column(last, made);
            store(own_start);
        }
        if step < args.reflectors {
            part += publish_and_multiply(step);
        }
        workgroupBarrier();  // what was published has been read
    }
    add_up(part);
    if lane == 0u {
        t[passed(step, at.chunk, column)] = total(column, 0u);
        t[passed(step, at.chunk, column) + 1u] = total(column, 1u);
        if at.chunk == 0u {
            t[passed(step, args.grid_chunks, column)] = pivots[step % 2u][column];
        }
    }
}

@compute @workgroup_size(THREADS)
fn qr_panel(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
            @builtin(local_invocation_index) thread: u32) {
    let block = folded_block(group, groups);
    if block >= args.grid_blocks {
        return;
    }
    at = place(block);
    lane = thread / 4u % LANES;
    column = thread / (4u * LANES) % (COLUMNS / 4) * 4u + thread % 4u;
    if RESIDENT == 1 {
        factor_whole(thread);
    } else {
        take_step(place(block), args.step);
    }
}
