// The builtins that NVRTC gives a kernel, for an editor whose clang has no CUDA toolkit. Nothing here is ever run.
#pragma once

#ifndef __device__
#include <__clang_cuda_builtin_vars.h>

#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#define __grid_constant__ __attribute__((grid_constant))
#define __maxnreg__(count)

// NVRTC takes a function with no such mark to be for the device.
#pragma clang force_cuda_host_device begin

// clang-format off
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
float2 make_float2(float, float);
float4 make_float4(float, float, float, float);
uint2 make_uint2(unsigned, unsigned);
uint4 make_uint4(unsigned, unsigned, unsigned, unsigned);

template <typename T> T min(T, T);
template <typename T> T max(T, T);
float fabsf(float), sqrtf(float), rsqrtf(float), exp2f(float), fminf(float, float), fmaxf(float, float), copysignf(float, float);
float fmaf(float, float, float);
double fabs(double), sqrt(double), rsqrt(double), copysign(double, double), fma(double, double, double);
double fmax(double, double);
bool isfinite(double);

float __uint_as_float(unsigned);
unsigned __float_as_uint(float);
double __longlong_as_double(long long);
long long __double_as_longlong(double);
unsigned __byte_perm(unsigned, unsigned, unsigned);

template <typename T> T __shfl_sync(unsigned, T, int);
template <typename T> T __shfl_xor_sync(unsigned, T, int);
template <typename T> T __reduce_max_sync(unsigned, T);
template <typename T> T __reduce_min_sync(unsigned, T);
unsigned __ballot_sync(unsigned, bool);
int __clz(unsigned);
bool __any_sync(unsigned, bool), __syncthreads_or(bool);
void __syncwarp(), __threadfence(), __trap();
template <typename T> T atomicAdd(T*, __typeof__(T{}));
template <typename T> T atomicMax(T*, __typeof__(T{}));
template <typename T> T atomicCAS(T*, __typeof__(T{}), __typeof__(T{}));
unsigned long long __cvta_generic_to_shared(const void*), __cvta_generic_to_global(const void*);
void* __cvta_global_to_generic(unsigned long long);
// clang-format on
#endif
