// Products of `staged` A with B in layout LAYOUT, in `codes` and `scales`. They need no optional feature.
//
// A workgroup multiplies up to 8 rows of A by 16 of B. An invocation takes two neighbouring rows of B and every
// sixteenth block of K, so that 32 invocations read whole lines of prepacked codes. It decodes its 64 codes once,
// for all the rows of A, and scales each span's sum.
// A value that is not finite counts as zero, and turns its outputs to NaN at the end.

#include "encoding.wgsl"
#include "layouts.wgsl"

const WORKGROUP = 128u;
const A_ROWS = 8u;
const B_ROWS = 16u;

// What each code means. It spans 16 banks, so lookups never conflict.
var<workgroup> meanings: array<f32, 16>;
// Where each row of A starts.
var<workgroup> starts: array<u32, A_ROWS>;
var<workgroup> shares: array<array<vec2f, WORKGROUP>, A_ROWS>;
// For each row of A, a bit for each row of B.
var<workgroup> spoiled: array<atomic<u32>, A_ROWS>;

// A block of each of two rows, with the words that hold their scales and the places of those. Nothing is done with
// what has been loaded until it is needed, or the loads would not overlap other work.
struct Blocks { even: vec4u, odd: vec4u, words: vec2u, places: vec2u }

fn scales_of(b: Blocks, span: u32) -> vec2u { return vec2u(byte_of(b.words.x, b.places.x + span), byte_of(b.words.y, b.places.y + span)); }

// The weights start so many bytes `on` in each binding.
fn load_blocks(rows: vec2u, g: u32, on: vec2u) -> Blocks {
    let first = (args.codes + on.x) / 16u;
    let at = args.scales + on.y + BLOCK_SPANS * vec2u(scale_index(u32(LAYOUT), rows.x, g, args.k_blocks), scale_index(u32(LAYOUT), rows.y, g, args.k_blocks));
    return Blocks(codes[first + codes_index(u32(LAYOUT), rows.x, g, args.k_blocks)], codes[first + codes_index(u32(LAYOUT), rows.y, g, args.k_blocks)],
                  vec2u(scales[at.x / 4u], scales[at.y / 4u]), at);
}

fn four_meanings(bits: u32) -> vec4f {
    return vec4f(meanings[bits & 15u], meanings[(bits >> 4u) & 15u], meanings[(bits >> 8u) & 15u], meanings[(bits >> 12u) & 15u]);
}

// Eight elements of both rows, without their scales.
struct Eight { low: mat2x4f, high: mat2x4f }

fn eight(even: u32, odd: u32) -> Eight {
    return Eight(mat2x4f(four_meanings(even), four_meanings(odd)), mat2x4f(four_meanings(even >> 16u), four_meanings(odd >> 16u)));
}

fn eight_products(b: Eight, at: u32) -> vec2f {
    return bitcast<vec4f>(staged[at]) * b.low + bitcast<vec4f>(staged[at + args.k_blocks]) * b.high;
}

fn is_not_finite(bits: vec4u) -> bool { return any((bits & vec4u(INFINITY)) == vec4u(INFINITY)); }

// The sum of four products of any size, and 1 if it is spoiled. A device may flush subnormals, so those of A are raised by 2^24.
fn careful_products(x: vec4u, four: u32, scale: u32) -> vec2f {
    let unit = unit_of(scale, ONE);
    let b = vec4u(value_of(four, unit), value_of(four >> 4u, unit), value_of(four >> 8u, unit), value_of(four >> 12u, unit));
    if is_not_finite(x) || is_not_finite(b) {
        return vec2f(0f, 1f);
    }
    let is_tiny = (x & vec4u(INFINITY)) == vec4u();
    let raised = bitcast<vec4u>(vec4f(select(vec4u(), x & vec4u(~SIGN), is_tiny)) * 0x1p-125f) | (x & vec4u(SIGN));
    return vec2f(dot(bitcast<vec4f>(select(x, vec4u(), is_tiny)), bitcast<vec4f>(b)) + dot(bitcast<vec4f>(raised), bitcast<vec4f>(b)) * 0x1p-24f, 0f);
}

// Multiplies `count` rows of A by the rows of B from `first_n`. Invocation i names row i / 16 of A as `m`.
fn multiply(thread: u32, m: u32, count: u32, first_n: u32, on: vec2u) {
    if thread < 16u {
        meanings[thread] = bitcast<f32>(decode(thread, 127u));
    }
    if thread % B_ROWS == 0u {
        starts[thread / B_ROWS] = args.staged / 16u + m * STAGED_PARTS * args.k_blocks;
        atomicStore(&spoiled[thread / B_ROWS], 0u);
    }
    for (var r = 0u; r < count; r++) {
        shares[r][thread] = vec2f();
    }
    workgroupBarrier();
    let pair = thread / 4u % 8u;
    // Rows beyond the edge repeat the last one, and their outputs are dropped.
    let rows = min(first_n + 2u * pair + vec2u(0u, 1u), vec2u(args.n - 1u));
    var g = thread / 32u * 4u + thread % 4u;
    var next: Blocks;
    if g < args.k_blocks {
        next = load_blocks(rows, g, on);
    }
    for (; g < args.k_blocks; g += 16u) {
        let b = next;
        let first_scales = scales_of(b, 0u);
        let last_scales = scales_of(b, BLOCK_SPANS - 1u);
        next = load_blocks(rows, min(g + 16u, args.k_blocks - 1u), on);
        let values = array(eight(b.even.x, b.odd.x), eight(b.even.y, b.odd.y), eight(b.even.z, b.odd.z), eight(b.even.w, b.odd.w));
        let are_finite = are_finite_scales(first_scales) && are_finite_scales(last_scales);
        for (var r = 0u; r < count; r++) {
            let at = starts[r] + g;
            var sums = vec2f();
            if staged[at + 8u * args.k_blocks].x == 0u && are_finite {
                let first = eight_products(values[0], at) + eight_products(values[1], at + 2u * args.k_blocks);
                let last = eight_products(values[2], at + 4u * args.k_blocks) + eight_products(values[3], at + 6u * args.k_blocks);
                if BLOCK_SPANS == 1u {
                    sums = scaled(first + last, first_scales);
                } else {
                    sums = scaled(first, first_scales) + scaled(last, last_scales);
                }
            } else {
                for (var part = 0u; part < 8u; part++) {
                    let x = staged[at + part * args.k_blocks];
                    let bytes = select(first_scales, last_scales, part >= 4u);
                    let even = careful_products(x, b.even[part / 2u] >> (part % 2u * 16u), bytes.x);
                    let odd = careful_products(x, b.odd[part / 2u] >> (part % 2u * 16u), bytes.y);
                    sums += vec2f(even.x, odd.x);
                    atomicOr(&spoiled[r], u32(even.y + 2f * odd.y) << (2u * pair));
                }
            }
            shares[r][thread] += sums;
        }
    }
    workgroupBarrier();  // every share is whole
}

// The bits of the sum of row r of A with row `column` of B, both counted within the workgroup.
fn sum_of(r: u32, column: u32) -> u32 {
    var sums = vec2f();
    for (var share = 0u; share < 16u; share++) {
        sums += shares[r][share / 4u * 32u + column / 2u * 4u + share % 4u];
    }
    return select(bitcast<u32>(sums[column % 2u]), NAN, ((atomicLoad(&spoiled[r]) >> column) & 1u) == 1u);
}
