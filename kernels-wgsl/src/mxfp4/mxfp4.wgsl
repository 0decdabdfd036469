// MXFP4's numbers, which docs/mxfp4.md defines. Values pass as the bits of an f32.

#include "../common.wgsl"

const THREADS = 256u;
const NAN_SCALE = 255u;
const LARGEST_SCALE = 252u;

// A staged row has nine parts, each with a vec4 for every block. Eight hold the block's values as f32. The ninth
// is not zero if one of them is neither zero nor within 2^-100 to 2^100, so that sums before scaling may leave f32.
const STAGED_PARTS = 9u;
// What stands for the exponent of a row of A that f16 cannot hold.
const STRAY = 1000;

// The scale byte for a block with this largest magnitude. A rule's `scale_carry` carries into
// the exponent for just the fractions that the rule rounds up.
fn scale_byte(largest: u32, scale_carry: u32) -> u32 {
    return select(min(max((largest + scale_carry) >> 23u, 2u) - 2u, LARGEST_SCALE), NAN_SCALE, largest >= INFINITY);
}

// The code of a value in a block with a finite scale. Times 2^-126, an E2M1 number is an f32 with
// only bits 22 to 24 set, subnormal 0.5 included.
fn encode(bits: u32, scale: u32) -> u32 {
    let magnitude = bits & ~SIGN;
    // Bits lost to underflow on the way there still break a tie.
    let shifted = scale_bits(magnitude, 1 - i32(scale));
    let back = scale_bits(shifted, i32(scale) - 1);
    let sticky = 2u * shifted + u32(back < magnitude) - u32(back > magnitude);
    return ((bits >> 28u) & 8u) | min(round_shift(sticky, 23u), 7u);
}

// The value of the code in the low four bits of `code`.
fn decode(code: u32, scale: u32) -> u32 {
    return select(scale_bits(((code & 8u) << 28u) | ((code & 7u) << 22u), i32(scale) - 1), NAN, scale == NAN_SCALE);
}

// Byte `index` of a buffer, from the word that holds it.
fn byte_of(word: u32, index: u32) -> u32 {
    return (word >> (index % 4u * 8u)) & 0xffu;
}
