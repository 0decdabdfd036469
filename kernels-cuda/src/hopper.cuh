// Instructions that came with sm_90a, each behind one small function. The software model has a twin of each.
#pragma once

#include "ptx.cuh"

#ifndef SOFTWARE_MODEL

struct alignas(64) TensorMap {
    u64 words[16];
};

// ---- TMA, the tensor memory accelerator. Addresses and sizes are multiples of 16.

// Whether this is the one lane of its warp that is to issue copies, or products on tcgen05. The whole warp must call
// this. Knowing that only one thread follows, ptxas keeps addresses in uniform registers, where it would otherwise loop
// over the lanes at each of those.
DEVICE bool is_elected() {
    u32 elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

// Copies from global to shared memory, and counts the bytes in `mbarrier`.
DEVICE void tma_copy(void* to, const void* from, u32 bytes, u64* mbarrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                     shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(mbarrier))
                 : "memory");
}

// A policy under which L2 gives up what a copy has read before anything else, or else the usual one.
DEVICE u64 cache_policy(bool evicts_first) {
    u64 first, usual;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(usual));
    return evicts_first ? first : usual;
}

// The same copy under such a `policy`.
DEVICE void tma_copy(void* to, const void* from, u32 bytes, u64* mbarrier, u64 policy) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;"
        :
        : "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(mbarrier)), "l"(policy)
        : "memory");
}

// `tma_copy` for the tile at (x, y, z) of a tensor. `map` must be a `__grid_constant__` argument.
DEVICE void tma_copy_tile(void* to, const TensorMap& map, int x, int y, int z, u64* mbarrier) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];" ::
            "r"(shared_address(to)),
        "l"(&map), "r"(x), "r"(y), "r"(z), "r"(shared_address(mbarrier))
        : "memory");
}

DEVICE void tma_prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

DEVICE void tma_prefetch(const void* from, u32 bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

// Shows this thread's stores to shared memory to the tensor cores and TMA.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// One of the arrivals that `mbarrier_init` was told of.
DEVICE void mbarrier_arrive(u64* mbarrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(mbarrier)) : "memory");
}

// The same where `mbarrier` lies in block `rank` of the cluster.
DEVICE void mbarrier_arrive_remote(int rank, u64* mbarrier) {
    asm volatile("{ .reg .u32 at; mapa.shared::cluster.u32 at, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [at]; }"
                 :
                 : "r"(shared_address(mbarrier)), "r"(rank)
                 : "memory");
}

// Two E4M3 bytes, rounded to nearest and saturated. The first is the low one.
DEVICE u32 pack_e4m3(float first, float second) {
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
    return pair;
}

// ---- A whole warpgroup changes its registers a thread, within what the block was launched with.

template <int COUNT>
DEVICE void setmaxnreg_decrease() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <int COUNT>
DEVICE void setmaxnreg_increase() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// ---- Warpgroup products: D (64 x 8 TILES) += A B, for 16 of K in bf16, or if IS_F16 in f16.
// `wgmma_e4m3` takes 32 of K, overwrites D unless it ADDS, and keeps only about 14 bits of its sums.
// `wgmma_tf32` takes 8 of K, with A as for `mma_tf32`, and overwrites likewise.
//
// Each of four warps has 16 rows of A and D, laid out as for `mma_bf16`; B is in shared memory. A
// product runs in the background, and neither its registers nor B may change until it has been waited for.

