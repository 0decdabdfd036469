// Moves the strip between memory and registers. A first visit scales its columns by the powers of two that scale.wgsl
// takes, but flushes entries that would then be subnormal. Each visit unscales the rows of R that it completes.

#include "strip_state.wgsl"

const LEAST_NORMAL = 1u << FRACTION_BITS;
// A subnormal number is its bits times 2 to minus this power.
const SUBNORMAL_SHIFT = EXPONENT_BIAS + i32(FRACTION_BITS) - 1;

// [column % 2][band][group]
var<workgroup> band_peaks: array<array<array<u32, GROUPS>, BANDS>, 2>;

fn peaks_index(strip: u32) -> u32 { return own_scratch() + GROUPS * strip + group; }

fn magnitudes(x: Four) -> vec4u { return bitcast<Bits>(x) & vec4u(~SIGN); }

// Of the group's column in this `place`.
fn peak_of(x: Rows, place: u32) -> u32 {
    var four = vec4u();
#for tile in TILES
    four = max(four, magnitudes(x[tile]));
#endfor
    var peak = max(max(four.x, four.y), max(four.z, four.w));
    for (var gap = u32(SPAN); gap < LANES * SPAN; gap *= 2u) {
        peak = max(peak, subgroupShuffleXor(peak, gap));
    }
    if BANDS > 1 {
        if lane == 0u {
            band_peaks[place % 2u][band][group] = peak;
        }
        workgroupBarrier();
        for (var other = 0u; other < BANDS; other++) {
            peak = max(peak, band_peaks[place % 2u][other][group]);
        }
    }
    return peak;
}

// Scales entries of a column so that its `peak` is between 1 and 2. What would be subnormal is zero, and so is all of a
// column that is not finite.
fn unit_four(x: Four, peak: u32) -> Four {
    let sizes = magnitudes(x);
    let exponent = unit_exponent(peak);
    let from_subnormal = bitcast<vec4i>(Four(sizes)) + ((max(exponent, 0) - SUBNORMAL_SHIFT) << FRACTION_BITS);
    let scaled_sizes = select(vec4i(sizes) + (exponent << FRACTION_BITS), from_subnormal, sizes < vec4u(LEAST_NORMAL));
    let least = select(i32(INFINITY), i32(LEAST_NORMAL), is_finite(peak));
    return bitcast<Four>(select(Bits(), vec4u(scaled_sizes), scaled_sizes >= vec4i(least)) | (bitcast<Bits>(x) & vec4u(SIGN)));
}

// Rows beyond the last are zero. Columns beyond the last repeat it, and are dropped.
fn column_of_a(column: u32) -> Rows {
    let start = args.a / REAL_BYTES + matrix * args.a_strides_matrix + min(column, args.grid_n - 1u) * args.a_strides_column;
    var x: Rows;
#for tile in TILES
    let rows = rows_of(tile);
    let index = start + min(rows, vec4u(args.grid_m - 1u)) * args.a_strides_row;
    x[tile] = bitcast<Four>(select(Bits(), Bits(a[index.x], a[index.y], a[index.z], a[index.w]), rows < vec4u(args.grid_m)));
#endfor
    return x;
}

fn load_from_a(strip: u32) {
    for (var place = 0u; place < 4u; place++) {
        let x = column_of_a(columns.x + place * GROUPS);
        peaks = vec4u(peaks.yzw, peak_of(x, place));
#for tile in TILES
        c[tile] = Tile(c[tile][1], c[tile][2], c[tile][3], unit_four(x[tile], peaks.w));
#endfor
    }
    if seat == 0u {
        scratch[peaks_index(strip)] = peaks;
    }
    if strip == 0u && group == 0u && seat == 0u {
        scratch[zeros_index()] = Bits();
    }
}

fn load_from_scratch(strip: u32) {
    let x = array(fetch_rows(columns.x, top), fetch_rows(columns.y, top), fetch_rows(columns.z, top), fetch_rows(columns.w, top));
#for tile in TILES
    c[tile] = Tile(x[0][tile], x[1][tile], x[2][tile], x[3][tile]);
#endfor
    peaks = scratch[peaks_index(strip)];
}

// Stores some `rows` of the group's first column in H, from `first_row` to `end_row`. Those of R are unscaled.
fn store_four(rows: vec4u, values: Four, end_row: u32) {
    var stored = bitcast<Bits>(values);
    if rows.x <= columns.x {
        let exponent = -unit_exponent(peaks.x);
        let unscaled = Bits(scale_stored(stored.x, exponent), scale_stored(stored.y, exponent), scale_stored(stored.z, exponent), scale_stored(stored.w, exponent));
        stored = select(stored, select(Bits(not_a_number()), unscaled, is_finite(peaks.x)), rows <= columns.xxxx);
    }
    let index = entry(matrix, 0u, columns.x) + rows * args.grid_strides_row;
    let are_stored = rows - first_row < vec4u(end_row - first_row);
    if are_stored.x { h[index.x] = stored.x; }
    if are_stored.y { h[index.y] = stored.y; }
    if are_stored.z { h[index.z] = stored.z; }
    if are_stored.w { h[index.w] = stored.w; }
}

// Stores the group's first column, and brings the next to its place. The rows before `end_row` are finished, and go to H.
// If the column `is_wanted` again, it goes to scratch. It has yet to be multiplied by `inverse` below the `diagonal` row.
fn retire_column(end_row: u32, is_wanted: bool, diagonal: i32, inverse: real) {
#for tile in TILES
    let rows = vec4i(rows_of(tile));
    let is_below = vec4(tile > 0u) | (rows > vec4i(diagonal));
    let below = c[tile][0] * inverse;
    if is_wanted && four_of(tile) < column_fours() {
        let implied = select(Four(), Four(ONE), rows == vec4i(diagonal));
        scratch[resting_index(columns.x, tile)] = bitcast<Bits>(select(implied, below, is_below));
    }
    // It passes through the group's own part of `v`, so that the next loop can stay rolled.
    v[group][tile][seat] = select(c[tile][0], below, is_below);
    c[tile] = Tile(c[tile][1], c[tile][2], c[tile][3], Four());
#endfor
    for (var tile = 0u; rows_of(tile).x < end_row && columns.x < args.grid_n; tile++) {
        store_four(rows_of(tile), v[group][tile][seat], end_row);
    }
    columns += GROUPS;
    peaks = peaks.yzwx;
}
