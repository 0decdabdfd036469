// The data of strip.wgsl.
//
// A *group* of HEIGHT invocations holds four whole columns of the strip: every GROUPS-th from its number. The rows come in
// TILES tiles. Of each, an invocation has four that lie 8 apart, so that eight neighbours read a whole sector of a column.
//
// A group is made of BANDS *bands*, whose LANES invocations lie SPAN apart in one subgroup. Where that is 2, neighbours
// read the same V, which halves the work of an H100's shared memory.
//
// Scratch holds, for each matrix, the peak of every column, a vector of zeros, and then the columns themselves, in
// vectors of the four rows that go together. A column rests there between visits, and in the end is its reflector.

#include "portable.wgsl"

const HEIGHT = u32(LANES * BANDS);
const GROUPS = u32(THREADS) / HEIGHT;
const STRIP = 4u * GROUPS;
const TILE_ROWS = 4u * HEIGHT;
// Tiles start at a multiple of this, so that all agree on which four rows go together.
const ROW_BLOCK = 32u;
const SPREAD = vec4u(0u, 8u, 16u, 24u);

// [reflector][tile][seat]: its four rows. Each group brings one reflector of a *run*.
var<workgroup> v: array<array<array<Four, HEIGHT>, TILES>, GROUPS>;
// [turn % 2][band][group]: the band's share of a sum for each of the group's columns.
var<workgroup> shares: array<array<array<Four, GROUPS>, BANDS>, 2>;

alias Bits = vec4<Stored>;
// An invocation's rows of one column, by tile.
alias Rows = array<Four, TILES>;

// No barrier may depend on these: WGSL takes every private variable to differ among invocations.
var<private> matrix: u32;
var<private> group: u32;
// Its place in the group, and what that is made of.
var<private> seat: u32;
var<private> band: u32;
var<private> lane: u32;
var<private> columns: vec4u;
// The strip's first row, and the first tile's, which starts a block.
var<private> first_row: u32;
var<private> top: u32;
// The bits of each column's largest magnitude in A.
var<private> peaks: vec4u;
// The tiles, by columns.
var<private> c: array<Tile, TILES>;

fn take_place(own_matrix: u32, thread: u32, strip: u32, own_first_row: u32) {
    matrix = own_matrix;
    first_row = own_first_row;
    lane = thread / SPAN % LANES;
    band = thread / (SPAN * LANES) % BANDS;
    seat = band * LANES + lane;
    group = (thread / (SPAN * HEIGHT) * SPAN + thread % SPAN) % GROUPS;
    columns = STRIP * strip + group + vec4u(0u, 1u, 2u, 3u) * GROUPS;
    top = first_row / ROW_BLOCK * ROW_BLOCK;
}

fn rows_of(tile: u32) -> vec4u { return top + tile * TILE_ROWS + seat / 8u * ROW_BLOCK + seat % 8u + SPREAD; }

fn own_scratch() -> u32 { return (args.scratch + matrix * args.scratch_stride) / 16u; }

fn zeros_index() -> u32 { return own_scratch() + args.columns_offset / 16u - 1u; }

// The vectors of a column in scratch, and which of them this invocation has in a tile.
fn column_fours() -> u32 { return (args.grid_m + ROW_BLOCK - 1u) / ROW_BLOCK * (ROW_BLOCK / 4u); }
fn four_of(tile: u32) -> u32 { return top / 4u + tile * HEIGHT + seat; }

fn resting_index(column: u32, tile: u32) -> u32 { return zeros_index() + 1u + column * column_fours() + four_of(tile); }

// This invocation's rows of a column in scratch, with zeros before the block that has row `first`. It has no branch and
// does not look at what it loads, so it does not wait.
fn fetch_rows(column: u32, first: u32) -> Rows {
    let first_four = first / ROW_BLOCK * (ROW_BLOCK / 4u);
    var x: Rows;
#for tile in TILES
    let is_wanted = four_of(tile) - first_four < column_fours() - first_four;
    x[tile] = bitcast<Four>(scratch[select(zeros_index(), resting_index(column, tile), is_wanted)]);
#endfor
    return x;
}

fn tau_index(reflector: u32) -> u32 { return args.tau / REAL_BYTES + matrix * min(args.grid_m, args.grid_n) + reflector; }

fn read_v(reflector: u32) -> Rows {
    var x: Rows;
#for tile in TILES
    x[tile] = v[reflector][tile][seat];
#endfor
    return x;
}

// The products of `x` with the group's columns, over this band's rows.
fn band_products(x: Rows) -> Four {
    var sum = Four();
#for tile in TILES
    sum = add_column(sum, transpose(c[tile]), x[tile]);
#endfor
    for (var gap = u32(SPAN); gap < LANES * SPAN; gap *= 2u) {
        sum += subgroupShuffleXor(sum, gap);
    }
    return sum;
}

fn sum_of_shares(turn: u32, of_group: u32) -> Four {
    var sum = shares[turn % 2u][0][of_group];
    for (var other = 1u; other < BANDS; other++) {
        sum += shares[turn % 2u][other][of_group];
    }
    return sum;
}

// Each column gains `x` times its factor.
fn add_multiples(factors: Four, x: Rows) {
#for tile in TILES
    let before = c[tile];
    c[tile] = Tile(fma(factors.xxxx, x[tile], before[0]), fma(factors.yyyy, x[tile], before[1]), fma(factors.zzzz, x[tile], before[2]), fma(factors.wwww, x[tile], before[3]));
#endfor
}
