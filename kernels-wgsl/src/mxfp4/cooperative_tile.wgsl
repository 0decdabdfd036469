// A tile of A B^T on cooperative matrices, from A staged in f16 and prepacked weights. A workgroup makes 16 rows, and has
// one or two SIDES of TILES tiles of 16 columns. A side's subgroups take steps of four blocks in turn. Everything goes
// through workgroup memory, whose rate bounds the kernel, so two sides share the work of putting A there.
//
// Both operands are exact in f16 once each row has lost a power of two, if the row's values span little enough. One
// that spans more is a *stray*, and its outputs are made again by products.wgsl.
//
// The kernel that includes this defines `row_of_a(place)` for each of the 16 places, and `store_pair(place, column, sums)`.

#include "matrices.wgsl"
#include "products.wgsl"

const ENCODING = MXFP4;
const TILE_COLUMNS = 16u * SIDES * TILES;
// The tiles whose sums `shares` holds at once. On NVIDIA's driver, workgroups share only 48 KiB of a multiprocessor.
const AT_ONCE = min(TILES, 2u);
const K_SUBGROUPS = 4u / SIDES;
// Half a step of a row is 16 vectors. With two more, neither stores nor loads of a tile meet in a bank.
const PITCH = 18u;
// A row's scale bytes may lie this far above the largest of a subgroup's first step, and this far below that top.
// One stray holds up the whole dispatch, so the range is centred on that step's scales.
const HEADROOM = 6u;
const SPAN = 14u;

// Matrices must start at multiples of 16 bytes, and NVIDIA's driver packs these variables with no regard for that.
// So the size of each, and of those in products.wgsl, is such a multiple.
var<workgroup> widened: array<vec4<f16>, 4u * 16u * PITCH>;
// Row 4 (t % 2) + s of `shares` gets subgroup s's sums of tile t, and this the top scale bytes of their pairs of rows.
var<workgroup> row_tops: array<array<vec2u, 8>, A_ROWS>;
// The exponents of the rows of A.
var<workgroup> exponents: array<i32, 16>;
// For each tile, a bit for each of its rows that is a stray. After those the same for A, and whether any is set.
var<workgroup> strays: array<atomic<u32>, 12>;
const STRAY_ROWS = 8u;
const ANY_STRAY = 9u;

// Invocation 4 g + t of a subgroup has block t of rows 2 g and 2 g + 1 of each tile.
var<private> lane: u32;
var<private> subgroup: u32;
// Where the subgroup's first tile's first step is among the prepacked blocks.
var<private> origin: u32;
var<private> steps: u32;
// The bytes before the weights' codes and scales, in their bindings.
var<private> offsets: vec2u;
// Where this invocation's vectors of four rows of staged A start.
var<private> starts_of_a: vec4u;

// What an invocation keeps of a tile: the step in hand, and for both rows its factor, the top scale byte and whether the
// row is a stray.
struct Tile { blocks: Blocks, factors: vec2u, tops: vec2u, is_stray: vec2<bool> }

// A step beyond the end repeats the last.
fn fetch(tile: u32, step: u32) -> Blocks {
    if tile >= TILES {
        return Blocks();
    }
    let first = origin + 256u * min(step, steps - 1u) + 64u * tile;
    let at = (args.codes + offsets.x) / 16u + first + lane;
    return Blocks(codes[at], codes[at + 32u], vec2u(scales[(args.scales + offsets.y + first) / 4u + lane / 2u]), 2u * lane + vec2u(0u, 1u));
}

fn begin(tile: u32) -> Tile {
    let first = fetch(tile, subgroup / SIDES);
    return Tile(first, vec2u(), min(largest_of_four(scales_of(first, 0u)) + HEADROOM, vec2u(LARGEST_SCALE)), vec2<bool>());
}

// The row of a matrix that holds row 2 `pair` of a tile. The next is 8 on.
fn matrix_row(pair: u32) -> u32 { return pair % 2u * 4u + pair / 2u; }

// Where a word of a row is in this subgroup's part of `widened`. Seeing that it is even, a compiler joins two stores.
fn place_of(row: u32, word: u32) -> u32 { return 2u * ((16u * subgroup + row) * (PITCH / 2u) + word); }

// Placed at the bottom of an f16's exponent, a code reads as its value times 2^-14. The elements come in the order
// 0, 4, 1, 5, 2, 6, 3, 7.
fn put_eight(at: u32, word: u32, factor: u32) {
    let bytes = vec2u(((word << 1u) & 0x0e0e0e0eu) | ((word << 4u) & 0x80808080u), ((word >> 3u) & 0x0e0e0e0eu) | (word & 0x80808080u));
    let factors = bitcast<vec4<f16>>(vec2u(factor));
    widened[at] = bitcast<vec4<f16>>((bytes << vec2u(8u)) & vec2u(0xff00ff00u)) * factors;
    widened[at + 1u] = bitcast<vec4<f16>>(bytes & vec2u(0xff00ff00u)) * factors;
}

fn is_zero(block: vec4u) -> bool { return ((block.x | block.y | block.z | block.w) & 0x77777777u) == 0u; }

// Works out the factors of the step in hand, which are zero beyond the end, and marks the rows that it makes strays.
fn weighed(tile: Tile, step: u32) -> Tile {
    let bytes = scales_of(tile.blocks, 0u);
    let gaps = tile.tops - bytes;
    var is_stray = tile.is_stray;
    if max(gaps.x, gaps.y) > SPAN {
        is_stray |= ((gaps > vec2u(SPAN)) & !vec2(is_zero(tile.blocks.even), is_zero(tile.blocks.odd))) | (bytes > vec2u(LARGEST_SCALE));
    }
    return Tile(tile.blocks, (30u - min(gaps, vec2u(SPAN))) * select(0u, 0x04000400u, step < steps), tile.tops, is_stray);
}

fn moved_on(tile: Tile, next: Blocks) -> Tile { return Tile(next, vec2u(), tile.tops, tile.is_stray); }

// Half a step of the first ROWS rows of staged A, a row to a quarter of the subgroup.
fn fetch_half(step: u32, half: u32) -> array<vec4u, 4> {
    let at = starts_of_a + 256u * min(step, steps - 1u) + 128u * half;
    if ROWS == 8 {
        return array(staged_f16[at.x], staged_f16[at.y], vec4u(), vec4u());
    }
    return array(staged_f16[at.x], staged_f16[at.y], staged_f16[at.z], staged_f16[at.w]);
}

// Both halves, or with two sides just this side's.
fn fetch_a(step: u32) -> array<array<vec4u, 4>, 2> {
    if SIDES == 2 {
        return array(fetch_half(step, subgroup % 2u), array<vec4u, 4>());
    }
    return array(fetch_half(step, 0u), fetch_half(step, 1u));
}

fn put_row(row: u32, both: vec4u) {
    let at = place_of(row, lane % 8u);
    widened[at] = bitcast<vec4<f16>>(both.xy);
    widened[at + 1u] = bitcast<vec4<f16>>(both.zw);
}

fn meet_sides() {
    if SIDES == 2 {
        workgroupBarrier();
    } else {
        meet_subgroup();
    }
}

// Staged A goes through `widened`, since NVIDIA's driver loads matrices from storage an element at a time.
fn put_half(vectors: array<vec4u, 4>) {
    meet_subgroup();  // what was there has been read
    put_row(lane / 8u, vectors[0]);
    put_row(lane / 8u + 4u, vectors[1]);
    if ROWS > 8 {
        put_row(lane / 8u + 8u, vectors[2]);
        put_row(lane / 8u + 12u, vectors[3]);
    }
    meet_sides();
}

// Widens half of a tile's step, and adds its products with that half of A.
fn add_half(sums: Sums, tile: Tile, half: u32, a: Operand, b: Operand, c: Operand, d: Operand) -> Sums {
    let first = 16u * subgroup * PITCH;
    let at = place_of(matrix_row(lane / 4u), lane % 4u);
    let words = select(vec4u(tile.blocks.even.xy, tile.blocks.odd.xy), vec4u(tile.blocks.even.zw, tile.blocks.odd.zw), half == 1u);
    meet_subgroup();  // what was there has been read
    put_eight(at, words.x, tile.factors.x);
    put_eight(at + 8u, words.y, tile.factors.x);
    put_eight(at + 8u * PITCH, words.z, tile.factors.y);
    put_eight(at + 8u * PITCH + 8u, words.w, tile.factors.y);
    meet_subgroup();
    return add_product(add_product(add_product(add_product(sums, first, a), first + 4u, b), first + 8u, c), first + 12u, d);
}

