// What the eigensolver's kernels share. They work on a matrix that has been scaled so that its largest entry lies
// between 1 and 2, or that is zero. So nothing overflows, and what is far below EPSILON can be dropped.
#pragma once

#include "../dense/real.cuh"

#if DOUBLE
using Key = u64;
constexpr real EPSILON = 0x1p-52, NEGLIGIBLE_SQUARES = 0x1p-200;

DEVICE Key all_bits(real x) { return __double_as_longlong(x); }
DEVICE real from_bits(Key bits) { return __longlong_as_double(bits); }
#else
using Key = u32;
constexpr real EPSILON = 0x1p-23f, NEGLIGIBLE_SQUARES = 0x1p-72f;

DEVICE Key all_bits(real x) { return __float_as_uint(x); }
DEVICE real from_bits(Key bits) { return __uint_as_float(bits); }
#endif

constexpr int KEY_BITS = 8 * sizeof(Key);
constexpr Key TOP_BIT = Key(1) << (KEY_BITS - 1);

// Keys order as their values do. Their order is total, so ranks made from them are a permutation whatever the values.
DEVICE Key key_of(real x) { return all_bits(x) & TOP_BIT ? ~all_bits(x) : all_bits(x) | TOP_BIT; }
DEVICE real value_of(Key key) { return from_bits(key & TOP_BIT ? key ^ TOP_BIT : ~key); }

// What one load brings.
struct alignas(16) Four {
    real values[4];

    DEVICE real& operator[](int i) { return values[i]; }
    DEVICE real operator[](int i) const { return values[i]; }

    DEVICE real sum() const { return (values[0] + values[1]) + (values[2] + values[3]); }

    DEVICE void add(const Four& more) {
#pragma unroll
        for (int i = 0; i < 4; ++i)
            values[i] += more[i];
    }

    DEVICE void add_products(const Four& x, const Four& y) {
#pragma unroll
        for (int i = 0; i < 4; ++i)
            values[i] = fused(x[i], y[i], values[i]);
    }
};

DEVICE Four four_at(const real* first) { return *reinterpret_cast<const Four*>(first); }

// I - tau v v^T takes (alpha, x) to (beta, 0), where v = (1, scale x) and `squares` is x^T x.
struct Reflector {
    real beta, tau = 0, scale = 0;

    DEVICE Reflector(real alpha, real squares) : beta(alpha) {
        if (squares < NEGLIGIBLE_SQUARES) return;
        beta = -with_sign(root(fused(alpha, alpha, squares)), alpha);
        tau = (beta - alpha) / beta;
        scale = 1 / (alpha - beta);
    }
};
