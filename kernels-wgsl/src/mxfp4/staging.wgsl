// Widens A to f32, through MXFP4 if QUANTIZED, in the order that products.wgsl reads.

#include "mxfp4.wgsl"

// The largest magnitude of eight 16-bit values, and one less than the least. A zero wraps round, and so is passed over.
fn extremes(words: vec4u) -> vec2u {
    let low = words & vec4u(0x7fffu);
    let high = (words >> vec4u(16u)) & vec4u(0x7fffu);
    let most = max(low, high);
    let least = min(low - 1u, high - 1u);
    return vec2u(max(max(most.x, most.y), max(most.z, most.w)), min(min(least.x, least.y), min(least.z, least.w)));
}

// The same of a block.
fn block_extremes(block: u32) -> vec2u {
    let first = args.a / 16u + 4u * block;
    let each = array(extremes(a[first]), extremes(a[first + 1u]), extremes(a[first + 2u]), extremes(a[first + 3u]));
    return vec2u(max(max(each[0].x, each[1].x), max(each[2].x, each[3].x)), min(min(each[0].y, each[1].y), min(each[2].y, each[3].y)));
}

fn widened(bits: u32, scale: u32) -> u32 {
    let value = widen_16(A_TYPE, bits);
    if QUANTIZED == 1 {
        return decode(encode(value, scale), scale);
    }
    return value;
}

// Stages one of the eight parts of a block, and returns its values.
fn stage(block: u32, part: u32) -> vec4u {
    let both = block_extremes(block);
    let largest = widen_16(A_TYPE, both.x);
    let scale = scale_byte(largest, args.scale_carry);
    let eight = a[args.a / 16u + 4u * block + part / 2u];
    let words = select(eight.xy, eight.zw, part % 2u == 1u);
    let at = args.staged / 16u + (block / args.k_blocks * STAGED_PARTS + part) * args.k_blocks + block % args.k_blocks;
    let values = vec4u(widened(words.x, scale), widened(words.x >> 16u, scale), widened(words.y, scale), widened(words.y >> 16u, scale));
    staged[at] = values;
    if part == 7u {
        let least = widen_16(A_TYPE, both.y + 1u);
        staged[at + args.k_blocks] = vec4u(u32(largest >= 227u << 23u || (largest != 0u && least < 27u << 23u)));
    }
    return values;
}
