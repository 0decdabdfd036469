// MXFP4's numbers and layouts. docs/mxfp4.md defines both. Values pass as the bits of an f32.

const THREADS = 256u;
const NAN_SCALE = 255u;
const LARGEST_SCALE = 252u;

// A staged row has nine planes, each with a vec4 for every block. Eight hold the block's values as f32. The ninth
// is not zero if one of them is neither zero nor within 2^-100 to 2^100, so that sums before scaling may leave f32.
const PLANES = 9u;
// The note of a row of A that f16 cannot hold.
const STRAY = 1000;

const AITER = 1u;
const NVIDIA = 2u;
const PREPACKED = 3u;

// The scale byte for a block with this largest magnitude. A rule is the `bias` that carries into
// the exponent for just the fractions that the rule rounds up.
fn scale_byte(largest: u32, bias: u32) -> u32 {
    return select(min(max((largest + bias) >> 23u, 2u) - 2u, LARGEST_SCALE), NAN_SCALE, largest >= INFINITY);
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

// Which 16 bytes of the codes hold block g of row r, where a row has `blocks` blocks.
fn codes_index(kind: u32, r: u32, g: u32, blocks: u32) -> u32 {
    switch kind {
        case AITER: { return (r / 16u * blocks + g) * 16u + r % 16u; }
        case PREPACKED: { return (r / 64u * ((blocks + 3u) / 4u) + g / 4u) * 256u + (r & 48u) * 4u + r % 2u * 32u + (r & 14u) * 2u + g % 4u; }
        default: { return r * blocks + g; }
    }
}

// Which byte of the scales is that block's.
fn scale_index(kind: u32, r: u32, g: u32, blocks: u32) -> u32 {
    switch kind {
        case AITER: {
            return (r / 32u * ((blocks + 7u) / 8u) + g / 8u) * 256u + g % 4u * 64u + r % 16u * 4u + g / 4u % 2u * 2u + r / 16u % 2u;
        }
        case NVIDIA: { return (r / 128u * ((blocks + 3u) / 4u) + g / 4u) * 512u + r % 32u * 16u + r / 32u % 4u * 4u + g % 4u; }
        case PREPACKED: { return (r / 64u * ((blocks + 3u) / 4u) + g / 4u) * 256u + (r & 48u) * 4u + (r & 14u) * 4u + g % 4u * 2u + r % 2u; }
        default: { return r * blocks + g; }
    }
}

