// Instructions of sm_100a and sm_120a, each behind one small function. The tests swap this file for twins of them.
#pragma once

#include "hopper.cuh"

// Two E2M1 codes, the first in the low nibble. Ties go to even, and magnitudes above 6 saturate.
DEVICE u32 pack_fp4(float first, float second) {
    u32 codes;
    asm("{ .reg .b8 pair; cvt.rn.satfinite.e2m1x2.f32 pair, %1, %2; cvt.u32.u8 %0, pair; }"
        : "=r"(codes)
        : "f"(second), "f"(first));
    return codes;
}

// ---- sm_120a: D (16 x 8) += A (16 x 64) B (64 x 8) in MXFP4, with D as for `mma_bf16`.
//
// Lane 4g + t has word t of a block in each register: a[i] of block i / 2 of row g + 8 (i % 2), and b0 and b1 of the
// two blocks of column g. The scales of row g + 8e are the low bytes of `a_scales` in lane 4g + 2 HALF + e, and those
// of column g are bytes 2 HALF and the next of `b_scales` in lane 4g.
template <int HALF>
DEVICE void mma_fp4(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1, u32 a_scales, u32 b_scales) {
    asm volatile(
        "mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale.scale_vec::2X.f32.e2m1.e2m1.f32.ue8m0"
        " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3}, %10, {0, %12}, %11, {%13, 0};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "r"(a_scales), "r"(b_scales), "n"(HALF),
          "n"(2 * HALF));
}

// The same in NVFP4, whose scales may not be negative. A row or a column has four, which fill its word.
template <int HALF>
DEVICE void mma_nvfp4(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1, u32 a_scales, u32 b_scales) {
    asm volatile(
        "mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3"
        " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3}, %10, {0, %12}, %11, {0, 0};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "r"(a_scales), "r"(b_scales), "n"(HALF));
}

// ---- sm_100a: tensor memory. It has 128 lanes of 512 words, and an address is lane << 16 | column.
//
// BLOCKS is 1, or 2 for the *pair* of blocks of a cluster, and is the same throughout a kernel. A pair's products have
// twice the rows. Each block holds its own rows of A and D, half the rows of B, and the scales of its A and of all B.

// A whole warp of each block waits for COUNT columns, a power of two from 32, and leaves their address in shared
// memory.
template <int COUNT, int BLOCKS = 1>
DEVICE void tmem_allocate(u32* address) {
    asm volatile(
        "tcgen05.alloc.cta_group::%2.sync.aligned.shared::cta.b32 [%0], %1;"
        "tcgen05.relinquish_alloc_permit.cta_group::%2.sync.aligned;" ::"r"(shared_address(address)),
        "n"(COUNT), "n"(BLOCKS)
        : "memory");
}

template <int COUNT, int BLOCKS = 1>
DEVICE void tmem_free(u32 address) {
    asm volatile("tcgen05.dealloc.cta_group::%2.sync.aligned.b32 %0, %1;" ::"r"(address), "n"(COUNT), "n"(BLOCKS)
                 : "memory");
}

// These order a thread's uses of tensor memory before a barrier or arrival that follows, and after a wait that
// precedes.
DEVICE void tcgen05_fence_before_sync() { asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory"); }
DEVICE void tcgen05_fence_after_sync() { asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory"); }

// A whole warp reads eight columns, a lane for each thread. Warp w may read only the 32 lanes from 32 (w % 4).
DEVICE void tmem_load(float (&x)[8], u32 address) {
    asm volatile("tcgen05.ld.sync.aligned.32x32b.x8.b32 {%0,%1,%2,%3,%4,%5,%6,%7}, [%8]; tcgen05.wait::ld.sync.aligned;"
                 : "=f"(x[0]), "=f"(x[1]), "=f"(x[2]), "=f"(x[3]), "=f"(x[4]), "=f"(x[5]), "=f"(x[6]), "=f"(x[7])
                 : "r"(address)
                 : "memory");
}

// It writes them likewise. That runs in the background until the same warp waits for its stores.
DEVICE void tmem_store(u32 address, const u32 (&x)[8]) {
    asm volatile("tcgen05.st.sync.aligned.32x32b.x8.b32 [%0], {%1,%2,%3,%4,%5,%6,%7,%8};" ::"r"(address), "r"(x[0]),
                 "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(x[4]), "r"(x[5]), "r"(x[6]), "r"(x[7])
                 : "memory");
}

DEVICE void tmem_wait_for_stores() { asm volatile("tcgen05.wait::st.sync.aligned;" ::: "memory"); }

// ---- One thread issues each of the following, for both blocks of a pair, and they run in the background. Operands are
// shared-memory descriptors, which mean the same place in each block.

// Copies 32 rows of 16 bytes to four columns of every group of 32 lanes. Later products see them.
template <int BLOCKS>
DEVICE void tmem_copy_scales(u32 address, u64 rows) {
    asm volatile("tcgen05.cp.cta_group::%2.32x128b.warpx4 [%0], %1;" ::"r"(address), "l"(rows), "n"(BLOCKS) : "memory");
}

// D = A B^T, or D += A B^T, for 64 elements of K in MXFP4.
template <int BLOCKS>
DEVICE void tcgen05_mma_fp4(u32 d, u64 a, u64 b, u32 instruction, u32 a_scales, u32 b_scales, bool adds) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %6, 0;"
        "  tcgen05.mma.cta_group::%7.kind::mxf4.block_scale.scale_vec::2X [%0], %1, %2, %3, [%4], [%5], adds; }"
        :
        : "r"(d), "l"(a), "l"(b), "r"(instruction), "r"(a_scales), "r"(b_scales), "r"(u32(adds)), "n"(BLOCKS)
        : "memory");
}

// The same in NVFP4, whose scales may not be negative.
template <int BLOCKS>
DEVICE void tcgen05_mma_nvfp4(u32 d, u64 a, u64 b, u32 instruction, u32 a_scales, u32 b_scales, bool adds) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %6, 0;"
        "  tcgen05.mma.cta_group::%7.kind::mxf4nvf4.block_scale.scale_vec::4X [%0], %1, %2, %3, [%4], [%5], adds; }"
        :
        : "r"(d), "l"(a), "l"(b), "r"(instruction), "r"(a_scales), "r"(b_scales), "r"(u32(adds)), "n"(BLOCKS)
        : "memory");
}

