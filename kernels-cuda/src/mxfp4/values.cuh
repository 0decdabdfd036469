// Arrays whose `Type` is known only at run time.
#pragma once

#include "../common.cuh"

// Loading a value and widening it are apart, so that no load need wait for the one before it.
DEVICE u32 load_bits(const char* values, int type, i64 index) {
    return type == F32 ? reinterpret_cast<const u32*>(values)[index] : reinterpret_cast<const u16*>(values)[index];
}

DEVICE float value_of(u32 bits, int type) {
    return type == F16 ? widen_16<F16>(bits) : __uint_as_float(type == BF16 ? bits << 16 : bits);
}

DEVICE void store_value(char* values, int type, i64 index, float x) {
    if (type == F32)
        reinterpret_cast<float*>(values)[index] = x;
    else
        reinterpret_cast<u16*>(values)[index] = type == BF16 ? narrow_16<BF16>(x) : narrow_16<F16>(x);
}
