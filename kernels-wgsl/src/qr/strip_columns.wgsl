// Moves the strip between memory and registers. A first visit scales its columns as scale.wgsl does, and each visit
// unscales the rows of R that it completes.

#include "strip_state.wgsl"

// [band][quad]
var<workgroup> band_peaks: array<array<vec4u, 8>, BANDS>;

// What lies beyond the last row is zero. Columns beyond the last repeat it, and are dropped.
fn load_row(is_in_a: bool, row: u32) -> Four {
    let own_row = min(row, args.grid_m - 1u);
    let own_columns = min(columns, vec4u(args.grid_n - 1u));
    var loaded: Bits;
    if is_in_a {
        let index = args.a / REAL_BYTES + matrix * args.a_strides_matrix + own_row * args.a_strides_row + own_columns * args.a_strides_column;
        loaded = Bits(a[index.x], a[index.y], a[index.z], a[index.w]);
    } else {
        let index = entry(matrix, own_row, 0u) + own_columns * args.grid_strides_column;
        loaded = Bits(h[index.x], h[index.y], h[index.z], h[index.w]);
    }
    return bitcast<Four>(select(Bits(), loaded, row < args.grid_m));
}

fn load_tile(is_in_a: bool, top: i32) -> Tile {
    let rows = rows_of(top);
    return Tile(load_row(is_in_a, rows.x), load_row(is_in_a, rows.y), load_row(is_in_a, rows.z), load_row(is_in_a, rows.w));
}

fn load(is_in_a: bool) {
    c_0 = load_tile(is_in_a, tops[0]);
    c_1 = load_tile(is_in_a, tops[1]);
    c_2 = load_tile(is_in_a, tops[2]);
    c_3 = load_tile(is_in_a, tops[3]);
}

fn load_from_h() { load(false); }

// Puts `last` behind the other tiles. A loop over them can thus name only the first.
fn turn_tiles(last: Tile) {
    c_0 = c_1;
    c_1 = c_2;
    c_2 = c_3;
    c_3 = last;
    tops = tops.yzwx;
}

fn peaks_index(strip: u32) -> u32 { return own_scratch() + 8u * strip + quad; }

fn magnitudes(row: Four) -> vec4u { return bitcast<Bits>(row) & vec4u(~SIGN); }
fn peaks_of(c: Tile) -> vec4u { return max(max(magnitudes(c[0]), magnitudes(c[1])), max(magnitudes(c[2]), magnitudes(c[3]))); }

fn peaks_of_strip() -> vec4u {
    var peaks = max(max(peaks_of(c_0), peaks_of(c_1)), max(peaks_of(c_2), peaks_of(c_3)));
    for (var gap = u32(SPAN); gap < 8u * SPAN; gap *= 2u) {
        peaks = max(peaks, subgroupShuffleXor(peaks, gap));
    }
    if lane == 0u {
        band_peaks[band][quad] = peaks;
    }
    workgroupBarrier();
    for (var other = 0u; other < BANDS; other++) {
        peaks = max(peaks, band_peaks[other][quad]);
    }
    return peaks;
}

// Scales a row by its columns' `peaks`, in the `direction` 1 or -1. It has `instead` where one is not finite.
fn scaled_row(row: Four, peaks: vec4u, direction: i32, instead: Stored) -> Bits {
    let x = bitcast<Bits>(row);
    return Bits(select(instead, scale_stored(x.x, direction * unit_exponent(peaks.x)), is_finite(peaks.x)),
                select(instead, scale_stored(x.y, direction * unit_exponent(peaks.y)), is_finite(peaks.y)),
                select(instead, scale_stored(x.z, direction * unit_exponent(peaks.z)), is_finite(peaks.z)),
                select(instead, scale_stored(x.w, direction * unit_exponent(peaks.w)), is_finite(peaks.w)));
}

fn unit_row(row: Four, peaks: vec4u) -> Four { return bitcast<Four>(scaled_row(row, peaks, 1, Stored())); }

fn load_from_a(strip: u32) {
    load(true);
    let peaks = peaks_of_strip();
    if band == 0u && lane == 0u {
        scratch[peaks_index(strip)] = peaks;
    }
    for (var tile = 0u; tile < 4u; tile++) {
        turn_tiles(Tile(unit_row(c_0[0], peaks), unit_row(c_0[1], peaks), unit_row(c_0[2], peaks), unit_row(c_0[3], peaks)));
    }
}

fn store_row(row: u32, values: Four, peaks: vec4u, complete_rows: u32) {
    var stored = bitcast<Bits>(values);
    if row < complete_rows {
        stored = select(stored, scaled_row(values, peaks, -1, not_a_number()), vec4u(row) <= columns);
    }
    let index = entry(matrix, row, 0u) + columns * args.grid_strides_column;
    let exists = vec4(row < args.grid_m) & (columns < vec4u(args.grid_n));
    if exists.x { h[index.x] = stored.x; }
    if exists.y { h[index.y] = stored.y; }
    if exists.z { h[index.z] = stored.z; }
    if exists.w { h[index.w] = stored.w; }
}

fn store(strip: u32, complete_rows: u32) {
    storageBarrier();  // the peaks are there
    // Factoring may have left the columns turned.
    let in_order = scratch[peaks_index(strip)];
    let places = columns % WIDTH / 8u;
    let peaks = vec4u(in_order[places.x], in_order[places.y], in_order[places.z], in_order[places.w]);
    for (var tile = 0u; tile < 4u; tile++) {
        let rows = rows_of(tops[0]);
        store_row(rows.x, c_0[0], peaks, complete_rows);
        store_row(rows.y, c_0[1], peaks, complete_rows);
        store_row(rows.z, c_0[2], peaks, complete_rows);
        store_row(rows.w, c_0[3], peaks, complete_rows);
        turn_tiles(c_0);
    }
}
