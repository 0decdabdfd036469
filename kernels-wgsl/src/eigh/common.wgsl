// What the eigensolver's kernels share. Each follows its namesake in kernels-cuda/src/eigh, which explains it.

#include "../dense/real.wgsl"

alias Four = vec4<real>;

#if DOUBLE
const EPSILON = real(0x1p-52);
const NEGLIGIBLE_SQUARES = real(0x1p-200);
const TOP_BIT = 0x8000000000000000lu;
#else
const EPSILON = real(0x1p-23);
const NEGLIGIBLE_SQUARES = real(0x1p-72);
const TOP_BIT = SIGN;
#endif

fn key_of(x: real) -> Stored {
    let bits = bitcast<Stored>(x);
    return select(bits | TOP_BIT, ~bits, bits >= TOP_BIT);
}

fn value_of(key: Stored) -> real { return bitcast<real>(select(~key, key ^ TOP_BIT, key >= TOP_BIT)); }

// `x`, as it was rounded. A compiler may regroup sums and fuse products, but not through this.
fn rounded(x: real) -> real { return max(x, real(-0x1p120)); }

fn sum_of(x: Four) -> real { return (x.x + x.y) + (x.z + x.w); }

fn reciprocal_root(x: real) -> real {
    let rough = over(ONE, root(x));
    return fma(rough * real(0.5), fma(-x * rough, rough, ONE), rough);
}

struct Reflector { beta: real, tau: real, scale: real }

fn reflector_of(alpha: real, squares: real) -> Reflector {
    if squares < NEGLIGIBLE_SQUARES {
        return Reflector(alpha, ZERO, ZERO);
    }
    let beta = -with_sign(root(fma(alpha, alpha, squares)), alpha);
    return Reflector(beta, over(beta - alpha, beta), over(ONE, alpha - beta));
}