// Whether the device keeps the subnormal that the code for 0.5 is at first. No compiler can know `steps`.
fn keeps_subnormals() -> bool {
    return bitcast<u32>(bitcast<vec2<f16>>(min(steps, 1u) * 0x02000200u) * bitcast<vec2<f16>>(min(steps, 1u) * 0x74007400u)) == 0x38003800u;
}

// Hands in this subgroup's part of a tile.
fn hand_in(sums: Sums, held: Tile, tile: u32) {
    let own = select(3u, u32(held.is_stray.x) | (u32(held.is_stray.y) << 1u), keeps_subnormals());
    if own != 0u {
        atomicOr(&strays[subgroup % SIDES * TILES + tile], own << (lane / 4u * 2u));
        atomicStore(&strays[ANY_STRAY], 1u);
    }
    store_sums(sums, tile % 2u * 4u + subgroup);
    if lane % 4u == 0u {
        row_tops[tile % 2u * 4u + subgroup][lane / 4u] = held.tops;
    }
}

// A pair of outputs in one of `shares`, with the powers of two that both operands lost.
fn share_of(share: u32, row: u32, pair: u32) -> vec2f {
    let first = 8u * row + matrix_row(pair) / 2u;
    let sums = vec2f(shares[share][first][matrix_row(pair) % 2u], shares[share][first + 4u][matrix_row(pair) % 2u]);
    // Less than this leaves nothing. Half of it is a normal number's exponent.
    let lost = max(vec2i(row_tops[share][pair]) - 128 + exponents[row], vec2i(-252));
    let half = lost >> vec2u(1u);
    return sums * bitcast<vec2f>((half + 127) << vec2u(23u)) * bitcast<vec2f>((lost - half + 127) << vec2u(23u));
}

// Adds up the shares that have been handed in, which are of the tiles from `first_tile`, and stores the outputs.
fn finish(thread: u32, count: u32, first_n: u32, first_tile: u32) {
    const PAIRS = 8u * SIDES * AT_ONCE;
    let pair = thread % 8u;
    let tile = thread / 8u % AT_ONCE;
    let side = thread / 8u / AT_ONCE % SIDES;
    let first = 4u * tile + side;
    let column = first_n + 16u * (side * TILES + first_tile + tile) + 2u * pair;
    workgroupBarrier();
    for (var row = thread / PAIRS; row < count && column < args.n; row += WORKGROUP / PAIRS) {
        var total = share_of(first, row, pair) + share_of(first + SIDES, row, pair);
        if SIDES == 1 {
            total += share_of(first + 2u, row, pair) + share_of(first + 3u, row, pair);
        }
        store_pair(row, column, bitcast<vec2u>(total));
    }
    workgroupBarrier();  // the shares have been read
}

// Makes again those pairs of outputs that a stray has a part in, of `count` rows by 16 columns from a `corner`.
fn repair(thread: u32, corner: vec2u, count: u32, rows: u32, columns: u32) {
    let row = thread / B_ROWS;
    let column = thread % B_ROWS;
    multiply(thread, row_of_a(corner.x + row), count, corner.y, offsets);
    if row < count && corner.y + column < args.n && column % 2u == 0u && (((rows >> row) & 1u) | ((columns >> column) & 3u)) != 0u {
        store_pair(corner.x + row, corner.y + column, vec2u(sum_of(row, column), sum_of(row, column + 1u)));
    }
}

