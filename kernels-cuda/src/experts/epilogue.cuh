// What happens to an expert's sums on their way to C, which is of type C_TYPE. A kernel's arguments must come first.
#pragma once

#include "../mxfp4/encoding.cuh"
#include "../mxfp4/values.cuh"

// These use NVIDIA's own instructions where there are any. They keep NaN.
#ifdef __CUDA_ARCH__
DEVICE float at_most(float x, float limit) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(limit));
    return x;
}

// 1 / (1 + 2^x), to a few units in the last place.
DEVICE float logistic(float x) {
    asm("ex2.approx.ftz.f32 %0, %0; add.f32 %0, %0, 1.0; rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE u16 narrowed(float x) {
    u16 bits;
    if (C_TYPE == BF16)
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    else
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

// A store that is never a branch. With branches, no two outputs' work would overlap.
template <typename T>
DEVICE void store_if(bool wanted, T* to, T x) {
#define STORE_IF(operands, ...)                                                                                   \
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global" operands "; }" ::"r"(u32(wanted)), "l"(to), \
                 __VA_ARGS__)
    if constexpr (sizeof(T) == 2)
        STORE_IF(".u16 [%1], %2", "h"(x));
    else if constexpr (sizeof(T) == 4)
        STORE_IF(".u32 [%1], %2", "r"(x));
    else if constexpr (sizeof(T) == 8)
        STORE_IF(".v2.f32 [%1], {%2, %3}", "f"(x.x), "f"(x.y));
    else
        STORE_IF(".v4.u32 [%1], {%2, %3, %4, %5}", "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w));
}
#else
DEVICE float at_most(float x, float limit) { return x > limit ? limit : x; }
DEVICE float logistic(float x) { return 1 / (1 + exp2f(x)); }
DEVICE u16 narrowed(float x) { return narrow_16<C_TYPE>(x); }

template <typename T>
DEVICE void store_if(bool wanted, T* to, T x) {
    if (wanted) *to = x;
}
#endif

// What comes first for a pair of columns: any tensor scales, and the bias.
struct Affine {
    float2 factors, biases;

    DEVICE float first(float sum) const {
        return Encoding::HAS_TENSOR_SCALES ? fmaf(sum, factors.x, biases.x) : sum + biases.x;
    }
    DEVICE float second(float sum) const {
        return Encoding::HAS_TENSOR_SCALES ? fmaf(sum, factors.y, biases.y) : sum + biases.y;
    }
};

// Turns sums into outputs: the `Affine`, then if GATED the clamped SwiGLU of neighbouring columns, and then the type.
// It works on a pair of columns, of which the first is even.
struct Epilogue {
    static constexpr int SIZE = C_TYPE == F32 ? 4 : 2;

    const Arguments& args;
    const i64 expert;
    const char* const bias = args.bias.get();
    char* const c = args.c.get();

    DEVICE Epilogue(const Arguments& args, i64 expert) : args(args), expert(expert) {}

    // Columns beyond the edge repeat the last.
    DEVICE uint2 bias_bits(i64 column) const {
        auto one = [&](i64 at) {
            return load_bits(bias, args.epilogue.bias_type, expert * args.n + min(at, args.n - 1));
        };
        return args.has_bias ? uint2{one(column), one(column + 1)} : uint2{};
    }

    DEVICE float2 tensor_scales(i64 column) const {
        auto one = [&](i64 at) { return args.tensor_scales.get()[expert * args.n + min(at, args.n - 1)]; };
        return Encoding::HAS_TENSOR_SCALES ? make_float2(one(column), one(column + 1)) : float2{};
    }

    // Loading is apart from this, so that its wait can hide behind other work.
    DEVICE Affine affine_of(uint2 bias_bits, float2 tensor_scales) const {
        const float input_scale = __uint_as_float(args.epilogue.input_scale);
        return {make_float2(sum_factor(tensor_scales.x, input_scale), sum_factor(tensor_scales.y, input_scale)),
                make_float2(value_of(bias_bits.x, args.epilogue.bias_type),
                            value_of(bias_bits.y, args.epilogue.bias_type))};
    }

    DEVICE Affine affine_at(i64 column) const { return affine_of(bias_bits(column), tensor_scales(column)); }

    DEVICE float activate(float first, float second) const {
        const float limit = __uint_as_float(args.epilogue.limit);
        const float gate = at_most(first, limit);
        const float linear = -at_most(-at_most(second, limit), limit);
        return gate * logistic(-1.442695041f * __uint_as_float(args.epilogue.alpha) * gate) * (linear + 1);
    }

    DEVICE u64 row_bytes() const { return (args.n >> GATED) * SIZE; }
    DEVICE char* address(u32 row, i64 column) const { return c + (column >> GATED) * SIZE + row * row_bytes(); }

    DEVICE void store(bool wanted, u32 row, i64 column, float first, float second) const {
        char* to = address(row, column);
        auto put = [&](bool is_wanted, int i, float x) {
            if (C_TYPE == F32)
                store_if(is_wanted, reinterpret_cast<u32*>(to) + i, __float_as_uint(x));
            else
                store_if(is_wanted, reinterpret_cast<u16*>(to) + i, narrowed(x));
        };
        if (GATED) return put(wanted, 0, activate(first, second));
        const bool as_pair = C_TYPE == F32 && (u64(c) / 4 | args.n) % 2 == 0;
        if (C_TYPE == F32) store_if(wanted && as_pair, reinterpret_cast<float2*>(to), make_float2(first, second));
        put(wanted && !as_pair, 0, first);
        put(wanted && !as_pair && column + 1 < args.n, 1, second);
    }
};
