// The type that the dense kernels work in: f64 if DOUBLE, and otherwise f32.

#if DOUBLE
#include "f64.wgsl"
#else
#include "f32.wgsl"
#endif
#include "../common.wgsl"

alias Pair = vec2<real>;
const ZERO = real(0);
const ONE = real(1);

// They order as the magnitudes do, with NaN above all.
fn magnitude_bits(x: Stored) -> u32 { return top_word(x) & ~SIGN; }
fn bits_of(x: real) -> u32 { return magnitude_bits(bitcast<Stored>(x)); }

// These take such bits. The exponent is the one that brings the value between 1 and 2.
fn unit_exponent(bits: u32) -> i32 { return EXPONENT_BIAS - max(i32(bits >> FRACTION_BITS), 1); }
fn is_finite(bits: u32) -> bool { return i32(bits >> FRACTION_BITS) <= 2 * EXPONENT_BIAS; }

// The exponent that brings a column with this peak within the range where nothing made of it over- or underflows. It is
// 0 for all but extreme data.
fn guard_exponent(bits: u32) -> i32 {
    let own = -unit_exponent(bits);
    return select(clamp(own, GUARDED.x, GUARDED.y) - own, 0, bits == 0u);
}

// Fixed values in no pattern that data is likely to have, with magnitudes from 1 to 2.
fn probe_value(index: u32) -> real {
    let bits = (((index + 1u) * 0x9e3779b1u) >> 7u) * 0x85ebca6bu;
    return select(ONE, -ONE, bits >= SIGN) * (ONE + real((bits >> 15u) & 0xffffu) * real(0x1p-16));
}

fn not_a_number() -> Stored { return from_words(0u, 0x7fff0000u); }

// `x`, negated if `sign` is negative.
fn signed_by(x: Stored, sign: Stored) -> Stored { return x ^ from_words(0u, top_word(sign) & SIGN); }

// On the bits, so that fast math cannot merge the factor with another and overflow.
fn scaled(x: real, exponent: i32) -> real {
    if exponent == 0 {
        return x;
    }
    return bitcast<real>(scale_stored(bitcast<Stored>(x), exponent));
}

// The square root, which is NaN for a value that is negative or not finite.
fn stored_root(x: Stored) -> Stored {
    let has_root = is_finite(magnitude_bits(x)) && top_word(x) <= SIGN;
    return select(not_a_number(), bitcast<Stored>(root(bitcast<real>(x))), has_root);
}

fn with_sign(size: real, sign: real) -> real { return bitcast<real>(signed_by(bitcast<Stored>(size), bitcast<Stored>(sign))); }

fn barrier() {
    storageBarrier();
    workgroupBarrier();
}

