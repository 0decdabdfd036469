// Factors the strip a column at a time. The invocations that have the column publish it, all sum its products with
// their own, and all then reflect. After each run the columns turn by one place, so the one in hand is always first.

#include "strip_state.wgsl"

// [quad]: the entries of the pivot row.
var<workgroup> pivots: array<Four, 8>;
// The next column to be published, as the whole workgroup must see it.
var<workgroup> next_column: u32;

fn is_below(top: i32, column: u32) -> vec4<bool> { return vec4i(rows_of(top)) > vec4i(i32(column)); }

// Returns what a tile has below the diagonal in its first column, and leaves zeros there.
fn take_below(c: ptr<private, Tile>, top: i32, column: u32) -> Four {
    let by_columns = transpose(*c);
    let is_taken = is_below(top, column);
    *c = transpose(Tile(select(by_columns[0], Four(), is_taken), by_columns[1], by_columns[2], by_columns[3]));
    return select(Four(), by_columns[0], is_taken);
}

fn sum_over_lanes(own: Four) -> Four {
    let two = own + subgroupShuffleXor(own, u32(SPAN));
    let four = two + subgroupShuffleXor(two, 2u * SPAN);
    return four + subgroupShuffleXor(four, 4u * SPAN);
}

fn sum_over_bands(of_quad: u32) -> Four {
    var sum = shares[0][0][of_quad];
    for (var other = 1u; other < BANDS; other++) {
        sum += shares[other][0][of_quad];
    }
    return sum;
}

fn add_multiples(c: Tile, factors: Four, x: Four) -> Tile {
    return Tile(fma(factors, x.xxxx, c[0]), fma(factors, x.yyyy, c[1]), fma(factors, x.zzzz, c[2]), fma(factors, x.wwww, c[3]));
}

fn turned(c: Tile) -> Tile { return Tile(c[0].yzwx, c[1].yzwx, c[2].yzwx, c[3].yzwx); }

// v is the published column times `inverse`.
struct Reflector { beta: real, tau: real, inverse: real }

// From the diagonal entry and the `squares` below it, which may have been made of a column that `is_boosted`.
fn make_reflector(alpha: real, squares: real, is_boosted: bool) -> Reflector {
    if squares == ZERO {
        return Reflector(alpha, ZERO, ZERO);
    }
    let top = scaled(alpha, select(0, BOOST, is_boosted));
    if is_boosted && abs(alpha) > DOMINANT {
        return Reflector(-alpha, 2.0, over(0.5, top));
    }
    let norm = with_sign(root(top * top + squares), top);
    return Reflector(scaled(-norm, select(0, -BOOST, is_boosted)), ONE + over(top, norm), over(ONE, top + norm));
}

// Makes reflector `column` and applies it. A tiny column is only multiplied by 2^BOOST, and this then returns false.
fn finish_column(column: u32, squares_of_own: real, is_boosted: bool) -> bool {
    let k = column % RUN;
    let x = Tile(v[band][0][lane], v[band + BANDS][0][lane], v[band + 2u * BANDS][0][lane], v[band + 3u * BANDS][0][lane]);
    var dots = add_column(add_column(Four(), c_0, x[0]), c_1, x[1]) + add_column(add_column(Four(), c_2, x[2]), c_3, x[3]);
    dots.x = select(dots.x, squares_of_own, quad == k);
    dots = sum_over_lanes(dots);
    if lane == 0u {
        shares[band][0][quad] = dots;
    }
    let is_pivot = rows_of(tops[0]) == vec4u(column);
    if any(is_pivot) {
        pivots[quad] = select(select(c_0[0], c_0[1], is_pivot.y), select(c_0[2], c_0[3], is_pivot.w), is_pivot.z || is_pivot.w);
    }
    workgroupBarrier();
    let alpha = pivots[k].x;
    let squares = sum_over_bands(k).x;
    let needs_boost = !is_boosted && squares < TINY_SQUARES;
    let made = make_reflector(alpha, select(squares, ZERO, needs_boost), is_boosted);
    let v_dot_c = fma(sum_over_bands(quad), Four(made.inverse), pivots[quad]);
    if band == 0u && lane == 0u {
        run_gram[quad][k] = select(v_dot_c.x, made.tau, quad == k);
    }
    // The column's own invocations get v back, or else the boosted column. No branch surrounds this, across which a
    // compiler would copy the entries.
    let weights = select(Four(), -made.tau * v_dot_c, columns > vec4u(column));
    var factors = weights * made.inverse;
    factors.x = select(factors.x, select(made.inverse, scaled(ONE, BOOST), needs_boost), quad == k);
    c_0 = add_multiples(c_0, factors, x[0]);
    c_1 = add_multiples(c_1, factors, x[1]);
    c_2 = add_multiples(c_2, factors, x[2]);
    c_3 = add_multiples(c_3, factors, x[3]);
    let pivot_row = select(pivots[quad] + weights, Four(made.beta), columns == vec4u(column));
    c_0 = Tile(select(c_0[0], pivot_row, is_pivot.x), select(c_0[1], pivot_row, is_pivot.y), select(c_0[2], pivot_row, is_pivot.z), select(c_0[3], pivot_row, is_pivot.w));
    return !needs_boost;
}

