// Makes one Householder reflector from a column's diagonal entry and its norm.
#pragma once

#include "../ptx.cuh"

struct Reflector {
    float beta;  // R's diagonal entry
    float tau;
    float divisor;  // v = x / divisor
    float inverse;  // 1 / divisor
    float over_beta;
};

// 1 / x, started early from a value `near` it.
DEVICE float refined_reciprocal(float x, float near) {
    const float rough = approximate_reciprocal(near);
    return fmaf(fmaf(-x, rough, 1), rough, rough);
}

// From the diagonal entry, and the `total` of its square and the squares below it.
DEVICE Reflector make_reflector(float alpha, float total) {
    const float rough = approximate_rsqrt(total), guess = total * rough;
    // One Newton step each takes the approximations to within a rounding.
    const float norm = fmaf(fmaf(-guess, guess, total), 0.5f * rough, guess);
    const float over_norm = fmaf(fmaf(-norm, rough, 1), rough, rough);
    const float divisor = alpha + copysignf(norm, alpha);
    return {-copysignf(norm, alpha), fmaf(fabsf(alpha), over_norm, 1), divisor,
            refined_reciprocal(divisor, alpha + copysignf(guess, alpha)), -copysignf(over_norm, alpha)};
}

// Below this sum of squares, underflow could have cost accuracy. The column is then multiplied by
// BOOST, which brings the least subnormal's square into range, and reduced again.
constexpr float TINY_SQUARES = 0x1p-100f;
constexpr float BOOST = 0x1p96f;
// A diagonal entry above this is the whole norm of such a column, to working precision.
constexpr float DOMINANT = 0x1p-36f;

// A reflector where what lies below the diagonal has been multiplied by BOOST and the diagonal has not.
DEVICE Reflector make_boosted_reflector(float alpha, float squares) {
    if (squares == 0) return {alpha, 0, 0, 0};
    if (fabsf(alpha) > DOMINANT)
        return {-alpha, 2, 2 * alpha * BOOST, refined_reciprocal(2 * alpha * BOOST, 2 * alpha * BOOST)};
    Reflector r = make_reflector(alpha * BOOST, fmaf(alpha * BOOST, alpha * BOOST, squares));
    r.beta *= 1 / BOOST;
    return r;
}
