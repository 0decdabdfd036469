// NVIDIA instructions, each behind one small function. The software model has a twin of each.
#pragma once

#include "common.cuh"

constexpr u32 ALL_LANES = 0xffffffffu;

#ifndef SOFTWARE_MODEL

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// Keeps the compiler from moving the making or the use of `x` across this point.
DEVICE void pin(float& x) { asm volatile("" : "+f"(x)::"memory"); }
DEVICE void pin(int& x) { asm volatile("" : "+r"(x)::"memory"); }

// The same for an address in global memory, which the compiler would otherwise work out anew in each turn of a loop.
template <typename T>
DEVICE T* pinned(T* global) {
    u64 address = __cvta_generic_to_global(global);
    asm volatile("" : "+l"(address));
    return static_cast<T*>(__cvta_global_to_generic(address));
}

// ---- Bits. Written in C++, each of these would be compiled to more work for the integer pipe, which bounds widening.

// The bits of `ones` where MASK has ones, and elsewhere those of `zeros`.
template <u32 MASK>
DEVICE u32 select_bits(u32 ones, u32 zeros) {
    u32 d;
    asm("lop3.b32 %0, %1, %2, %3, 0xe2;" : "=r"(d) : "r"(ones), "n"(MASK), "r"(zeros));
    return d;
}

// `__byte_perm`, for selectors that are all below 8.
DEVICE u32 look_up_bytes(u32 low, u32 high, u32 selectors) {
    u32 d;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(d) : "r"(low), "r"(high), "r"(selectors));
    return d;
}

// x >> 16.
DEVICE u32 high_half(u32 x) {
    u32 d;
    asm("dp2a.lo.u32.u32 %0, %1, 0x100, 0;" : "=r"(d) : "r"(x));
    return d;
}

// ---- Pairs of 16-bit floats. The first value is the low half.

DEVICE u32 pack_f16(float first, float second) {
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

DEVICE float2 unpack_f16(u32 pair) {
    float2 values;
    asm("{ .reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }"
        : "=f"(values.x), "=f"(values.y)
        : "r"(pair));
    return values;
}

DEVICE u32 pack_bf16(float first, float second) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}

DEVICE u32 mul_f16(u32 a, u32 b) {
    u32 d;
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(d) : "r"(a), "r"(b));
    return d;
}

DEVICE u32 fma_bf16(u32 a, u32 b, u32 c) {
    u32 d;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
    return d;
}

// NaN wins, in this and the next two.
DEVICE u32 max_bf16(u32 a, u32 b) {
    u32 d;
    asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(d) : "r"(a), "r"(b));
    return d;
}

// The larger magnitudes.
DEVICE u32 peak_bf16(u32 a, u32 b) {
    u32 d;
    asm("{ .reg .b32 a, b; abs.bf16x2 a, %1; abs.bf16x2 b, %2; max.NaN.bf16x2 %0, a, b; }" : "=r"(d) : "r"(a), "r"(b));
    return d;
}

// x, kept between -limit and limit.
DEVICE u32 clamp_bf16(u32 x, u32 limit) {
    u32 d;
#if __CUDA_ARCH__ >= 860
    asm("min.NaN.xorsign.abs.bf16x2 %0, %1, %2;" : "=r"(d) : "r"(x), "r"(limit));
#else
    asm("min.NaN.bf16x2 %0, %1, %2;" : "=r"(d) : "r"(max_bf16(x, limit | 0x80008000u)), "r"(limit));
#endif
    return d;
}

// ---- Approximations good to about two units in the last place, for normal arguments.

