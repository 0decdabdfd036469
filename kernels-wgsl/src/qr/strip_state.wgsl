// The data of strip.wgsl.
//
// A *band* is 64 invocations, and holds four tiles of 32 rows. Of each, an invocation has every eighth row from its
// `lane` and every eighth column from its `quad`. Tiles are dealt to the bands in turn, from the diagonal down and then
// round to the rows above it. So the diagonal block is always the first band's first tile, and all bands lose rows at
// the same rate.
//
// The eight lanes of a quad lie SPAN apart in a subgroup. Where that is 2, neighbours read the same V, which halves the
// work of an H100's shared memory.

#include "portable.wgsl"

const BANDS = u32(THREADS / 64);
const SPREAD = vec4u(0u, 8u, 16u, 24u);
// The reflectors of a *run*, which are applied together.
const RUN = 8u;

// [tile][reflector of the run][lane]: its four rows.
var<workgroup> v: array<array<array<Four, 8>, RUN>, 4u * BANDS>;
// [band][reflector][quad]: the band's share of V^T C, in the quad's four columns.
var<workgroup> shares: array<array<array<Four, 8>, RUN>, BANDS>;

// No barrier may depend on these: WGSL takes every private variable to differ among invocations.
var<private> matrix: u32;
var<private> band: u32;
var<private> lane: u32;
var<private> quad: u32;
// The place in the subgroup of the quad's first lane.
var<private> first_of_quad: u32;
var<private> columns: vec4u;
// Each tile's first row, or a negative one if it has none.
var<private> tops: vec4i;
// The tiles, by rows, with no index that is not a constant.
var<private> c_0: Tile;
var<private> c_1: Tile;
var<private> c_2: Tile;
var<private> c_3: Tile;

// The strip is the blocks of 32 rows from `first_block` on, which are dealt from `start_block`.
fn take_place(own_matrix: u32, thread: u32, in_subgroup: u32, strip: u32, first_block: u32, start_block: u32) {
    matrix = own_matrix;
    band = thread / 64u % BANDS;
    lane = thread / SPAN % 8u;
    quad = thread % SPAN + thread % 64u / (8u * SPAN) * SPAN;
    first_of_quad = in_subgroup - lane * SPAN;
    columns = WIDTH * strip + quad + SPREAD;
    let end = (args.grid_m + WIDTH - 1u) / WIDTH;
    let turns = band + vec4u(0u, 1u, 2u, 3u) * BANDS;
    let unwrapped = start_block + turns;
    let blocks = select(unwrapped, unwrapped - (end - first_block), unwrapped >= vec4u(end));
    tops = select(vec4i(-i32(WIDTH)), vec4i(WIDTH * blocks), turns < vec4u(end - first_block));
}

fn rows_of(top: i32) -> vec4u { return u32(top) + lane + SPREAD; }

fn four_of_h(index: vec4u) -> Four { return Four(h[index.x], h[index.y], h[index.z], h[index.w]); }

// What lies beyond the last row is zero. Columns beyond the last repeat it, and are dropped.
fn load_row(row: u32) -> Four {
    let index = entry(matrix, min(row, args.grid_m - 1u), 0u) + min(columns, vec4u(args.grid_n - 1u)) * args.grid_strides_column;
    return select(Four(), four_of_h(index), row < args.grid_m);
}

fn load_tile(top: i32) -> Tile {
    let rows = rows_of(top);
    return Tile(load_row(rows.x), load_row(rows.y), load_row(rows.z), load_row(rows.w));
}

fn load() {
    c_0 = load_tile(tops[0]);
    c_1 = load_tile(tops[1]);
    c_2 = load_tile(tops[2]);
    c_3 = load_tile(tops[3]);
}

fn store_row(row: u32, values: Four) {
    let index = entry(matrix, row, 0u) + columns * args.grid_strides_column;
    let exists = vec4(row < args.grid_m) & (columns < vec4u(args.grid_n));
    if exists.x { h[index.x] = values.x; }
    if exists.y { h[index.y] = values.y; }
    if exists.z { h[index.z] = values.z; }
    if exists.w { h[index.w] = values.w; }
}

fn store_tile(top: i32, c: Tile) {
    let rows = rows_of(top);
    store_row(rows.x, c[0]);
    store_row(rows.y, c[1]);
    store_row(rows.z, c[2]);
    store_row(rows.w, c[3]);
}

fn store() {
    store_tile(tops[0], c_0);
    store_tile(tops[1], c_1);
    store_tile(tops[2], c_2);
    store_tile(tops[3], c_3);
}

// Puts this invocation's rows of reflector k of the run, tile by tile.
fn put_reflector(k: u32, tiles: Tile) {
    v[band][k][lane] = tiles[0];
    v[band + BANDS][k][lane] = tiles[1];
    v[band + 2u * BANDS][k][lane] = tiles[2];
    v[band + 3u * BANDS][k][lane] = tiles[3];
}

// Its rows in `tile` of four reflectors of the run.
fn four_reflectors(tile: u32, first: u32) -> Tile {
    let own = &v[band + tile * BANDS];
    return Tile(own[first][lane], own[first + 1u][lane], own[first + 2u][lane], own[first + 3u][lane]);
}

fn sum_over_bands(k: u32, of_quad: u32) -> Four {
    var sum = shares[0][k][of_quad];
    for (var other = 1u; other < BANDS; other++) {
        sum += shares[other][k][of_quad];
    }
    return sum;
}

// Where `gram` has a reflector's product with the j-th of its run. It has tau in place of that with itself.
fn gram_index(reflector: u32, j: u32) -> u32 {
    return args.gram / REAL_BYTES + (matrix * min(args.grid_m, args.grid_n) + reflector) * RUN + j;
}
