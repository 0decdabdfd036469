// Complex numbers of `real` parts.
#pragma once

#include "real.cuh"

struct alignas(2 * sizeof(real)) Complex {
    real re, im;

    DEVICE Complex conjugate() const { return {re, -im}; }
    DEVICE real squares() const { return fused(re, re, im * im); }
    DEVICE Complex scaled(int exponent) const { return {scale_by(re, exponent), scale_by(im, exponent)}; }

    DEVICE Complex operator+(Complex other) const { return {re + other.re, im + other.im}; }
    DEVICE Complex operator*(real factor) const { return {re * factor, im * factor}; }

    // This times `factor`, plus `term`.
    DEVICE Complex times_plus(Complex factor, Complex term) const {
        return {fused(re, factor.re, fused(-im, factor.im, term.re)),
                fused(re, factor.im, fused(im, factor.re, term.im))};
    }

    DEVICE Complex operator*(Complex other) const {
        return {fused(re, other.re, -im * other.im), fused(re, other.im, im * other.re)};
    }
};
