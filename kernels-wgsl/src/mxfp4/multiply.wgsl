// C = A B^T, with B in layout LAYOUT. A is plain MXFP4 if QUANTIZED, and else of type TYPE, as C always is.
//
// A workgroup of 256 makes 32 x 32 outputs. For each block of K, invocation i decodes four elements
// of row i / 8 of each operand to workgroup memory, and then adds to four outputs in row i / 8 of C.
// A value that is not finite counts as zero, and turns its row or column of C to NaN at the end.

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
// A bit for each row of A, and for each row of B.
var<workgroup> spoiled: array<atomic<u32>, 2>;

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

fn products(row: u32, column: u32, k: u32) -> vec4f {
    let x = a_tile[row][k];
    return vec4f(dot(x, b_tile[column][k]), dot(x, b_tile[column + 8u][k]),
                 dot(x, b_tile[column + 16u][k]), dot(x, b_tile[column + 24u][k]));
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
    for (var g = 0u; g < args.blocks; g++) {
        let word = codes[args.codes / 4u + 4u * codes_index(u32(LAYOUT), n, g, args.blocks) + part / 2u];
        let at = args.scales + scale_index(u32(LAYOUT), n, g, args.blocks);
        a_tile[row][part] = finite_or_noted(load_a(m * args.blocks + g, part), 0u, row);
        b_tile[row][part] = finite_or_noted(decode_four(word, part, byte_of(scales[at / 4u], at)), 1u, row);
        workgroupBarrier();
        // Written out, because lavapipe ends an invocation's loops after 65,535 iterations in all.
        totals += products(row, part, 0u) + products(row, part, 1u) + products(row, part, 2u) + products(row, part, 3u)
            + products(row, part, 4u) + products(row, part, 5u) + products(row, part, 6u) + products(row, part, 7u);
        workgroupBarrier();  // the tiles have been read
    }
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
