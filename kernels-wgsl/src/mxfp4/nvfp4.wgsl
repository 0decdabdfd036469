// NVFP4's numbers, which docs/nvfp4.md defines. Values pass as the bits of an f32.
//
// WGSL's division is not rounded correctly and subnormals may be flushed, so the arithmetic is on integers.

#include "../common.wgsl"

const NVFP4_UNIT = 0x38u;
const NVFP4_NAN = 0x7fu;
// 2^-9, 2^-6 and 448.
const NVFP4_LEAST_SCALE = 0x3b000000u;
const NVFP4_LEAST_NORMAL_SCALE = 0x3c800000u;
const NVFP4_LARGEST_SCALE = 0x43e00000u;

// The number `digits` times 2^`exponent`.
struct Exact { digits: u32, exponent: i32 }

// A finite magnitude, with 24 digits unless it is zero.
fn exact_of(magnitude: u32) -> Exact {
    let field = max(magnitude >> 23u, 1u);
    let digits = magnitude - ((field - 1u) << 23u);
    let shift = countLeadingZeros(digits) - 8u;
    return Exact(digits << shift, i32(field) - 150 - i32(shift));
}

// The f32 nearest to a number of up to 30 digits.
fn nearest_f32(x: Exact) -> u32 {
    let field = clamp(i32(firstLeadingBit(x.digits | 1u)) + x.exponent + 127, 1, 255);
    let dropped = field - 150 - x.exponent;
    let kept = select(x.digits << u32(-dropped), round_shift(x.digits, u32(dropped)), dropped > 0);
    return select(select((u32(field - 1) << 23u) + kept, INFINITY, field == 255), 0u, x.digits == 0u);
}

// A magnitude times a number of up to 6 digits.
fn times(magnitude: u32, factor: Exact) -> u32 {
    if magnitude >= INFINITY {
        return select(magnitude, NAN, factor.digits == 0u);
    }
    let x = exact_of(magnitude);
    return nearest_f32(Exact(x.digits * factor.digits, x.exponent + factor.exponent));
}

// One finite magnitude over another, which is not zero.
fn quotient(above: u32, below: u32) -> u32 {
    let x = exact_of(above);
    let y = exact_of(below);
    // Long division, seven digits at a time. A last digit says whether anything is left.
    let first = vec2u((x.digits << 7u) / y.digits, (x.digits << 7u) % y.digits);
    let all = seven_more(seven_more(seven_more(first, y.digits), y.digits), y.digits);
    return nearest_f32(Exact(2u * all.x + u32(all.y != 0u), x.exponent - y.exponent - 29));
}

// A quotient and its remainder.
fn seven_more(so_far: vec2u, divisor: u32) -> vec2u {
    return vec2u((so_far.x << 7u) + (so_far.y << 7u) / divisor, (so_far.y << 7u) % divisor);
}

// The magnitude of a float that has so many `fraction` bits and that `bias`.
fn small_float(bits: u32, fraction: u32, bias: i32) -> Exact {
    let field = max(bits >> fraction, 1u);
    return Exact(bits - ((field - 1u) << fraction), i32(field) - bias - i32(fraction));
}

fn nvfp4_unit(scale: u32, tensor_scale: u32) -> u32 {
    let magnitude = times(tensor_scale & ~SIGN, small_float(scale & 0x7fu, 3u, 7));
    return select(magnitude | (((scale << 24u) ^ tensor_scale) & SIGN), NAN, (scale & 0x7fu) == NVFP4_NAN);
}

fn nvfp4_scale_for(largest: u32, tensor_scale: u32) -> u32 {
    if largest >= INFINITY {
        return NVFP4_NAN;
    }
    let wanted = quotient(largest, times(tensor_scale, Exact(6u, 0)));
    let held = clamp(wanted, NVFP4_LEAST_SCALE, NVFP4_LARGEST_SCALE);
    let subnormal = round_shift((held & 0x7fffffu) | 0x800000u, 141u - (held >> 23u));
    let scale = select(round_shift(held - (120u << 23u), 20u), subnormal, held < NVFP4_LEAST_NORMAL_SCALE);
    return select(scale, NVFP4_UNIT, wanted == 0u);
}

// `unit` is what `nvfp4_unit` gives for a scale that is a number.
fn nvfp4_code_of(bits: u32, unit: u32) -> u32 {
    let y = quotient(bits & ~SIGN, unit);
    // At each midpoint, the comparison sends a tie to the even code. They are 0.25, 1.25, 2.5, 5; 0.75, 1.75 and 3.5.
    let passed = vec4u(vec4u(y) > vec4u(0x3e800000u, 0x3fa00000u, 0x40200000u, 0x40a00000u))
        + vec4u(vec4u(y) >= vec4u(0x3f400000u, 0x3fe00000u, 0x40600000u, NAN));
    return passed.x + passed.y + passed.z + passed.w + select(0u, (bits >> 28u) & 8u, y != 0u);
}

fn nvfp4_value_of(code: u32, unit: u32) -> u32 {
    return times(unit & ~SIGN, small_float(code & 7u, 1u, 1)) | (((code << 28u) ^ unit) & SIGN);
}