DEVICE float approximate_rsqrt(float x) {
    float y;
    asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

DEVICE float approximate_reciprocal(float x) {
    float y;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
}

// ---- Tensor cores: D (16 x 8) += A (16 x 16) B (16 x 8). With g = lane / 4 and t = lane % 4, a[i]
// holds row g + 8 (i % 2) at k = 2t + 8 (i / 2) and the next; b0 and b1 hold column g at k = 2t and
// 2t + 8 and the next; d[i] is row g + 8 (i / 2), column 2t + i % 2. Sums are truncated, not rounded.

DEVICE void mma_f16(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

DEVICE void mma_bf16(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// D (16 x 8) += A (16 x 8) B (8 x 8), with D as above. a[i] is row g + 8 (i % 2) at k = t + 4 (i / 2), and b[i] is
// column g at k = t + 4i. In TF32, the last 13 bits of each operand are ignored.
DEVICE void mma_tf32(float (&d)[4], const u32 (&a)[4], const u32 (&b)[2]) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// The same in f64, where every step is rounded to nearest. Before sm_90 it takes four smaller instructions.
DEVICE void mma_f64(double (&d)[4], const double (&a)[4], const double (&b)[2]) {
#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
        : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
            : "+d"(d[i % 2 * 2]), "+d"(d[i % 2 * 2 + 1])
            : "d"(a[i]), "d"(b[i / 2]));
    }
#endif
}

// Loads four 8 x 8 matrices of 16-bit values. Lane l gives the address of row l % 8 of matrix l / 8,
// and receives from each matrix row g, columns 2t and 2t + 1.
DEVICE uint4 ldmatrix(u32 row) {
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(row)
                 : "memory");
    return m;
}

DEVICE uint4 ldmatrix_transposed(u32 row) {
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(row)
                 : "memory");
    return m;
}

// ---- Asynchronous copies of 16 bytes from global to shared memory.

DEVICE void cp_async(u32 to, const void* from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

DEVICE void cp_async_if(bool wanted, void* to, const void* from) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }" ::"r"(
                     shared_address(to)),
                 "l"(from), "r"(u32(wanted))
                 : "memory");
}

// Copies the first `bytes` of BYTES, which is 4, 8 or 16, and fills the rest with zeros.
template <int BYTES>
DEVICE void cp_async_padded(void* to, const void* from, u32 bytes) {
    if constexpr (BYTES == 16) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes)
                     : "memory");
    } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes),
                     "n"(BYTES)
                     : "memory");
    }
}

DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most PENDING of this thread's committed groups are unfinished.
template <int PENDING>
DEVICE void cp_async_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Brings a line into L2. It reads nothing, so it is harmless even while the line is being written.
DEVICE void prefetch_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// ---- Mail between blocks that run at once. Each half of a letter is read and written whole, and bypasses L1.

DEVICE void store_letter(uint4* to, uint4 letter) {
    asm volatile(
        "{ .reg .b64 a, b; mov.b64 a, {%1,%2}; mov.b64 b, {%3,%4}; st.relaxed.gpu.global.v2.b64 [%0], {a, b}; }" ::"l"(
            to),
        "r"(letter.x), "r"(letter.y), "r"(letter.z), "r"(letter.w)
        : "memory");
}

DEVICE uint4 load_letter(const uint4* from) {
    uint4 letter;
    asm volatile(
        "{ .reg .b64 a, b; ld.relaxed.gpu.global.v2.b64 {a, b}, [%4]; mov.b64 {%0,%1}, a; mov.b64 {%2,%3}, b; }"
        : "=r"(letter.x), "=r"(letter.y), "=r"(letter.z), "=r"(letter.w)
        : "l"(from)
        : "memory");
    return letter;
}

// Comes between two looks for a letter. A GPU runs the other blocks anyway.
DEVICE void let_others_run() {}

// ---- Clusters (sm_90 and later).

DEVICE int cluster_rank() {
    int rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

DEVICE u32 cluster_index() {
    u32 index;
    asm("mov.u32 %0, %%clusterid.x;" : "=r"(index));
    return index;
}

DEVICE int cluster_size() {
    int size;
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
    return size;
}

// The two halves of a barrier over the cluster. It orders only the `mbarrier_init` calls before it.
DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// An mbarrier counts arrivals, and the bytes that TMA or another block stores in this block. In each phase one thread
// says how many to expect, which is an arrival; the phase ends when they have all come, in whatever order.
DEVICE void mbarrier_init(u64* mbarrier, u32 arrivals = 1) {
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(shared_address(mbarrier)),
        "r"(arrivals)
        : "memory");
}

