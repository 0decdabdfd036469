// C = A B^T on cooperative matrices, from an image of A and prepacked weights. A workgroup makes 16 rows of C by TILES
// tiles of 16 columns. Its four subgroups take steps of four blocks in turn.
//
// Both operands are exact in f16 once each row has lost a power of two, if the row's values span little enough. One
// that spans more is a *stray*, and its outputs are made again by products.wgsl.

struct Arguments { staged: u32, codes: u32, scales: u32, c: u32, image: u32, notes: u32, m: u32, n: u32, blocks: u32, stride: u32 }

@group(0) @binding(0) var<uniform> args: Arguments;
@group(0) @binding(1) var<storage, read_write> staged: array<vec4u>;
@group(0) @binding(2) var<storage, read_write> codes: array<vec4u>;
@group(0) @binding(3) var<storage, read_write> scales: array<u32>;
@group(0) @binding(4) var<storage, read_write> c: array<atomic<u32>>;
@group(0) @binding(5) var<storage, read_write> image: array<vec4u>;
@group(0) @binding(6) var<storage, read_write> notes: array<i32>;

// A step of a row is 32 vectors. With two more, neither stores nor loads of a tile meet in a bank.
const PITCH = 34u;
// A row's scale bytes may lie this far above the largest of a subgroup's first step, and this far below that top.
const HEADROOM = 4u;
const SPAN = 14u;

// Matrices must start at multiples of 16 bytes, and NVIDIA's driver packs these variables with no regard for that.
// So the size of each, and of those in products.wgsl, is such a multiple.
var<workgroup> widened: array<vec4<f16>, 4u * 16u * PITCH>;
// [subgroup][pair of rows]: the top scale bytes of the tile in hand.
var<workgroup> row_tops: array<array<vec2u, 8>, 4>;
// For each tile, a bit for each of its rows that is a stray, and then for each such row of A. After those, whether any is set.
var<workgroup> strays: array<atomic<u32>, 8>;

// Invocation 4 g + t of a subgroup has block t of rows 2 g and 2 g + 1 of each tile.
var<private> lane: u32;
var<private> subgroup: u32;
// Where the first tile's first step is among the prepacked blocks.
var<private> origin: u32;
var<private> steps: u32;
// The next step of the image, two rows at a time.
var<private> coming: array<vec4u, 8>;

// What an invocation keeps of a tile.
struct Tile { next: Blocks, tops: vec2u, is_stray: vec2<bool> }

// A step beyond the end repeats the last.
fn fetch(tile: u32, step: u32) -> Blocks {
    if tile >= TILES {
        return Blocks();
    }
    let first = origin + 256u * min(step, steps - 1u) + 64u * tile;
    let at = args.codes / 16u + first + lane;
    return Blocks(codes[at], codes[at + 32u], vec2u(scales[(args.scales + first) / 4u + lane / 2u]), 2u * lane + vec2u(0u, 1u));
}

fn begin(tile: u32) -> Tile {
    let first = fetch(tile, subgroup);
    return Tile(first, min(largest_of_four(scales_of(first)) + HEADROOM, vec2u(LARGEST_SCALE)), vec2<bool>());
}

// The row of a matrix that holds row 2 `pair` of a tile. The next is 8 on.
fn matrix_row(pair: u32) -> u32 { return pair % 4u * 2u + pair / 4u; }

// Placed at the bottom of an f16's exponent, a code reads as its value times 2^-14. The elements come in the order
// 0, 4, 1, 5 and 2, 6, 3, 7.
fn put_eight(at: u32, word: u32, factor: vec4<f16>) {
    let bytes = vec2u(((word << 1u) & 0x0e0e0e0eu) | ((word << 4u) & 0x80808080u), ((word >> 3u) & 0x0e0e0e0eu) | (word & 0x80808080u));
    widened[at] = bitcast<vec4<f16>>((bytes << vec2u(8u)) & vec2u(0xff00ff00u)) * factor;
    widened[at + 4u] = bitcast<vec4<f16>>(bytes & vec2u(0xff00ff00u)) * factor;
}

// Widens a block whose scale is `gap` below the top. Returns whether that spoils it.
// One that is not live becomes zeros.
fn put_block(row: u32, block: vec4u, gap: u32, is_live: bool) -> bool {
    let at = (16u * subgroup + row) * PITCH + lane % 4u;
    let factor = bitcast<vec4<f16>>(vec2u(select(0u, 30u - min(gap, SPAN), is_live) * 0x04000400u));
    put_eight(at, block.x, factor);
    put_eight(at + 8u, block.y, factor);
    put_eight(at + 16u, block.z, factor);
    put_eight(at + 24u, block.w, factor);
    return gap > SPAN && ((block.x | block.y | block.z | block.w) & 0x77777777u) != 0u;
}

