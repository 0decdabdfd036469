// Instructions of gfx942 and gfx950, each behind one small function. The stand-in runtime models their builtins.
#pragma once

#include "../../kernels-cuda/src/common.cuh"

constexpr int WAVE = 64;

// For a large lambda, which as a call would move all that it refers to from registers to memory.
#define INLINED __attribute__((always_inline))

template <typename T, int COUNT>
using Vector = T __attribute__((ext_vector_type(COUNT)));
using Floats = Vector<float, 4>;
using Words = Vector<u32, 4>;

// This thread's wave, as a value that the compiler knows to be the same in all lanes.
DEVICE int wave_index() { return __builtin_amdgcn_readfirstlane(threadIdx.x / WAVE); }

// The compiler moves no instruction across this. It would otherwise put off early loads, to save registers.
DEVICE void keep_order() { __builtin_amdgcn_sched_barrier(0); }

// Byte i of the result is the one of `low` (0 to 3) or `high` (4 to 7) that byte i of `selectors` names.
DEVICE u32 pick_bytes(u32 low, u32 high, u32 selectors) { return __builtin_amdgcn_perm(high, low, selectors); }

// Two f32 values cut to bf16. The first is the low half.
DEVICE u32 top_halves(float first, float second) {
    return pick_bytes(__float_as_uint(first), __float_as_uint(second), 0x07060302);
}

// What the lane so many PLACES away has, where each 16 lanes form a ring.
template <int PLACES, typename T>
DEVICE T rotated(T x) {
    constexpr int ROW_ROTATE_RIGHT = 0x120, ALL = 0xf;
    struct Parts {
        int words[sizeof(T) / sizeof(int)];
    } parts = __builtin_bit_cast(Parts, x);
    for (int& word : parts.words)
        word = __builtin_amdgcn_update_dpp(0, word, ROW_ROTATE_RIGHT + PLACES, ALL, ALL, false);
    return __builtin_bit_cast(T, parts);
}

// ---- Matrix cores: D (16 x 16) + A B^T. With r = lane % 16 and g = lane / 16, a lane gives quarter g of K from
// row r of A and of B, and has rows 4g to 4g + 3 of D in column r.

// K is 16, in f32.
DEVICE Floats mfma(Floats a, Floats b, Floats d) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
        d = __builtin_amdgcn_mfma_f32_16x16x4f32(a[i], b[i], d, 0, 0, 0);
    return d;
}

// The same in f64, where a lane has rows g, g + 4, g + 8 and g + 12 of D.
DEVICE Vector<double, 4> mfma(Vector<double, 4> a, Vector<double, 4> b, Vector<double, 4> d) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
        d = __builtin_amdgcn_mfma_f64_16x16x4f64(a[i], b[i], d, 0, 0, 0);
    return d;
}

// K is 16, in bf16.
DEVICE Floats mfma_bf16(Vector<u32, 2> a, Vector<u32, 2> b, Floats d) {
    using Shorts = Vector<short, 4>;
    return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(__builtin_bit_cast(Shorts, a), __builtin_bit_cast(Shorts, b), d, 0,
                                                     0, 0);
}

// K is 32, in bf16.
DEVICE Floats mfma_bf16(Words a, Words b, Floats d) {
#ifdef __gfx950__
    using Halves = Vector<__bf16, 8>;
    return __builtin_amdgcn_mfma_f32_16x16x32_bf16(__builtin_bit_cast(Halves, a), __builtin_bit_cast(Halves, b), d, 0,
                                                   0, 0);
#else
    return mfma_bf16(a.hi, b.hi, mfma_bf16(a.lo, b.lo, d));
#endif
}

#ifdef __gfx950__

// The scaled MFMA's numbers for the types of its operands.
constexpr int E4M3 = 0, E2M1 = 4;

// K is 128, in MXFP4: a quarter is a block, whose scale is the low byte of a word.
DEVICE Floats mfma_mxfp4(Words a, u32 a_scale, Words b, u32 b_scale, Floats d) {
    const Vector<int, 8> left = {int(a.x), int(a.y), int(a.z), int(a.w)},
                         right = {int(b.x), int(b.y), int(b.z), int(b.w)};
    return __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(left, right, d, E2M1, E2M1, 0, a_scale, 0, b_scale);
}

// The same with B in E4M3. Its quarter g is not a block: `b_low` has K from 16g, and `b_high` from 64 + 16g.
DEVICE Floats mfma_mxfp4_by_fp8(Words a, u32 a_scale, Words b_low, Words b_high, u32 b_scale, Floats d) {
    const Vector<int, 8> left = {int(a.x), int(a.y), int(a.z), int(a.w)};
    const auto right =
        __builtin_bit_cast(Vector<int, 8>, __builtin_shufflevector(b_low, b_high, 0, 1, 2, 3, 4, 5, 6, 7));
    return __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(left, right, d, E2M1, E4M3, 0, a_scale, 0, b_scale);
}

// ---- Conversions between two values and byte BYTE of a word of codes. A `unit` is a power of two, and a code
// stands for its value times that. Narrowing rounds to even and saturates.

template <int BYTE>
DEVICE u32 narrow_to_fp4(u32 codes, u32 bf16_pair, float unit) {
    return __builtin_amdgcn_cvt_scalef32_pk_fp4_bf16(codes, __builtin_bit_cast(Vector<__bf16, 2>, bf16_pair), unit,
                                                     BYTE);
}

template <int BYTE>
DEVICE u32 narrow_to_fp4(u32 codes, Vector<float, 2> pair, float unit) {
    return __builtin_amdgcn_cvt_scalef32_pk_fp4_f32(codes, pair.x, pair.y, unit, BYTE);
}

template <int BYTE>
DEVICE u32 widen_to_bf16(u32 codes, float unit) {
    return __builtin_bit_cast(u32, __builtin_amdgcn_cvt_scalef32_pk_bf16_fp4(codes, unit, BYTE));
}

#endif
