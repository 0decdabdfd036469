// The data of strip.wgsl.
//
// A *band* is 64 invocations, and holds four tiles of 32 rows. Of each, an invocation has every eighth row from its
// `lane` and every eighth column from its `quad`. Tiles are dealt to the bands in turn, from the diagonal down and then
// round to the rows above it. So the diagonal block is always the first band's first tile.
//
// The eight lanes of a quad lie SPAN apart in a subgroup. Where that is 2, neighbours read the same V, which halves the
// work of an H100's shared memory.
//
// Scratch holds, for each matrix, the peak of every column, and then every run of reflectors that a later strip meets:
// its `run_gram`, and its tiles from the diagonal down as `v` has them.

#include "portable.wgsl"

const BANDS = u32(THREADS / 64);
const SPREAD = vec4u(0u, 8u, 16u, 24u);
// The reflectors of a *run*, which are applied together.
const RUN = 8u;

// [tile][reflector of the run][lane]: its four rows.
var<workgroup> v: array<array<array<Four, 8>, RUN>, 4u * BANDS>;
// [band][reflector][quad]: the band's share of V^T C, in the quad's four columns. The padding keeps lanes in different banks.
var<workgroup> shares: array<array<array<Four, 10>, RUN>, BANDS>;
// [j][reflector]: the products of the run's reflectors with those before them, and tau in place of that with itself.
var<workgroup> run_gram: array<array<real, RUN>, RUN>;

alias Bits = vec4<Stored>;
const GRAM_FOURS = RUN * RUN / 4u;
const TILE_FOURS = RUN * WIDTH / 4u;

// No barrier may depend on these: WGSL takes every private variable to differ among invocations.
var<private> matrix: u32;
var<private> band: u32;
var<private> lane: u32;
var<private> quad: u32;
var<private> columns: vec4u;
// Each tile's first row, or a negative one if it has none.
var<private> tops: vec4i;
// The tiles, by rows, with no index that is not a constant.
var<private> c_0: Tile;
var<private> c_1: Tile;
var<private> c_2: Tile;
var<private> c_3: Tile;

fn row_blocks() -> u32 { return (args.grid_m + WIDTH - 1u) / WIDTH; }

// The strip is the blocks of 32 rows from `first_block` on, which are dealt from `start_block`.
fn take_place(own_matrix: u32, thread: u32, strip: u32, first_block: u32, start_block: u32) {
    matrix = own_matrix;
    band = thread / 64u % BANDS;
    lane = thread / SPAN % 8u;
    quad = thread % SPAN + thread % 64u / (8u * SPAN) * SPAN;
    columns = WIDTH * strip + quad + SPREAD;
    let end = row_blocks();
    let turns = band + vec4u(0u, 1u, 2u, 3u) * BANDS;
    let unwrapped = start_block + turns;
    let blocks = select(unwrapped, unwrapped - (end - first_block), unwrapped >= vec4u(end));
    tops = select(vec4i(-i32(WIDTH)), vec4i(WIDTH * blocks), turns < vec4u(end - first_block));
}

fn rows_of(top: i32) -> vec4u { return u32(top) + lane + SPREAD; }

fn meets(top: i32, row: u32) -> bool { return top + i32(WIDTH) > i32(row); }

// Puts this invocation's rows of reflector k of the run, tile by tile.
fn put_reflector(k: u32, tiles: Tile) {
    v[band][k][lane] = tiles[0];
    v[band + BANDS][k][lane] = tiles[1];
    v[band + 2u * BANDS][k][lane] = tiles[2];
    v[band + 3u * BANDS][k][lane] = tiles[3];
}

fn gram_four(j: u32, half: u32) -> Four {
    return Four(run_gram[j][4u * half], run_gram[j][4u * half + 1u], run_gram[j][4u * half + 2u], run_gram[j][4u * half + 3u]);
}

fn own_scratch() -> u32 { return (args.scratch + matrix * args.scratch_stride) / 16u; }

// Where scratch has the run from reflector `first`.
fn run_index(first: u32) -> u32 {
    let block = first / WIDTH;
    let tiles = row_blocks() - block;
    let tiles_before = WIDTH / RUN * (block * tiles + block * (block + 1u) / 2u) + first % WIDTH / RUN * tiles;
    return own_scratch() + args.runs_offset / 16u + first / RUN * GRAM_FOURS + tiles_before * TILE_FOURS;
}

// The same for this invocation's rows of reflector `quad`, by tile. One that the run does not meet repeats the first.
fn v_indices(first: u32) -> vec4u {
    let tiles = vec4u(max(tops - i32(first / WIDTH * WIDTH), vec4i())) / WIDTH;
    return run_index(first) + GRAM_FOURS + tiles * TILE_FOURS + 8u * quad + lane;
}