// Widens a tile's step, which the `next` then replaces.
fn widen(held: Tile, next: Blocks, step: u32) -> Tile {
    let bytes = scales_of(held.next);
    let gaps = held.tops - bytes;
    meet_subgroup();  // the tile before has been read
    let spoils = vec2(put_block(matrix_row(lane / 4u), held.next.even, gaps.x, step < steps),
                      put_block(matrix_row(lane / 4u) + 8u, held.next.odd, gaps.y, step < steps));
    meet_subgroup();
    return Tile(next, held.tops, held.is_stray | spoils | (bytes > vec2u(LARGEST_SCALE)));
}

// Half a subgroup fetches a step of a row of the image. Rows beyond the edge reach only outputs that are dropped.
fn fetch_rows(first: u32, pair: u32, rows: u32) -> vec4u { return image[first + min(2u * pair + lane / 16u, rows - 1u) * 16u + lane % 16u]; }

fn fetch_image(first_m: u32, step: u32) {
    let first = args.image / 16u + (first_m / 16u * steps + min(step, steps - 1u)) * 256u;
    let rows = args.m - first_m;
    coming[0] = fetch_rows(first, 0u, rows);
    if rows > 2u {
        coming[1] = fetch_rows(first, 1u, rows);
        coming[2] = fetch_rows(first, 2u, rows);
        coming[3] = fetch_rows(first, 3u, rows);
    }
    if rows > 8u {
        coming[4] = fetch_rows(first, 4u, rows);
        coming[5] = fetch_rows(first, 5u, rows);
        coming[6] = fetch_rows(first, 6u, rows);
        coming[7] = fetch_rows(first, 7u, rows);
    }
}

fn put_rows(pair: u32) {
    let at = (16u * subgroup + 2u * pair + lane / 16u) * PITCH + lane % 16u;
    widened[at] = bitcast<vec4<f16>>(coming[pair].xy);
    widened[at + 16u] = bitcast<vec4<f16>>(coming[pair].zw);
}

// The image goes through `widened`, since NVIDIA's driver loads matrices from storage an element at a time.
fn put_image(rows: u32) {
    meet_subgroup();  // the last tile has been read
    put_rows(0u);
    if rows > 2u {
        put_rows(1u);
        put_rows(2u);
        put_rows(3u);
    }
    if rows > 8u {
        put_rows(4u);
        put_rows(5u);
        put_rows(6u);
        put_rows(7u);
    }
    meet_subgroup();
}

fn add_four(sums: Sums, first: u32, a: Operand, b: Operand, c: Operand, d: Operand) -> Sums {
    let at = 16u * subgroup * PITCH + 4u * first;
    return add_product(add_product(add_product(add_product(sums, at, a), at + 4u, b), at + 8u, c), at + 12u, d);
}

// Whether the device keeps the subnormal that the code for 0.5 is at first. No compiler can know `steps`.
fn keeps_subnormals() -> bool {
    return bitcast<u32>(bitcast<vec2<f16>>(min(steps, 1u) * 0x02000200u) * bitcast<vec2<f16>>(min(steps, 1u) * 0x74007400u)) == 0x38003800u;
}

fn store_pair(m: u32, column: u32, bits: vec2u) {
    let at = args.c / 2u + m * args.stride + column;
    let halves = vec2u(narrow_16(TYPE, bits.x), narrow_16(TYPE, bits.y));
    if at % 2u == 0u && column + 1u < args.n {
        atomicStore(&c[at / 2u], halves.x | (halves.y << 16u));
        return;
    }
    if column < args.n {
        store_16(at, halves.x);
    }
    if column + 1u < args.n {
        store_16(at + 1u, halves.y);
    }
}

// A subgroup's part of this invocation's outputs, with the powers of two that both operands lost.
fn share_of(other: u32, row: u32, exponent: i32) -> vec2f {
    let first = (32u * subgroup + lane) / 8u * 8u + row / 2u;
    let pair = vec2f(shares[other][first][row % 2u], shares[other][first + 4u][row % 2u]);
    // Less than this leaves nothing. Half of it is a normal number's exponent.
    let lost = max(vec2i(row_tops[other][lane % 8u]) - 128 + exponent, vec2i(-252));
    let half = lost >> vec2u(1u);
    return pair * bitcast<vec2f>((half + 127) << vec2u(23u)) * bitcast<vec2f>((lost - half + 127) << vec2u(23u));
}

// Adds up the subgroups' sums of a tile. Invocation i has row i / 8 of C, whose note is
// `exponent`, and two columns from 2 (i % 8).
fn finish(sums: Sums, held: Tile, tile: u32, first_m: u32, first_n: u32, exponent: i32) {
    let thread = 32u * subgroup + lane;
    let m = first_m + thread / 8u;
    let own = select(3u, u32(held.is_stray.x) | (u32(held.is_stray.y) << 1u), keeps_subnormals());
    if own != 0u || exponent == STRAY {
        atomicOr(&strays[tile], (own << (lane / 4u * 2u)) | (u32(exponent == STRAY && m < args.m) << (16u + thread / 8u)));
        atomicStore(&strays[4], 1u);
    }
    store_sums(sums, subgroup);
    if lane % 4u == 0u {
        row_tops[subgroup][lane / 4u] = held.tops;
    }
    workgroupBarrier();
    if m < args.m {
        let row = matrix_row(thread % 8u);
        let total = (share_of(0u, row, exponent) + share_of(1u, row, exponent)) + (share_of(2u, row, exponent) + share_of(3u, row, exponent));
        store_pair(m, first_n + 16u * tile + thread % 8u * 2u, bitcast<vec2u>(total));
    }
    workgroupBarrier();  // the shares have been read
}

