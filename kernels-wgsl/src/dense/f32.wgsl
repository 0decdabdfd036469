// The dense kernels' type, as f32. Values that may be subnormal or not finite pass as `Stored` bits.
//
// A column whose squares sum to less than TINY_SQUARES, under a diagonal entry below DOMINANT, has lost
// accuracy to underflow. Times 2^BOOST it has not.

alias real = f32;
alias Stored = u32;
const REAL_BYTES = 4u;
const FRACTION_BITS = 23u;  // of the top word
const EXPONENT_BIAS = 127;
const TINY_SQUARES = real(0x1p-100);
const DOMINANT = real(0x1p-36);
const BOOST = 96;
const GUARDED = vec2(-32, 64);  // the exponents that need no scaling

fn top_word(x: Stored) -> u32 { return x; }
fn from_words(low: u32, high: u32) -> Stored { return high; }
fn scale_stored(x: Stored, exponent: i32) -> Stored { return scale_bits(x, exponent); }
fn over(a: real, b: real) -> real { return a / b; }
fn root(x: real) -> real { return sqrt(x); }