DEVICE void mbarrier_expect_bytes(u64* mbarrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(mbarrier)), "r"(bytes)
                 : "memory");
}

// Waits for the end of the phase with this parity.
DEVICE void mbarrier_wait(u64* mbarrier, u32 parity) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        "  @!done bra again; }" ::"r"(shared_address(mbarrier)),
        "r"(parity)
        : "memory");
}

// Stores 16 bytes where `to` lies in block `rank` of the cluster, and counts them in its `mbarrier`.
DEVICE void store_remote(int rank, void* to, u64* mbarrier, uint4 value) {
    asm volatile(
        "{ .reg .u32 to, mbarrier; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 mbarrier, %1, %2;"
        "  st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [to], {%3,%4,%5,%6}, [mbarrier]; }" ::"r"(
            shared_address(to)),
        "r"(shared_address(mbarrier)), "r"(rank), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
        : "memory");
}

#endif

// This lane's own `x`, by a route that the compiler cannot see through. It then keeps the value in a
// register, where it would otherwise read a slow special register again inside loops.
DEVICE int opaque(int x) { return __shfl_xor_sync(ALL_LANES, x, 0); }

DEVICE uint4 ldmatrix(const void* row) { return ldmatrix(shared_address(row)); }
DEVICE void cp_async(void* to, const void* from) { cp_async(shared_address(to), from); }

DEVICE u32 mul_bf16(u32 a, u32 b) { return fma_bf16(a, b, 0x80008000u); }

// Adds a product over 16 of K to `sums`, at f32's accuracy, from the parts that `split_tf32` gives. The tensor cores
// truncate, so the small terms go first, and the last addition is made outside them.
DEVICE void add_split_tf32(float (&sums)[4], const u32 (&a_high)[2][4], const u32 (&a_low)[2][4],
                           const u32 (&b_high)[2][2], const u32 (&b_low)[2][2]) {
    float d[4] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        mma_tf32(d, a_low[half], b_high[half]);
        mma_tf32(d, a_high[half], b_low[half]);
    }
    mma_tf32(d, a_high[0], b_high[0]);
    mma_tf32(d, a_high[1], b_high[1]);
#pragma unroll
    for (int e = 0; e < 4; ++e)
        sums[e] += d[e];
}

DEVICE uint4 bits_of(float4 v) {
    return make_uint4(__float_as_uint(v.x), __float_as_uint(v.y), __float_as_uint(v.z), __float_as_uint(v.w));
}

DEVICE float4 plus(float4 a, float4 b) { return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w); }

// A compile-time integer that a generic lambda can take as an argument.
template <int N>
struct Constant {
    static constexpr int value = N;
};

// Calls body(Constant<0>{}) to body(Constant<COUNT - 1>{}).
template <int COUNT, int FIRST = 0, typename Body>
DEVICE void for_each_constant(Body body) {
    if constexpr (FIRST < COUNT) {
        body(Constant<FIRST>{});
        for_each_constant<COUNT, FIRST + 1>(body);
    }
}

// Lane t of each four gets word t of all four lanes. The whole warp must call this.
DEVICE uint4 transposed_in_fours(uint4 x) {
    auto trade = [](u32& first, u32& second, int gap) {
        const bool upper = threadIdx.x & gap;
        const u32 got = __shfl_xor_sync(ALL_LANES, upper ? first : second, gap);
        first = upper ? got : first;
        second = upper ? second : got;
    };
    trade(x.x, x.y, 1);
    trade(x.z, x.w, 1);
    trade(x.x, x.z, 2);
    trade(x.y, x.w, 2);
    return x;
}
