// The part of the CUDA dialect that the portable kernels use, on the compiler's own builtins. It assumes no
// size of wave.
//
// hipRTC includes a header of its own first, and plain clang does not. So the kernel goes inside a namespace,
// whose names hide that header's, and every compiler sees the same code.

#undef __device__
#undef __global__
#undef __shared__
#undef __align__
#undef __forceinline__
#undef __launch_bounds__
#undef __grid_constant__
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#define __grid_constant__

#undef threadIdx
#undef blockIdx
#undef blockDim
#undef gridDim
#define threadIdx thread_index()
#define blockIdx block_index()
#define blockDim block_size()
#define gridDim grid_size()

namespace kernwright {

struct uint3 {
    unsigned x, y, z;
};
struct alignas(8) uint2 {
    unsigned x, y;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};
struct alignas(8) float2 {
    float x, y;
};

#define SHIM __device__ __forceinline__

SHIM float2 make_float2(float x, float y) { return {x, y}; }
SHIM uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

// Blocks have one dimension.
SHIM uint3 thread_index() { return {__builtin_amdgcn_workitem_id_x(), 0, 0}; }
SHIM uint3 block_size() { return {__builtin_amdgcn_workgroup_size_x(), 1, 1}; }
SHIM uint3 block_index() {
    return {__builtin_amdgcn_workgroup_id_x(), __builtin_amdgcn_workgroup_id_y(), __builtin_amdgcn_workgroup_id_z()};
}

// The hardware counts a grid in threads.
SHIM uint3 grid_size() {
    return {__builtin_amdgcn_grid_size_x() / block_size().x, __builtin_amdgcn_grid_size_y(),
            __builtin_amdgcn_grid_size_z()};
}

// The instruction alone orders no memory.
SHIM void __syncthreads() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

SHIM unsigned atomicAdd(unsigned* to, unsigned more) { return __atomic_fetch_add(to, more, __ATOMIC_RELAXED); }

SHIM void* __cvta_global_to_generic(unsigned long long address) {
    return (void*)(__attribute__((address_space(1))) void*)address;
}

// The instruction has a byte for each selector, where CUDA has four bits.
SHIM unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    const unsigned pairs = (selectors & 0x77) | (selectors & 0x7700) << 8;
    return __builtin_amdgcn_perm(high, low, (pairs | pairs << 4) & 0x07070707u);
}

SHIM float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
SHIM unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
SHIM double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
SHIM long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }

template <typename T>
SHIM T min(T a, T b) {
    return b < a ? b : a;
}
template <typename T>
SHIM T max(T a, T b) {
    return a < b ? b : a;
}
SHIM float fabsf(float x) { return __builtin_fabsf(x); }
SHIM float fminf(float a, float b) { return __builtin_fminf(a, b); }
SHIM float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
SHIM float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
SHIM float sqrtf(float x) { return __builtin_sqrtf(x); }
SHIM float rsqrtf(float x) { return 1 / __builtin_sqrtf(x); }
SHIM float copysignf(float x, float sign) { return __builtin_copysignf(x, sign); }
SHIM float exp2f(float x) { return __builtin_exp2f(x); }
SHIM double fabs(double x) { return __builtin_fabs(x); }
SHIM double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
SHIM double sqrt(double x) { return __builtin_sqrt(x); }
SHIM double rsqrt(double x) { return 1 / __builtin_sqrt(x); }
SHIM double copysign(double x, double sign) { return __builtin_copysign(x, sign); }