// Makes again those outputs of 8 rows by 16 columns that a stray has a part in.
fn repair(thread: u32, first_m: u32, first_n: u32, rows: u32, columns: u32) {
    let m = first_m + thread / B_ROWS;
    let column = first_n + thread % B_ROWS;
    multiply(thread, m, min(args.m - first_m, A_ROWS), first_n, vec2u());
    if m < args.m && column < args.n && (((rows >> (thread / B_ROWS)) | (columns >> (thread % B_ROWS))) & 1u) == 1u {
        store_16(args.c / 2u + m * args.stride + column, narrow_16(TYPE, sum_of(thread / B_ROWS, thread % B_ROWS)));
    }
}

@compute @workgroup_size(WORKGROUP)
fn mxfp4_cooperative(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u, @builtin(local_invocation_index) index: u32,
                     @builtin(subgroup_id) own_subgroup: u32, @builtin(subgroup_invocation_id) own_lane: u32) {
    // Neighbouring workgroups share their weights, which then come from memory once.
    let down = (args.m + 15u) / 16u;
    let first_m = folded_block(group, groups) % down * 16u;
    let first_n = folded_block(group, groups) / down * 16u * TILES;
    if first_n >= args.n {
        return;
    }
    let thread = in_subgroup_order(index, own_subgroup, own_lane);
    lane = thread % 32u;
    subgroup = thread / 32u;
    steps = (args.blocks + 3u) / 4u;
    origin = first_n / 64u * steps * 256u + first_n % 64u * 4u;
    fetch_image(first_m, subgroup);
    let exponent = notes[args.notes / 4u + min(first_m + thread / 8u, args.m - 1u)];

    // Cooperative matrices cannot be in arrays or structs.
    var tiles = array(begin(0u), begin(1u), begin(2u), begin(3u));
    var sums_0: Sums;
    var sums_1: Sums;
    var sums_2: Sums;
    var sums_3: Sums;
    for (var first_step = 0u; first_step < steps; first_step += 4u) {
        let step = first_step + subgroup;
        put_image(args.m - first_m);
        // A wait for one load may be a wait for all, so a step's loads go together, just after the last have come.
        fetch_image(first_m, step + 4u);
        let next = array(fetch(0u, step + 4u), fetch(1u, step + 4u), fetch(2u, step + 4u), fetch(3u, step + 4u));
        let at = 16u * subgroup * PITCH;
        let a_0 = load_operand(at);
        let a_1 = load_operand(at + 4u);
        let a_2 = load_operand(at + 8u);
        let a_3 = load_operand(at + 12u);
        let a_4 = load_operand(at + 16u);
        let a_5 = load_operand(at + 20u);
        let a_6 = load_operand(at + 24u);
        let a_7 = load_operand(at + 28u);
        tiles[0] = widen(tiles[0], next[0], step);
        sums_0 = add_four(add_four(sums_0, 0u, a_0, a_1, a_2, a_3), 4u, a_4, a_5, a_6, a_7);
        if TILES > 1 {
            tiles[1] = widen(tiles[1], next[1], step);
            sums_1 = add_four(add_four(sums_1, 0u, a_0, a_1, a_2, a_3), 4u, a_4, a_5, a_6, a_7);
        }
        if TILES > 2 {
            tiles[2] = widen(tiles[2], next[2], step);
            sums_2 = add_four(add_four(sums_2, 0u, a_0, a_1, a_2, a_3), 4u, a_4, a_5, a_6, a_7);
            tiles[3] = widen(tiles[3], next[3], step);
            sums_3 = add_four(add_four(sums_3, 0u, a_0, a_1, a_2, a_3), 4u, a_4, a_5, a_6, a_7);
        }
    }
    finish(sums_0, tiles[0], 0u, first_m, first_n, exponent);
    if TILES > 1 {
        finish(sums_1, tiles[1], 1u, first_m, first_n, exponent);
    }
    if TILES > 2 {
        finish(sums_2, tiles[2], 2u, first_m, first_n, exponent);
        finish(sums_3, tiles[3], 3u, first_m, first_n, exponent);
    }

    if workgroupUniformLoad(&strays[4]) == 0u {
        return;
    }
    for (var part = 0u; part < 2u * TILES; part++) {
        let found = workgroupUniformLoad(&strays[part / 2u]);
        let corner = vec2u(first_m + part % 2u * A_ROWS, first_n + part / 2u * B_ROWS);
        let rows = (found >> (16u + part % 2u * A_ROWS)) & 0xffu;
        if (rows | (found & 0xffffu)) != 0u && corner.x < args.m && corner.y < args.n {
            storageBarrier();  // the first outputs have landed
            repair(thread, corner.x, corner.y, rows, found & 0xffffu);
        }
    }
}
