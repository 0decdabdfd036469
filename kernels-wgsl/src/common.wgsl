// What every kernel shares. In an `Arguments` struct, a field named for a buffer is the byte of its
// binding at which the data starts.

const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;
const NAN = 0x7fc00000u;

// This workgroup's number in a grid that was folded into two dimensions.
fn folded_block(group: vec3u, groups: vec3u) -> u32 {
    return group.x + group.y * groups.x;
}

// x / 2^shift to the nearest integer, ties to even, for x < 2^30 and shift > 0.
fn round_shift(x: u32, shift: u32) -> u32 {
    let by = min(shift, 31u);
    return (x + (1u << (by - 1u)) - 1u + ((x >> by) & 1u)) >> by;
}

// The f32 with these bits times 2^exponent, exactly as IEEE 754 has it.
fn scale_bits(bits: u32, exponent: i32) -> u32 {
    let magnitude = bits & ~SIGN;
    if magnitude == 0u || magnitude >= INFINITY {
        return bits;
    }
    // A subnormal is first shifted up until its leading bit is where a normal number's is implied.
    let shift = max(countLeadingZeros(magnitude), 8u) - 8u;
    let normal = magnitude << shift;
    let field = i32(normal >> 23u) - i32(shift) + exponent;
    let fraction = normal & 0x7fffffu;
    if field <= 0 {
        return (bits & SIGN) | round_shift(fraction | 0x800000u, u32(1 - field));
    }
    return (bits & SIGN) | select((u32(field) << 23u) | fraction, INFINITY, field >= 255);
}

const BF16 = 0;
const F16 = 1;
const F32 = 2;

// From the low 16 bits of `bits`.
fn widen_16(kind: i32, bits: u32) -> u32 {
    if kind == BF16 {
        return bits << 16u;
    }
    let shifted = (bits & 0x7fffu) << 13u;
    return ((bits & 0x8000u) << 16u) | select(scale_bits(shifted, 112), shifted | INFINITY, shifted >= 0xf800000u);
}

// Rounds to nearest, ties to even.
fn narrow_16(kind: i32, bits: u32) -> u32 {
    let magnitude = bits & ~SIGN;
    let sign = (bits >> 16u) & 0x8000u;
    if magnitude > INFINITY {
        return select(0x7e00u, 0x7fc0u, kind == BF16);
    }
    if kind == BF16 {
        return sign | ((magnitude + 0x7fffu + ((magnitude >> 16u) & 1u)) >> 16u);
    }
    if magnitude < 0x38800000u {
        return sign | round_shift((magnitude & 0x7fffffu) | 0x800000u, 126u - (magnitude >> 23u));
    }
    return sign | round_shift(min(magnitude - 0x38000000u, 0xf800000u), 13u);
}