// Orders earlier register writes before the products that follow.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most PENDING committed groups are unfinished.
template <int PENDING>
DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// clang-format off
#define SUMS_1(c, i) c(d[i][0]), c(d[i][1]), c(d[i][2]), c(d[i][3])
#define SUMS_2(c, i) SUMS_1(c, i), SUMS_1(c, i + 1)
#define SUMS_4(c, i) SUMS_2(c, i), SUMS_2(c, i + 2)
#define SUMS_6(c, i) SUMS_4(c, i), SUMS_2(c, i + 4)
#define SUMS_8(c, i) SUMS_6(c, i), SUMS_2(c, i + 6)
#define SUMS_10(c, i) SUMS_8(c, i), SUMS_2(c, i + 8)
#define SUMS_12(c, i) SUMS_10(c, i), SUMS_2(c, i + 10)
#define SUMS_14(c, i) SUMS_12(c, i), SUMS_2(c, i + 12)
#define SUMS_16(c, i) SUMS_14(c, i), SUMS_2(c, i + 14)
#define SUMS_18(c, i) SUMS_16(c, i), SUMS_2(c, i + 16)
#define SUMS_20(c, i) SUMS_18(c, i), SUMS_2(c, i + 18)
#define SUMS_22(c, i) SUMS_20(c, i), SUMS_2(c, i + 20)
#define SUMS_24(c, i) SUMS_22(c, i), SUMS_2(c, i + 22)
#define SUMS_26(c, i) SUMS_24(c, i), SUMS_2(c, i + 24)
#define SUMS_28(c, i) SUMS_26(c, i), SUMS_2(c, i + 26)
#define SUMS_30(c, i) SUMS_28(c, i), SUMS_2(c, i + 28)
#define SUMS_32(c, i) SUMS_30(c, i), SUMS_2(c, i + 30)
#define NAMES_1 "%0,%1,%2,%3"
#define NAMES_2 NAMES_1 ",%4,%5,%6,%7"
#define NAMES_4 NAMES_2 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_6 NAMES_4 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define NAMES_8 NAMES_6 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_10 NAMES_8 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define NAMES_12 NAMES_10 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_14 NAMES_12 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define NAMES_16 NAMES_14 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_18 NAMES_16 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define NAMES_20 NAMES_18 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define NAMES_22 NAMES_20 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define NAMES_24 NAMES_22 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define NAMES_26 NAMES_24 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define NAMES_28 NAMES_26 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define NAMES_30 NAMES_28 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define NAMES_32 NAMES_30 ",%120,%121,%122,%123,%124,%125,%126,%127"
#define WGMMA_IN(kind, tiles, n, operands) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n kind " {" NAMES_##tiles "}, " operands ";" \
                 : SUMS_##tiles("+f", 0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
#define WGMMA(tiles, n, operands) \
    template <bool IS_F16> \
    DEVICE void wgmma(float (&d)[tiles][4], const u32 (&a)[4], u64 b) { \
        if constexpr (IS_F16) WGMMA_IN("k16.f32.f16.f16", tiles, n, operands ", 1, 1, 1, 0"); \
        else WGMMA_IN("k16.f32.bf16.bf16", tiles, n, operands ", 1, 1, 1, 0"); \
    } \
    template <bool ADDS> \
    DEVICE void wgmma_e4m3(float (&d)[tiles][4], const u32 (&a)[4], u64 b) { \
        if constexpr (ADDS) WGMMA_IN("k32.f32.e4m3.e4m3", tiles, n, operands ", 1, 1, 1"); \
        else WGMMA_IN("k32.f32.e4m3.e4m3", tiles, n, operands ", 0, 1, 1"); \
    } \
    template <bool ADDS> \
    DEVICE void wgmma_tf32(float (&d)[tiles][4], const u32 (&a)[4], u64 b) { \
        if constexpr (ADDS) WGMMA_IN("k8.f32.tf32.tf32", tiles, n, operands ", 1, 1, 1"); \
        else WGMMA_IN("k8.f32.tf32.tf32", tiles, n, operands ", 0, 1, 1"); \
    }
WGMMA(1, 8, "{%4,%5,%6,%7}, %8")
WGMMA(2, 16, "{%8,%9,%10,%11}, %12")
WGMMA(4, 32, "{%16,%17,%18,%19}, %20")
WGMMA(6, 48, "{%24,%25,%26,%27}, %28")
WGMMA(8, 64, "{%32,%33,%34,%35}, %36")
WGMMA(10, 80, "{%40,%41,%42,%43}, %44")
WGMMA(12, 96, "{%48,%49,%50,%51}, %52")
WGMMA(14, 112, "{%56,%57,%58,%59}, %60")
WGMMA(16, 128, "{%64,%65,%66,%67}, %68")
WGMMA(18, 144, "{%72,%73,%74,%75}, %76")
WGMMA(20, 160, "{%80,%81,%82,%83}, %84")
WGMMA(22, 176, "{%88,%89,%90,%91}, %92")
WGMMA(24, 192, "{%96,%97,%98,%99}, %100")
WGMMA(26, 208, "{%104,%105,%106,%107}, %108")
WGMMA(28, 224, "{%112,%113,%114,%115}, %116")
WGMMA(32, 256, "{%128,%129,%130,%131}, %132")
// clang-format on

#endif

// Describes B to `wgmma`: a line of 128 bytes of K for each column, starting at a multiple of 1024
// bytes, with 16-byte piece i of line j stored at i ^ j % 8. Adding n moves 16 n bytes on.
DEVICE u64 swizzled_operand(const void* lines) {
    constexpr u64 SWIZZLE_128 = 1ull << 62, EIGHT_LINES = 1024ull / 16 << 32, UNUSED_STRIDE = 1 << 16;
    return SWIZZLE_128 | EIGHT_LINES | UNUSED_STRIDE | (shared_address(lines) & 0x3ffff) / 16;
}
