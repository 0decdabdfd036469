// Complex numbers, as a `Pair` of their real and imaginary parts.

#include "real.wgsl"

fn conjugate(z: Pair) -> Pair { return Pair(z.x, -z.y); }
fn squares_of(z: Pair) -> real { return z.x * z.x + z.y * z.y; }
fn times(a: Pair, b: Pair) -> Pair { return Pair(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }
