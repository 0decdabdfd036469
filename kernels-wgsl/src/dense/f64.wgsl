// The dense kernels' type, as f64; f32.wgsl explains the names. Subnormals may count as zero.

enable wgpu_f64;

alias real = f64;
alias Stored = u64;
const REAL_BYTES = 8u;
const FRACTION_BITS = 20u;
const EXPONENT_BIAS = 1023;
const TINY_SQUARES = real(0x1p-900);
const DOMINANT = real(0x1p-400);
const BOOST = 800;
const GUARDED = vec2(-256, 256);

fn top_word(x: Stored) -> u32 { return u32(x >> 32u); }
fn from_words(low: u32, high: u32) -> Stored { return (u64(high) << 32u) | u64(low); }

fn scale_stored(x: Stored, exponent: i32) -> Stored {
    let first = bitcast<real>(from_words(0u, u32(exponent / 2 + EXPONENT_BIAS) << FRACTION_BITS));
    let second = bitcast<real>(from_words(0u, u32(exponent - exponent / 2 + EXPONENT_BIAS) << FRACTION_BITS));
    // The `select` keeps a compiler from merging the factors, whose product may overflow.
    return bitcast<Stored>(bitcast<real>(select(x, bitcast<Stored>(bitcast<real>(x) * first), exponent != 0)) * second);
}

// Vulkan promises only f32's accuracy for these two, so each is refined twice.
fn over(a: real, b: real) -> real {
    let rough = a / b;
    let better = rough + fma(-rough, b, a) / b;
    return better + fma(-better, b, a) / b;
}

fn root(x: real) -> real {
    let rough = sqrt(x);
    let twice = max(rough + rough, real(0x1p-600));
    let better = rough + fma(-rough, rough, x) / twice;
    return better + fma(-better, better, x) / twice;
}

