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

fn with_sign(size: real, sign: real) -> real { return bitcast<real>(signed_by(bitcast<Stored>(size), bitcast<Stored>(sign))); }

fn barrier() {
    storageBarrier();
    workgroupBarrier();
}

