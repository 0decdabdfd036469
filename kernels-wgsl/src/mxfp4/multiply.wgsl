// C = A B^T, with B in layout LAYOUT. A is plain MXFP4 if QUANTIZED, and else of type TYPE, as C always is.
//
// A workgroup of 256 makes 32 x 32 outputs. For each block of K, invocation i decodes four elements
// of row i / 8 of each operand to workgroup memory, and then adds to four outputs in row i / 8 of C.
// A value that is not finite counts as zero, and turns its row or column of C to NaN at the end.
// A device may flush subnormals, so those of A go through a tile of their own, times 2^24.

const SIDE = 32u;

struct Arguments { a: u32, a_scales: u32, codes: u32, scales: u32, c: u32, m: u32, n: u32, blocks: u32 }

@group(0) @binding(0) var<uniform> args: Arguments;
@group(0) @binding(1) var<storage, read_write> a: array<u32>;
@group(0) @binding(2) var<storage, read_write> a_scales: array<u32>;
@group(0) @binding(3) var<storage, read_write> codes: array<u32>;
@group(0) @binding(4) var<storage, read_write> scales: array<u32>;
// Atomic, because two rows of odd length share a word.
@group(0) @binding(5) var<storage, read_write> c: array<atomic<u32>>;

var<workgroup> a_tile: array<array<vec4f, 9>, SIDE>;
var<workgroup> b_tile: array<array<vec4f, 9>, SIDE>;
var<workgroup> tiny_tile: array<array<vec4f, 9>, SIDE>;
// A bit for each row of A, and for each row of B.
var<workgroup> spoiled: array<atomic<u32>, 2>;
// A bit for each row of A that has had a subnormal.
var<workgroup> has_tiny: atomic<u32>;

// Elements 4 part to 4 part + 3 of a block, from the word that holds their codes.
fn decode_four(word: u32, part: u32, scale: u32) -> vec4u {
    let four = word >> (part % 2u * 16u);
    return vec4u(decode(four, scale), decode(four >> 4u, scale), decode(four >> 8u, scale), decode(four >> 12u, scale));
}

fn load_a(block: u32, part: u32) -> vec4u {
    if QUANTIZED == 1 {
        let at = args.a_scales + block;
        return decode_four(a[args.a / 4u + 4u * block + part / 2u], part, byte_of(a_scales[at / 4u], at));
    }
    let at = args.a / 4u + 16u * block + 2u * part;
    return vec4u(widen_16(TYPE, a[at]), widen_16(TYPE, a[at] >> 16u), widen_16(TYPE, a[at + 1u]), widen_16(TYPE, a[at + 1u] >> 16u));
}

fn finite_or_noted(bits: vec4u, operand: u32, row: u32) -> vec4f {
    if any((bits & vec4u(INFINITY)) == vec4u(INFINITY)) {
        atomicOr(&spoiled[operand], 1u << row);
        return vec4f();
    }
    return bitcast<vec4f>(bits);
}

fn share_a(bits: vec4u, row: u32, part: u32) {
    let is_tiny = (bits & vec4u(INFINITY)) == vec4u();
    let fraction = select(vec4u(), bits & vec4u(~SIGN), is_tiny);
    if any(fraction != vec4u()) {
        atomicOr(&has_tiny, 1u << row);
    }
    let magnitude = bitcast<vec4u>(vec4f(fraction) * 0x1p-125f);
    tiny_tile[row][part] = bitcast<vec4f>(magnitude | (bits & vec4u(SIGN)));
    a_tile[row][part] = finite_or_noted(select(bits, vec4u(), is_tiny), 0u, row);
}

fn products(x: vec4f, column: u32, k: u32) -> vec4f {
    return vec4f(dot(x, b_tile[column][k]), dot(x, b_tile[column + 8u][k]),
                 dot(x, b_tile[column + 16u][k]), dot(x, b_tile[column + 24u][k]));
}

// Written out, because lavapipe ends an invocation's loops after 65,535 iterations in all.
fn block_products(x: array<vec4f, 9>, column: u32) -> vec4f {
    return products(x[0], column, 0u) + products(x[1], column, 1u) + products(x[2], column, 2u) + products(x[3], column, 3u)
        + products(x[4], column, 4u) + products(x[5], column, 5u) + products(x[6], column, 6u) + products(x[7], column, 7u);
}

@compute @workgroup_size(THREADS)
fn mxfp4_multiply(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                  @builtin(local_invocation_index) thread: u32) {
    let across = (args.n + SIDE - 1u) / SIDE;
    let first_m = folded_block(group, groups) / across * SIDE;
    let first_n = folded_block(group, groups) % across * SIDE;
    if first_m >= args.m {
        return;
    }
    let row = thread / 8u;
    let part = thread % 8u;
    // Rows beyond the edges repeat the last one, and their outputs are dropped.
    let m = min(first_m + row, args.m - 1u);
    let n = min(first_n + row, args.n - 1u);
    var totals = vec4f();
    var tiny_totals = vec4f();
    for (var g = 0u; g < args.blocks; g++) {
        let word = codes[args.codes / 4u + 4u * codes_index(u32(LAYOUT), n, g, args.blocks) + part / 2u];
        let at = args.scales + scale_index(u32(LAYOUT), n, g, args.blocks);
        share_a(load_a(m * args.blocks + g, part), row, part);
        b_tile[row][part] = finite_or_noted(decode_four(word, part, byte_of(scales[at / 4u], at)), 1u, row);
        workgroupBarrier();
        totals += block_products(a_tile[row], part);
        if ((atomicLoad(&has_tiny) >> row) & 1u) == 1u {
            tiny_totals += block_products(tiny_tile[row], part);
        }
        workgroupBarrier();  // the tiles have been read
    }
    totals += tiny_totals * 0x1p-24f;
    for (var e = 0u; e < 4u; e++) {
        let column = part + 8u * e;
        if first_m + row < args.m && first_n + column < args.n {
            let is_nan = (((atomicLoad(&spoiled[0]) >> row) | (atomicLoad(&spoiled[1]) >> column)) & 1u) == 1u;
            let at = args.c / 2u + m * args.n + first_n + column;
            atomicAnd(&c[at / 2u], ~(0xffffu << (at % 2u * 16u)));
            atomicOr(&c[at / 2u], narrow_16(TYPE, select(bitcast<u32>(totals[e]), NAN, is_nan)) << (at % 2u * 16u));
        }
    }
}
