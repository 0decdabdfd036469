// Factors a panel of up to COLUMNS columns. An invocation holds 32 entries of one column: every LANES-th row of a slab.
//
// For each reflector, the column's invocations publish it, all sum its products with their own, and all then reflect.
// A RESIDENT panel is one slab, which stays in registers throughout, and it can make its T. A taller one takes a
// dispatch for each `step`: that reflects by the sums of the dispatch before, and leaves those of the next column.

const LANES = u32(THREADS / COLUMNS);
const SLAB = 32u * LANES;
// The lanes' sums are added up in two stages, of which the first leaves this many.
const SHARES = 8u;
const SPREAD = vec4u(0u, 1u, 2u, 3u) * LANES;

struct Arguments {
    h: u32, tau: u32, t: u32,
    m: u32, n: u32, matrix_stride: u32, row_stride: u32, column_stride: u32,
    top: u32, chunk_rows: u32, chunks: u32, strips: u32, blocks: u32,
    reflectors: u32, step: u32, needs_t: u32,
}

@group(0) @binding(0) var<uniform> args: Arguments;
@group(0) @binding(1) var<storage, read_write> h: array<real>;
@group(0) @binding(2) var<storage, read_write> taus: array<real>;
// T, or [matrix][step % 2][chunk, then the pivot row][column] of pairs.
@group(0) @binding(3) var<storage, read_write> t: array<real>;

// Each is [step % 2]. A lane whose squares would underflow publishes its part of the column times 2^BOOST.
var<workgroup> published: array<array<Four, 8u * LANES>, 2>;
var<workgroup> boosts: array<array<i32, LANES>, 2>;
var<workgroup> pivots: array<array<real, COLUMNS>, 2>;
// A pair is a sum, and the same with the column boosted, which serves where the first has underflowed.
var<workgroup> sums: array<array<Pair, COLUMNS + 4>, LANES>;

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
    let index = entry(at.matrix, 0u, args.top + column) + min(rows, vec4u(at.end_row - 1u)) * args.row_stride;
    return select(Four(), Four(h[index.x], h[index.y], h[index.z], h[index.w]), rows < vec4u(at.end_row));
}

fn load_tile(first: u32) -> Tile {
    if args.top + column >= args.n || first >= at.end_row {
        return Tile();
    }
    return Tile(load_four(first), load_four(first + 4u * LANES), load_four(first + 8u * LANES), load_four(first + 12u * LANES));
}

fn store_four(first: u32, values: Four) {
    let rows = first + SPREAD;
    let index = entry(at.matrix, 0u, args.top + column) + rows * args.row_stride;
    if rows.x < at.end_row { h[index.x] = values.x; }
    if rows.y < at.end_row { h[index.y] = values.y; }
    if rows.z < at.end_row { h[index.z] = values.z; }
    if rows.w < at.end_row { h[index.w] = values.w; }
}