// The same for 16 elements of K in bf16, in one block. A is in tensor memory: a row in each lane of eight columns, and
// the earlier of two elements in the low half.
DEVICE void tcgen05_mma_bf16(u32 d, u32 a, u64 b, u32 instruction, bool adds) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %4, 0; tcgen05.mma.cta_group::1.kind::f16 [%0], [%1], %2, %3, adds; }" ::
            "r"(d),
        "r"(a), "l"(b), "r"(instruction), "r"(u32(adds))
        : "memory");
}

// The same for 8 elements of K in TF32, which ignores the low 13 bits of each.
DEVICE void tcgen05_mma_tf32(u32 d, u32 a, u64 b, u32 instruction, bool adds) {
    asm volatile(
        "{ .reg .pred adds; setp.ne.b32 adds, %4, 0; tcgen05.mma.cta_group::1.kind::tf32 [%0], [%1], %2, %3, adds; }"
        :
        : "r"(d), "r"(a), "l"(b), "r"(instruction), "r"(u32(adds))
        : "memory");
}

// Arrives at `mbarrier` once all that this thread has issued is done.
DEVICE void tcgen05_commit(u64* mbarrier) {
    asm volatile(
        "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(shared_address(mbarrier))
        : "memory");
}

// The same for a pair, at that place in both blocks.
DEVICE void tcgen05_commit_pair(u64* mbarrier) {
    asm volatile("tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%0], %1;"
                 :
                 : "r"(shared_address(mbarrier)), "h"(u16(0b11))
                 : "memory");
}
