// Applies reflectors to the strip, a run at a time. Y = T^T V^T C comes from V^T C by forward substitution with the
// run's V^T V, which rounds much as one reflector after another would.

#include "strip_state.wgsl"

// [four reflectors][4 * quad + its column]: -Y.
var<workgroup> y: array<array<Four, WIDTH>, 2>;

// An invocation brings reflector `quad` of the run from `first`. Tiles that it does not meet get zeros, and go through
// the products like the others: a branch around them would keep loads and products from overlapping.
fn fetch_run(first: u32) -> Tile {
    let index = v_indices(first);
    return Tile(select(Four(), bitcast<Four>(scratch[index.x]), meets(tops.x, first)),
                select(Four(), bitcast<Four>(scratch[index.y]), meets(tops.y, first)),
                select(Four(), bitcast<Four>(scratch[index.z]), meets(tops.z, first)),
                select(Four(), bitcast<Four>(scratch[index.w]), meets(tops.w, first)));
}

// Its rows in `tile` of four reflectors of the run.
fn four_reflectors(tile: u32, half: u32) -> Tile {
    let own = &v[band + tile * BANDS];
    return Tile(own[4u * half][lane], own[4u * half + 1u][lane], own[4u * half + 2u][lane], own[4u * half + 3u][lane]);
}

// Adds its part of `half` of V^T C.
fn project(sum: Tile, half: u32) -> Tile {
    var w = sum;
    w = add_product(w, c_0, four_reflectors(0u, half));
    w = add_product(w, c_1, four_reflectors(1u, half));
    w = add_product(w, c_2, four_reflectors(2u, half));
    w = add_product(w, c_3, four_reflectors(3u, half));
    return w;
}

fn from_lane(own: Four, gap: u32) -> Four { return subgroupShuffleXor(own, gap * SPAN); }

// Each of two lanes, which lie `gap` apart, takes the sum of one of the two values.
fn traded(first: Four, second: Four, gap: u32) -> Four {
    let is_upper = (lane & gap) != 0u;
    return select(first, second, is_upper) + from_lane(select(second, first, is_upper), gap);
}

// Row `lane` of this band's share of V^T C. A lane first makes the half that it gives away.
fn project_band() -> Four {
    let given = project(Tile(), 1u - lane / 4u);
    let taken = Tile(from_lane(given[0], 4u), from_lane(given[1], 4u), from_lane(given[2], 4u), from_lane(given[3], 4u));
    let w = project(taken, lane / 4u);
    return traded(traded(w[0], w[1], 1u), traded(w[2], w[3], 1u), 2u);
}

// Four rows of a column of V^T C, whose `place` is as in `y`.
fn add_shares(half: u32, place: u32) -> Four {
    var sum = Four();
    for (var other = 0u; other < BANDS; other++) {
        let own = &shares[other];
        sum += Four(own[4u * half][place / 4u][place % 4u], own[4u * half + 1u][place / 4u][place % 4u],
                    own[4u * half + 2u][place / 4u][place % 4u], own[4u * half + 3u][place / 4u][place % 4u]);
    }
    return sum;
}

fn gram_tile(half_of_j: u32, half: u32) -> Tile {
    let j = 4u * half_of_j;
    return Tile(gram_four(j, half), gram_four(j + 1u, half), gram_four(j + 2u, half), gram_four(j + 3u, half));
}

// Four rows of -Y, from those of V^T C that the reflectors before them have left.
fn substitute_four(w: Four, gram: Tile) -> Four {
    let y_0 = -gram[0][0] * w.x;
    let y_1 = -gram[1][1] * fma(y_0, gram[0][1], w.y);
    let y_2 = -gram[2][2] * fma(y_1, gram[1][2], fma(y_0, gram[0][2], w.z));
    let y_3 = -gram[3][3] * fma(y_2, gram[2][3], fma(y_1, gram[1][3], fma(y_0, gram[0][3], w.w)));
    return Four(y_0, y_1, y_2, y_3);
}

fn substitute(place: u32) {
    let upper = substitute_four(add_shares(0u, place), gram_tile(0u, 0u));
    let lower = substitute_four(add_column(add_shares(1u, place), gram_tile(0u, 1u), upper), gram_tile(1u, 1u));
    y[0][place] = upper;
    y[1][place] = lower;
}

fn subtract(half: u32) {
    let own = transpose(Tile(y[half][4u * quad], y[half][4u * quad + 1u], y[half][4u * quad + 2u], y[half][4u * quad + 3u]));
    c_0 = add_product(c_0, own, transpose(four_reflectors(0u, half)));
    c_1 = add_product(c_1, own, transpose(four_reflectors(1u, half)));
    c_2 = add_product(c_2, own, transpose(four_reflectors(2u, half)));
    c_3 = add_product(c_3, own, transpose(four_reflectors(3u, half)));
}

fn apply(start: u32, end: u32) {
    if start >= end {
        return;
    }
    let place = 8u * quad + lane;
    let makes_y = band == BANDS - 1u && place < WIDTH;
    var coming = fetch_run(start);
    for (var first = start; first < end; first += RUN) {
        put_reflector(quad, coming);
        let gram = bitcast<Four>(scratch[run_index(first) + place % GRAM_FOURS]);
        workgroupBarrier();
        shares[band][lane][quad] = project_band();
        if makes_y && place < GRAM_FOURS {
            for (var i = 0u; i < 4u; i++) {
                run_gram[place / 2u][place % 2u * 4u + i] = gram[i];
            }
        }
        coming = fetch_run(select(first, first + RUN, first + RUN < end));
        workgroupBarrier();
        if makes_y {
            substitute(place);
        }
        workgroupBarrier();
        subtract(0u);
        subtract(1u);
        workgroupBarrier();  // the run has been read
    }
}
