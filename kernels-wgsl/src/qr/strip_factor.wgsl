// Factors the strip a column at a time. The group that has the column publishes it, all sum its products with their own,
// and all then reflect. A finished column stays as it was published until its run ends. The columns then turn by one
// place, so that the one in hand is always a group's first.
//
// Precondition: the diagonal lies in the first tile.

#include "strip_state.wgsl"

// [group]: the entries of the pivot row.
var<workgroup> pivots: array<Four, GROUPS>;
// The next column to be published, as the whole workgroup must see it.
var<workgroup> next_column: u32;

// The reflector that was made from this group's first column.
var<private> own: Reflector;

// v is the published column times `inverse`.
struct Reflector { beta: real, tau: real, inverse: real }

// From the diagonal entry and the `squares` below it.
fn make_reflector(alpha: real, squares: real) -> Reflector {
    let norm = with_sign(root(alpha * alpha + squares), alpha);
    return Reflector(-norm, ONE + over(alpha, norm), over(ONE, alpha + norm));
}

// The same for a tiny column. Until it `is_boosted`, its reflector does nothing.
fn make_tiny_reflector(alpha: real, squares: real, is_boosted: bool) -> Reflector {
    if squares == ZERO || !is_boosted {
        return Reflector(alpha, ZERO, ZERO);
    }
    if abs(alpha) > DOMINANT {
        return Reflector(-alpha, 2.0, over(0.5, scaled(alpha, BOOST)));
    }
    let made = make_reflector(scaled(alpha, BOOST), squares);
    return Reflector(scaled(made.beta, -BOOST), made.tau, made.inverse);
}

// Makes reflector `column` and applies it. A tiny column is only multiplied by 2^BOOST, and this then returns false.
fn finish_column(column: u32, is_boosted: bool) -> bool {
    let owner = column % GROUPS;
    let x = read_v(0u);
    let products = band_products(x);
    if lane == 0u {
        shares[0][band][group] = products;
    }
    let is_pivot = rows_of(0u) == vec4u(column);
    if any(is_pivot) {
        let rows = transpose(c[0]);
        pivots[group] = select(select(rows[0], rows[1], is_pivot.y), select(rows[2], rows[3], is_pivot.w), is_pivot.z || is_pivot.w);
    }
    workgroupBarrier();
    let squares = sum_of_shares(0u, owner).x;
    let alpha = pivots[owner].x;
    let own_products = sum_of_shares(0u, group);
    let own_pivots = pivots[group];
    let needs_boost = !is_boosted && squares < TINY_SQUARES;
    var made = make_reflector(alpha, squares);
    if is_boosted || needs_boost {
        made = make_tiny_reflector(alpha, squares, is_boosted);
    }
    if group == owner {
        own = made;
    }
    let v_dot_c = fma(own_products, Four(made.inverse), own_pivots);
    let weights = select(Four(), -made.tau * v_dot_c, columns > vec4u(column));
    // A boost adds so large a multiple of the column that the column itself is rounded away. No branch surrounds this,
    // across which a compiler would copy the entries.
    var factors = weights * made.inverse;
    factors.x = select(factors.x, scaled(ONE, BOOST), needs_boost && group == owner);
    add_multiples(factors, x);
    let pivot_row = select(own_pivots + weights, Four(made.beta), columns == vec4u(column));
    c[0] = Tile(select(c[0][0], pivot_row.xxxx, is_pivot), select(c[0][1], pivot_row.yyyy, is_pivot), select(c[0][2], pivot_row.zzzz, is_pivot), select(c[0][3], pivot_row.wwww, is_pivot));
    return !needs_boost;
}

// Makes the reflectors of a run, from `first` to `end`.
fn factor_run(first: u32, end: u32) {
    var column = first;
    var is_boosted = false;
    loop {
        if column == columns.x {
#for tile in TILES
            v[0][tile][seat] = select(Four(), c[tile][0], vec4(tile > 0u) | (rows_of(0u) > columns.xxxx));
#endfor
        }
        if group == 0u && seat == 0u {
            next_column = column;
        }
        // Its barriers also show the column to all, and end the step before.
        if workgroupUniformLoad(&next_column) >= end {
            break;
        }
        is_boosted = !finish_column(column, is_boosted);
        column += u32(!is_boosted);
    }
}