fn store_tile(first: u32, values: Tile) {
    if args.top + column < args.n {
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
    let first = lane + half * 4u * LANES;
    published[step % 2u][first] = x[0];
    published[step % 2u][first + LANES] = x[1];
    published[step % 2u][first + 2u * LANES] = x[2];
    published[step % 2u][first + 3u * LANES] = x[3];
}

fn got(step: u32, half: u32) -> Tile {
    let x = &published[step % 2u];
    let first = lane + half * 4u * LANES;
    return Tile(x[first], x[first + LANES], x[first + 2u * LANES], x[first + 3u * LANES]);
}

fn add_dots(sum: Four, a: Tile, b: Tile) -> Four {
    return fma(a[3], b[3], fma(a[2], b[2], fma(a[1], b[1], fma(a[0], b[0], sum))));
}

fn sum_of(x: Four) -> real { return (x.x + x.y) + (x.z + x.w); }

fn publish(step: u32) {
    let is_pivot = head == vec4u(step);
    if any(is_pivot) {
        pivots[step % 2u][column] = sum_of(select(Four(), upper[0], is_pivot));
    }
    if column == step {
        let is_below = head > vec4u(step);
        var x = Tile(select(Four(), upper[0], is_below), upper[1], upper[2], upper[3]);
        let tiny = sum_of(add_dots(add_dots(Four(), x, x), lower, lower)) < TINY_SQUARES;
        if tiny {
            x *= scaled(ONE, BOOST);
            upper = Tile(select(upper[0], x[0], is_below), x[1], x[2], x[3]);
            lower *= scaled(ONE, BOOST);
        }
        boosts[step % 2u][lane] = select(0, BOOST, tiny);
        put(step, 0u, x);
        put(step, 1u, lower);
    }
    workgroupBarrier();  // it is there, and every invocation has left the step before
}

fn products(step: u32) -> Pair {
    let sum = sum_of(add_dots(add_dots(Four(), got(step, 0u), upper), got(step, 1u), lower));
    return Pair(scaled(sum, boosts[step % 2u][lane] * select(-1, -2, column == step)), sum);
}

// Makes `total` ready, from each invocation's `part`.
fn add_up(part: Pair) {
    sums[lane][column] = part;
    workgroupBarrier();
    if LANES > SHARES {
        if lane < SHARES {
            var sum = part;
            for (var other = 1u; other < LANES / SHARES; other++) {
                sum += sums[lane + other * SHARES][column];
            }
            sums[lane][column] = sum;
        }
        workgroupBarrier();
    }
}

fn total(j: u32) -> Pair {
    return ((sums[0][j] + sums[1][j]) + (sums[2][j] + sums[3][j])) + ((sums[4][j] + sums[5][j]) + (sums[6][j] + sums[7][j]));
}

fn decide(step: u32, alpha: real, pivot: real) -> Reflector {
    let dots = total(column);
    let squares = total(step);
    let tiny = squares.x < TINY_SQUARES;
    var made = Reflector(alpha, ZERO, ZERO, pivot, tiny && abs(alpha) < DOMINANT);
    if !tiny || squares.y != ZERO {
        let boost = select(0, BOOST, made.boosted);
        let top = scaled(alpha, boost);
        let norm = with_sign(root(top * top + select(squares.x, squares.y, made.boosted)), top);
        made.beta = scaled(-norm, -boost);
        made.tau = ONE + over(top, norm);
        made.inverse = over(ONE, top + norm);
        made.v_dot_c += select(dots.x, dots.y, made.boosted) * made.inverse;
    }
    if at.chunk == 0u && lane == 0u && column == step {
        taus[args.tau / REAL_BYTES + at.matrix * min(args.m, args.n) + args.top + step] = made.tau;
    }
    return made;
}

fn add_multiple(c: Tile, factor: Four, x: Tile) -> Tile {
    return Tile(fma(factor, x[0], c[0]), fma(factor, x[1], c[1]), fma(factor, x[2], c[2]), fma(factor, x[3], c[3]));
}

fn reflect_column(step: u32, by: Reflector) {
    let to_v = scaled(by.inverse, select(-boosts[step % 2u][lane], 0, by.boosted));
    let weight = -by.tau * by.v_dot_c;
    let is_pivot = head == vec4u(step);
    if column == step {
        let above = select(upper[0], Four(by.beta), is_pivot);
        upper *= to_v;
        lower *= to_v;
        upper[0] = select(above, upper[0], head > vec4u(step));
    } else if column > step {
        upper = add_multiple(upper, Four(weight * to_v), got(step, 0u));
        lower = add_multiple(lower, Four(weight * to_v), got(step, 1u));
        upper[0] = select(upper[0], upper[0] + weight, is_pivot);
    }
}

fn factor_whole(thread: u32) {
    head = lane + SPREAD;
    load(args.top);
    for (var step = 0u; step < args.reflectors; step++) {
        publish(step);
        add_up(products(step));
        let made = decide(step, pivots[step % 2u][step], pivots[step % 2u][column]);
        if lane == 0u && column <= step {
            weights[step][column] = select(made.v_dot_c, made.tau, column == step);
        }
        reflect_column(step, made);
    }
    store(args.top);
    if args.needs_t == 1u {
        make_t(at.matrix, thread);
    }
}

fn passed(step: u32, chunk: u32, j: u32) -> u32 {
    return args.t / REAL_BYTES + 2u * (((2u * at.matrix + step % 2u) * (args.chunks + 1u) + chunk) * COLUMNS + j);
}

fn take_step(step: u32) {
    let last = step - 1u;
    var made: Reflector;
    if step > 0u {
        var part = Pair();
        for (var chunk = lane; chunk < args.chunks; chunk += LANES) {
            part += Pair(t[passed(last, chunk, column)], t[passed(last, chunk, column) + 1u]);
        }
        add_up(part);
        made = decide(last, t[passed(last, args.chunks, last)], t[passed(last, args.chunks, column)]);
    }
    var part = Pair();
    for (var start = at.first_row; start < at.end_row; start += SLAB) {
        head = select(SLAB, lane, start == args.top) + SPREAD;
        // A finished column is taken to lie beyond the end.
        let own_start = select(at.end_row, start, column + 1u >= step);
        load(own_start);
        if step > 0u {
            publish(last);
            reflect_column(last, made);
            store(own_start);
        }
        if step < args.reflectors {
            publish(step);
            part += products(step);
        }
        workgroupBarrier();  // what was published has been read
    }
    add_up(part);
    if lane == 0u {
        t[passed(step, at.chunk, column)] = total(column).x;
        t[passed(step, at.chunk, column) + 1u] = total(column).y;
        if at.chunk == 0u {
            t[passed(step, args.chunks, column)] = pivots[step % 2u][column];
        }
    }
}

@compute @workgroup_size(THREADS)
fn qr_panel(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
            @builtin(local_invocation_index) thread: u32) {
    let block = folded_block(group, groups);
    if block >= args.blocks {
        return;
    }
    at = place(block);
    lane = thread / 4u % LANES;
    column = thread / (4u * LANES) % (COLUMNS / 4) * 4u + thread % 4u;
    if RESIDENT == 1 {
        factor_whole(thread);
    } else {
        take_step(args.step);
    }
}
