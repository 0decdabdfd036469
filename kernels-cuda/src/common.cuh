// What every kernel shares. Nothing here needs more than plain SIMT.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define DEVICE __device__ __forceinline__

// A buffer argument. In a recorded graph its address is relative to a word of the argument block.
template <typename T>
struct Region {
    u64 offset;
    const u64* base;

    DEVICE T* get() const {
        const u64 address = base ? *base + offset : offset;
#if defined(__CUDA_ARCH__) || defined(__AMDGCN__)
        return static_cast<T*>(__cvta_global_to_generic(address));  // or every access would be a generic one
#else
        return reinterpret_cast<T*>(address);
#endif
    }
};

#ifndef SOFTWARE_MODEL
// The block's dynamic shared memory.
DEVICE char* shared_memory() {
    extern __shared__ __align__(1024) char dynamic_shared[];
    return dynamic_shared;
}
#endif

// Waits until earlier launches have ended and their writes can be seen. Only from sm_90 on can a launch start before.
DEVICE void grid_dependency_wait() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets a dependent launch start once every block of this one has called this or ended.
DEVICE void launch_dependents() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// This block's number in a grid that was folded into two dimensions.
DEVICE i64 folded_block() { return blockIdx.x + i64(blockIdx.y) * gridDim.x; }

// 2^exponent, for exponents from -126 to 127.
DEVICE float power_of_two(int exponent) { return __uint_as_float(u32(exponent + 127) << 23); }

// x * 2^exponent, for exponents from -252 to 252.
DEVICE float scale_by(float x, int exponent) {
    return x * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2);
}

// The bits of |x|. They order as the magnitudes do, with NaN above all.
DEVICE u32 magnitude_bits(float x) { return __float_as_uint(x) & 0x7fffffffu; }

// The exponent that brings a value with these magnitude bits just below 2^top.
DEVICE int exponent_below(int top, u32 bits) { return top + 126 - max(int(bits >> 23), 1); }

// The high part is rounded to TF32, and the low part is the rest.
DEVICE void split_tf32(float x, u32& high, u32& low) {
    high = (__float_as_uint(x) + 0x1000) & ~0x1fffu;
    low = __float_as_uint(x - __uint_as_float(high));
}

enum Type { BF16, F16, F32 };

template <int KIND>
DEVICE float widen_16(u32 bits) {
    if (KIND == BF16) return __uint_as_float(bits << 16);
    const u32 shifted = (bits & 0x7fff) << 13;
    const u32 magnitude =
        shifted >= 0xf800000u ? shifted | 0x7f800000u : __float_as_uint(__uint_as_float(shifted) * 0x1p112f);
    return __uint_as_float(magnitude | (bits & 0x8000) << 16);
}

// Rounds to nearest, ties to even.
template <int KIND>
DEVICE u32 narrow_16(float x) {
    const u32 bits = magnitude_bits(x), sign = __float_as_uint(x) >> 16 & 0x8000;
    if (bits > 0x7f800000u) return KIND == BF16 ? 0x7fc0 : 0x7e00;
    if (KIND == BF16) return sign | (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    // Adding 1/2 leaves a subnormal f16's bits at the bottom of the sum.
    if (bits < 0x38800000u) return sign | (__float_as_uint(fabsf(x) + 0.5f) & 0xffff);
    return sign | min((bits - 0x38000000u + 0xfff + (bits >> 13 & 1)) >> 13, 0x7c00u);
}
