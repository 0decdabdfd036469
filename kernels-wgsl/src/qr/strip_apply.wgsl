// Applies reflectors to the strip, a run at a time. Y = T^T V^T C comes from V^T C by forward substitution with the
// run's V^T V, which rounds much as one reflector after another would.

#include "strip_state.wgsl"

// [j][reflector]: the run's part of `gram`.
var<workgroup> run_gram: array<array<real, RUN>, RUN>;

// An invocation brings reflector `quad` of a run. Any beyond the `end` repeat the last, and meet zeros in `run_gram`.
fn fetch_rows(top: i32, reflector: u32) -> Four {
    if top + i32(WIDTH) <= i32(reflector) {
        return Four();
    }
    return four_of_h(entry(matrix, 0u, reflector) + min(rows_of(top), vec4u(args.grid_m - 1u)) * args.grid_strides_row);
}

fn fetch_run(first: u32, end: u32) -> Tile {
    let reflector = min(first + quad, end - 1u);
    return Tile(fetch_rows(tops[0], reflector), fetch_rows(tops[1], reflector), fetch_rows(tops[2], reflector), fetch_rows(tops[3], reflector));
}

fn fetch_gram(first: u32, end: u32) -> real {
    if band > 0u || first + quad >= end || lane > quad {
        return ZERO;
    }
    return gram[gram_index(first + quad, lane)];
}

// V's entries, from those that H has in their places.
fn implied(top: i32, reflector: u32, stored: Four) -> Four {
    if top > i32(reflector) && u32(top) + WIDTH <= args.grid_m {
        return stored;
    }
    let rows = rows_of(top);
    return select(select(Four(), Four(ONE), rows == vec4u(reflector)), stored, (rows > vec4u(reflector)) & (rows < vec4u(args.grid_m)));
}

fn meets(top: i32, first: u32) -> bool { return top + i32(WIDTH) > i32(first); }

// Each of two lanes, which lie `gap` apart, takes the sum of one of the two values.
fn traded(first: Four, second: Four, gap: u32) -> Four {
    let is_upper = (lane & gap) != 0u;
    return select(first, second, is_upper) + subgroupShuffleXor(select(second, first, is_upper), gap * SPAN);
}

// Lane l gets the sum of w[l % 4] over its four lanes.
fn sum_in_fours(w: Tile) -> Four { return traded(traded(w[0], w[1], 1u), traded(w[2], w[3], 1u), 2u); }

// Half of this band's share of V^T C, for the run from `first`.
fn project(first: u32, half: u32) -> Four {
    var w = Tile();
    if meets(tops[0], first) { w = add_product(w, c_0, four_reflectors(0u, 4u * half)); }
    if meets(tops[1], first) { w = add_product(w, c_1, four_reflectors(1u, 4u * half)); }
    if meets(tops[2], first) { w = add_product(w, c_2, four_reflectors(2u, 4u * half)); }
    if meets(tops[3], first) { w = add_product(w, c_3, four_reflectors(3u, 4u * half)); }
    return sum_in_fours(w);
}

// Lane l has row l of V^T C. This takes row j of Y out of the rows after it, and returns that row negated.
fn substitute(w: ptr<function, Four>, j: u32) -> Four {
    let y = subgroupShuffle(*w, first_of_quad + j * SPAN) * -run_gram[j][j];
    *w = fma(y, Four(run_gram[j][lane]), *w);
    return y;
}

fn subtract(w: ptr<function, Four>, first: u32, half: u32) {
    let j = 4u * half;
    let y = Tile(substitute(w, j), substitute(w, j + 1u), substitute(w, j + 2u), substitute(w, j + 3u));
    if meets(tops[0], first) { c_0 = add_product(c_0, y, transpose(four_reflectors(0u, j))); }
    if meets(tops[1], first) { c_1 = add_product(c_1, y, transpose(four_reflectors(1u, j))); }
    if meets(tops[2], first) { c_2 = add_product(c_2, y, transpose(four_reflectors(2u, j))); }
    if meets(tops[3], first) { c_3 = add_product(c_3, y, transpose(four_reflectors(3u, j))); }
}

fn apply(start: u32, end: u32) {
    if start >= end {
        return;
    }
    var coming = fetch_run(start, end);
    var coming_gram = fetch_gram(start, end);
    for (var first = start; first < end; first += RUN) {
        let own = first + quad;
        put_reflector(quad, Tile(implied(tops[0], own, coming[0]), implied(tops[1], own, coming[1]), implied(tops[2], own, coming[2]), implied(tops[3], own, coming[3])));
        if band == 0u {
            run_gram[lane][quad] = coming_gram;
        }
        workgroupBarrier();
        shares[band][lane][quad] = traded(project(first, 0u), project(first, 1u), 4u);
        coming = fetch_run(first + RUN, end);
        coming_gram = fetch_gram(first + RUN, end);
        workgroupBarrier();
        var w = sum_over_bands(lane, quad);
        subtract(&w, first, 0u);
        subtract(&w, first, 1u);
        workgroupBarrier();  // the run has been read
    }
}