// Multiplies `count` rows of A by the weights from row `first_n`, which start so many bytes `on` in their bindings.
fn make_tile(thread: u32, count: u32, first_n: u32, on: vec2u) {
    if thread <= ANY_STRAY {
        atomicStore(&strays[thread], 0u);
    }
    workgroupBarrier();  // no row is a stray yet
    lane = thread % 32u;
    subgroup = thread / 32u;
    steps = (args.k_blocks + 3u) / 4u;
    offsets = on;
    let rows_of_a = vec4u(row_of_a(lane / 8u), row_of_a(lane / 8u + 4u), row_of_a(lane / 8u + 8u), row_of_a(lane / 8u + 12u));
    starts_of_a = args.staged_f16 / 16u + rows_of_a / 16u * steps * 256u + rows_of_a % 16u * 8u + lane % 8u;
    // A side beyond the edge repeats the last one.
    let own_n = min(first_n + subgroup % SIDES * 16u * TILES, (args.n - 1u) / (16u * TILES) * 16u * TILES);
    origin = own_n / 64u * steps * 256u + own_n % 64u * 4u;
    var coming = fetch_a(subgroup / SIDES);
    let exponent = row_exponents[args.row_exponents / 4u + row_of_a(thread % 16u)];

    // Cooperative matrices cannot be in arrays or structs.
    var tiles = array(begin(0u), begin(1u), begin(2u), begin(3u));
    var sums_0: Sums;
    var sums_1: Sums;
    var sums_2: Sums;
    var sums_3: Sums;
    for (var first_step = 0u; first_step < steps; first_step += K_SUBGROUPS) {
        let step = first_step + subgroup / SIDES;
        // Loads return in order, so a step's go together, a whole step ahead. The branches in `weighed` keep NVIDIA's
        // compiler from moving them down to their first use.
        let halves = coming;
        let next = array(fetch(0u, step + K_SUBGROUPS), fetch(1u, step + K_SUBGROUPS), fetch(2u, step + K_SUBGROUPS), fetch(3u, step + K_SUBGROUPS));
        coming = fetch_a(step + K_SUBGROUPS);
        put_half(halves[0]);
        let low = 16u * (subgroup - subgroup % SIDES) * PITCH;
        let a_0 = load_operand(low);
        let a_1 = load_operand(low + 4u);
        let a_2 = load_operand(low + 8u);
        let a_3 = load_operand(low + 12u);
        if SIDES == 1 {
            put_half(halves[1]);
        }
        let high = low + 16u * (SIDES - 1u) * PITCH;
        let a_4 = load_operand(high);
        let a_5 = load_operand(high + 4u);
        let a_6 = load_operand(high + 8u);
        let a_7 = load_operand(high + 12u);
        meet_sides();  // A has been read
        let held = array(weighed(tiles[0], step), weighed(tiles[1], step), weighed(tiles[2], step), weighed(tiles[3], step));
        sums_0 = add_half(add_half(sums_0, held[0], 0u, a_0, a_1, a_2, a_3), held[0], 1u, a_4, a_5, a_6, a_7);
        if TILES > 1 {
            sums_1 = add_half(add_half(sums_1, held[1], 0u, a_0, a_1, a_2, a_3), held[1], 1u, a_4, a_5, a_6, a_7);
        }
        if TILES > 2 {
            sums_2 = add_half(add_half(sums_2, held[2], 0u, a_0, a_1, a_2, a_3), held[2], 1u, a_4, a_5, a_6, a_7);
            sums_3 = add_half(add_half(sums_3, held[3], 0u, a_0, a_1, a_2, a_3), held[3], 1u, a_4, a_5, a_6, a_7);
        }
        tiles = array(moved_on(held[0], next[0]), moved_on(held[1], next[1]), moved_on(held[2], next[2]), moved_on(held[3], next[3]));
    }
    if thread < 16u {
        exponents[thread] = exponent;
        if exponent == STRAY && thread < count {
            atomicOr(&strays[STRAY_ROWS], 1u << thread);
            atomicStore(&strays[ANY_STRAY], 1u);
        }
    }
    // The second turn runs the code of the first, which is then in the cache.
    for (var tile = 0u; tile < min(TILES, (args.n - first_n + 15u) / 16u); tile += 2u) {
        hand_in(sums_0, tiles[0], tile);
        if TILES > 1 {
            hand_in(sums_1, tiles[1], tile + 1u);
        }
        finish(thread, count, first_n, tile);
        sums_0 = sums_2;
        sums_1 = sums_3;
        tiles[0] = tiles[2];
        tiles[1] = tiles[3];
    }

    if workgroupUniformLoad(&strays[ANY_STRAY]) == 0u {
        return;
    }
    for (var part = 0u; part < 2u * SIDES * TILES; part++) {
        let columns = workgroupUniformLoad(&strays[part / 2u]);
        let corner = vec2u(part % 2u * A_ROWS, first_n + part / 2u * B_ROWS);
        let rows = (workgroupUniformLoad(&strays[STRAY_ROWS]) >> (part % 2u * A_ROWS)) & 0xffu;
        if (rows | columns) != 0u && corner.x < count && corner.y < args.n {
            storageBarrier();  // the first outputs have landed
            repair(thread, corner, min(count - corner.x, A_ROWS), rows, columns);
        }
    }
}