// Returns the sum of the squares of what this invocation has given up.
fn publish(column: u32) -> real {
    if quad != column % RUN {
        return ZERO;
    }
    let x = Tile(take_below(&c_0, tops[0], column), take_below(&c_1, tops[1], column), take_below(&c_2, tops[2], column), take_below(&c_3, tops[3], column));
    put_reflector(0u, x);
    return dot(fma(x[0], x[0], x[1] * x[1]) + fma(x[2], x[2], x[3] * x[3]), Four(ONE));
}

fn v_rows(c: Tile, top: i32, reflector: u32) -> Bits {
    let implied = select(Four(), Four(ONE), rows_of(top) == vec4u(reflector));
    return bitcast<Bits>(select(implied, transpose(c)[0], is_below(top, reflector)));
}

// Leaves the reflectors from `first` to `end` in scratch. Any that the run lacks are made to do nothing.
fn keep_run(first: u32, end: u32) {
    let index = v_indices(first);
    if meets(tops[0], first) { scratch[index.x] = v_rows(c_0, tops[0], first + quad); }
    if meets(tops[1], first) { scratch[index.y] = v_rows(c_1, tops[1], first + quad); }
    if meets(tops[2], first) { scratch[index.z] = v_rows(c_2, tops[2], first + quad); }
    if meets(tops[3], first) { scratch[index.w] = v_rows(c_3, tops[3], first + quad); }
    if band == 0u && lane < 2u {
        let is_made = first + 4u * lane + vec4u(0u, 1u, 2u, 3u) < vec4u(end);
        scratch[run_index(first) + 2u * quad + lane] = select(Bits(), bitcast<Bits>(gram_four(quad, lane)), is_made);
    }
}

// Makes the reflectors from `start` to `end`.
fn factor(start: u32, end: u32) {
    for (var first = start; first < end; first += RUN) {
        let end_of_run = min(first + RUN, end);
        var column = first;
        var is_boosted = false;
        loop {
            var squares = ZERO;
            if column < end_of_run {
                squares = publish(column);
            }
            if band == 0u && quad == 0u && lane == 0u {
                next_column = column;
            }
            // Its barriers also show the column to all, and end the step before.
            if workgroupUniformLoad(&next_column) == end_of_run {
                break;
            }
            is_boosted = !finish_column(column, squares, is_boosted);
            column += u32(!is_boosted);
        }
        if band == 0u && lane == 0u && first + quad < end {
            tau[args.tau / REAL_BYTES + matrix * min(args.grid_m, args.grid_n) + first + quad] = run_gram[quad][quad];
        }
        if start + WIDTH < args.grid_n {
            keep_run(first, end);
        }
        c_0 = turned(c_0);
        c_1 = turned(c_1);
        c_2 = turned(c_2);
        c_3 = turned(c_3);
        columns = columns.yzwx;
    }
}
