// Products with B in layout LAYOUT, in `codes` and `scales`. The kernel's own `load_a` gives A.
//
// A workgroup of 256 makes 32 x 32 sums. For each block of K, invocation i decodes four elements of a row
// of each operand to workgroup memory, and then adds to four neighbouring sums in row i / 8 of C.
// A value that is not finite counts as zero, and turns its row or column of C to NaN at the end.
// A device may flush subnormals, so those of A go through a tile of their own, times 2^24.

const SIDE = 32u;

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

// The same, of values of type TYPE in `a`.
fn load_values(block: u32, part: u32) -> vec4u {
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

// The bits of an invocation's sums. It brings row m of A, and the weights start so many bytes `on` in each binding.
fn sums_of(thread: u32, m: u32, first_n: u32, on: vec2u) -> vec4u {
    let row = thread / 8u;
    let part = thread % 8u;
    // The tile's rows part, part + 8 and so on are neighbours in B. Those beyond its edge repeat the last.
    let n = min(first_n + row % 8u * 4u + row / 8u, args.n - 1u);
    var totals = vec4f();
    var tiny_totals = vec4f();
    for (var g = 0u; g < args.blocks; g++) {
        let word = codes[(args.codes + on.x) / 4u + 4u * codes_index(u32(LAYOUT), n, g, args.blocks) + part / 2u];
        let at = args.scales + on.y + scale_index(u32(LAYOUT), n, g, args.blocks);
        share_a(load_a(m * args.blocks + g, part), row, part);
        b_tile[row][part] = finite_or_noted(decode_four(word, part, byte_of(scales[at / 4u], at)), 1u, row);
        workgroupBarrier();
        totals += block_products(a_tile[row], part);
        if ((atomicLoad(&has_tiny) >> row) & 1u) == 1u {
            tiny_totals += block_products(tiny_tile[row], part);
        }
        workgroupBarrier();  // the tiles have been read
    }
    let marks = vec4u(atomicLoad(&spoiled[0]) >> row) | (vec4u(atomicLoad(&spoiled[1]) >> part) >> vec4u(0u, 8u, 16u, 24u));
    return select(bitcast<vec4u>(totals + tiny_totals * 0x1p-24f), vec4u(NAN), (marks & vec4u(1u)) == vec4u(1u));
}

