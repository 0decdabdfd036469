// Twins of blackwell.cuh in the plain CUDA dialect, for an H100 or the software model. They follow the PTX manual's
// tables of descriptors, canonical layouts and fragments, and share nothing with tcgen05.cuh.
//
// Tensor memory is an array in global memory. A block holds one whole copy of it, whose number rides in the top bits
// of its addresses. What one thread issues is done at once. Whatever the manual forbids ends the kernel.

namespace twin {

#ifdef SOFTWARE_MODEL
constexpr u32 COPIES = 512;
#else
constexpr u32 COPIES = 160;  // more than the multiprocessors, or pairs could each hold one and wait for another
#endif

__device__ u32 words[COPIES][512][128];
__device__ u32 held_columns[COPIES];
// Where in its shared memory the holder was told its address.
__device__ u32 address_offsets[COPIES];

DEVICE void demand(bool holds) {
    if (!holds) __trap();
}

DEVICE u32 field(u64 bits, int first, int last) { return bits >> first & ((1ull << (last - first + 1)) - 1); }

// Word `column` of `lane`, both counted from `address`.
DEVICE u32& word(u32 address, u32 lane, u32 column) {
    return words[field(address, 23, 31)][column + field(address, 0, 15)][lane + field(address, 16, 22)];
}

// Checks that the block holds so many lanes and columns from `address`.
DEVICE void demand_held(u32 address, u32 lanes, u32 columns) {
    demand(field(address, 16, 22) + lanes <= 128 && field(address, 0, 15) + columns <= static_cast<volatile u32*>(held_columns)[field(address, 23, 31)]);
}

// The shared memory of the issuing block, or if `peer` of the other in its pair.
DEVICE const u8* shared_of(bool peer) {
    const u8* memory = reinterpret_cast<const u8*>(shared_memory());
#ifdef SOFTWARE_MODEL
    return peer ? model::in_block(cluster_rank() ^ 1, memory) : memory;
#else
    if (peer) asm("mapa.u64 %0, %0, %1;" : "+l"(memory) : "r"(cluster_rank() ^ 1));
    return memory;
#endif
}

// The same for an address in tensor memory.
DEVICE u32 address_in(bool peer, u32 address) {
    if (!peer) return address;
    return *reinterpret_cast<const volatile u32*>(shared_of(true) + static_cast<volatile u32*>(address_offsets)[address >> 23]) | field(address, 0, 22);
}

// Checks that a pair's instruction comes from its first block.
DEVICE void demand_issuer(int blocks) { demand(blocks == 1 || (blocks == 2 && cluster_size() % 2 == 0 && cluster_rank() % 2 == 0)); }

struct Described {
    const u8* memory;
    u32 start, leading, stride, swizzle_bits;

    DEVICE explicit Described(u64 descriptor, bool peer = false)
        : memory(shared_of(peer)), start(field(descriptor, 0, 13) << 4), leading(field(descriptor, 16, 29) << 4), stride(field(descriptor, 32, 45) << 4) {
        const u32 mode = field(descriptor, 61, 63);
        demand(field(descriptor, 46, 60) == 1 && mode % 2 == 0);
        swizzle_bits = mode == 0 ? 0 : 4 - mode / 2;
    }

    DEVICE const u8* at(u32 offset) const {
        const u32 address = start + offset, swizzled = address ^ (address >> 7 & ((1 << swizzle_bits) - 1)) << 4;
        return memory + (swizzled - (shared_address(shared_memory()) & 0x3ffff));
    }

    // Where `byte` of K is in a row of a K-major operand.
    DEVICE const u8* k_major(u32 row, u32 byte) const {
        return at(row / 8 * stride + row % 8 * (16 << swizzle_bits) + (swizzle_bits ? byte : byte / 16 * leading + byte % 16));
    }
};

// Twice the value of each of eight codes, as bytes.
DEVICE void doubled(signed char* to, u32 codes) {
    for (int j = 0; j < 8; ++j, codes >>= 4) to[j] = int(0xc8643210u >> 4 * (codes & 7) & 15) * (codes & 8 ? -1 : 1);
}

// A scale byte: UE4M3 in NVFP4, and otherwise UE8M0. The manual gives the first no meaning with its top bit set.
DEVICE double scale_of(u32 byte, bool nvfp4) {
    auto power = [](int exponent) { return __longlong_as_double(i64(1023 + exponent) << 52); };
    if (byte >= (nvfp4 ? 127 : 255)) return __longlong_as_double(-1);
    return !nvfp4 ? power(int(byte) - 127) : byte < 8 ? byte * power(-9) : (8 + byte % 8) * power(int(byte / 8) - 10);
}

// Of 64 doubled codes each, whose scales are the low bytes of two words.
DEVICE double scaled_product(const signed char* a, const signed char* b, u32 a_scales, u32 b_scales, bool nvfp4) {
    double total = 0;
    for (int first = 0, span = nvfp4 ? 16 : 32; first < 64; first += span, a_scales >>= 8, b_scales >>= 8) {
        int sum = 0;
#ifdef SOFTWARE_MODEL
        for (int k = first; k < first + span; ++k) sum += a[k] * b[k];
#else
        for (int k = first / 4; k < (first + span) / 4; ++k) sum = __dp4a(reinterpret_cast<const int*>(a)[k], reinterpret_cast<const int*>(b)[k], sum);
#endif
        total += 0.25 * sum * scale_of(a_scales & 255, nvfp4) * scale_of(b_scales & 255, nvfp4);
    }
    return total;
}

// Tensor cores may not round their sums to nearest.
DEVICE float truncated(double exact) {
    const float nearest = exact;
    const bool is_beyond = fabs(double(nearest)) > fabs(exact) && magnitude_bits(nearest) < 0x7f800000u;
    return __uint_as_float(__float_as_uint(nearest) - is_beyond);
}

// Checks the shape that an instruction descriptor gives, and returns N.
DEVICE u32 columns_of(u32 instruction, u32 d, u32 multiple, u32 blocks = 1) {
    const u32 n = field(instruction, 17, 22) << 3;
    demand(field(instruction, 24, 28) << 4 == 128 * blocks && n > 0 && n <= 256 && n % multiple == 0 && field(d, 16, 22) == 0);
    demand_held(d, 128, n);
    return n;
}

DEVICE void accumulate(u32 d, u32 row, u32 column, double product, u32 instruction, bool adds) {
    u32& sum = word(d, row, column);
    const bool negated = field(instruction, 13, 13) != field(instruction, 14, 14);
    sum = __float_as_uint(truncated((negated ? -product : product) + (adds ? __uint_as_float(sum) : 0)));
}

// A product of kind::f16 in bf16 or of kind::tf32, by the `type` in its descriptor, with A in tensor memory.
template <u32 TYPE>
__device__ __attribute__((noinline)) void multiply_unscaled(u32 d, u32 a, u64 b, u32 instruction, bool adds) {
    constexpr u32 DEPTH = TYPE == 2 ? 8 : 16;
    const u32 n = columns_of(instruction, d, 16);
    // Dense, not transposed, and into f32.
    demand(field(instruction, 0, 6) == 1 << 4 && field(instruction, 7, 9) == TYPE && field(instruction, 10, 12) == TYPE);
    demand(field(instruction, 15, 16) == 0 && field(instruction, 23, 23) == 0 && instruction >> 29 == 0);
    demand(field(a, 16, 22) == 0), demand_held(a, 128, 8);
    auto decode = [](float* to, u32 i, u32 bits) {
        if (TYPE == 2) to[i] = __uint_as_float(bits & ~0x1fffu);
        else to[2 * i] = __uint_as_float(bits << 16), to[2 * i + 1] = __uint_as_float(bits >> 16 << 16);
    };
    alignas(16) float left[128][DEPTH], right[DEPTH];
    for (u32 at = 0; at < 128 * 8; ++at) decode(left[at % 128], at / 128, word(a, at % 128, at / 128));
    for (u32 column = 0; column < n; ++column) {
        for (u32 i = 0; i < 8; ++i) decode(right, i, *reinterpret_cast<const u32*>(Described(b).k_major(column, 4 * i)));
        for (u32 row = 0; row < 128; ++row) {
            double sum = 0;
            for (u32 k = 0; k < DEPTH; ++k) sum += double(left[row][k]) * right[k];
            accumulate(d, row, column, sum, instruction, adds);
        }
    }
}

// Checks that a whole warp names eight columns of its own lanes.
DEVICE void demand_own(u32 address) {
    demand(field(address, 16, 22) == threadIdx.x / 32 % 4 * 32 && __shfl_sync(ALL_LANES, address, 0) == address);
    demand_held(address, 32, 8);
}

}  // namespace twin

DEVICE u32 pack_fp4(float first, float second) {
    auto code = [](float x) -> u32 {
        const float y = fabsf(x);
        if (y != y) return 7;
        return __float_as_uint(x) >> 31 << 3 | ((y > 0.25f) + (y >= 0.75f) + (y > 1.25f) + (y >= 1.75f) + (y > 2.5f) + (y >= 3.5f) + (y > 5));
    };
    return code(first) | code(second) << 4;
}

// Inlined at each of its many calls, it would take minutes to compile.
__device__ __attribute__((noinline)) void mma_fp4_selecting(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1, u32 a_scales, u32 b_scales, int a_thread, int b_byte, bool nvfp4) {
    struct Lane { u32 a[4], b[2], a_scales, b_scales; } lanes[32];
    const Lane own = {{a[0], a[1], a[2], a[3]}, {b0, b1}, a_scales, b_scales};
#ifdef SOFTWARE_MODEL
    const model::Exchange<Lane> posted(own);
    for (int lane = 0; lane < 32; ++lane) lanes[lane] = posted[lane];
#else
#pragma unroll 1
    for (int at = 0; at < 256; ++at) reinterpret_cast<u32*>(lanes)[at] = __shfl_sync(ALL_LANES, reinterpret_cast<const u32*>(&own)[at % 8], at / 8);
#endif
#pragma unroll 1
    for (int i = 0; i < 4; ++i) {
        const Lane *row = lanes + threadIdx.x % 32 / 4 * 4, *column = lanes + 4 * (threadIdx.x % 4 * 2 + i % 2);
        alignas(16) signed char left[64], right[64];
        for (int at = 0; at < 8; ++at) twin::doubled(left + 8 * at, row[at % 4].a[at / 4 * 2 + i / 2]), twin::doubled(right + 8 * at, column[at % 4].b[at / 4]);
        d[i] = twin::truncated(d[i] + twin::scaled_product(left, right, row[2 * a_thread + i / 2].a_scales, column[0].b_scales >> 8 * b_byte, nvfp4));
    }
}

template <int HALF>
DEVICE void mma_fp4(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1, u32 a_scales, u32 b_scales) {
    mma_fp4_selecting(d, a, b0, b1, a_scales, b_scales, HALF, 2 * HALF, false);
}

template <int HALF>
DEVICE void mma_nvfp4(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1, u32 a_scales, u32 b_scales) {
    mma_fp4_selecting(d, a, b0, b1, a_scales, b_scales, HALF, 0, true);
}

// The columns start poisoned.
template <int COUNT, int BLOCKS = 1>
DEVICE void tmem_allocate(u32* address) {
    static_assert(COUNT >= 32 && COUNT <= 512 && (COUNT & (COUNT - 1)) == 0, "");
    u32 copy = 0;
    while (threadIdx.x % 32 == 0 && atomicCAS(&twin::held_columns[copy], 0, COUNT) != 0) copy = (copy + 1) % twin::COPIES;
    copy = __shfl_sync(ALL_LANES, copy, 0);
    __threadfence();
    for (u32 at = threadIdx.x % 32; at < 128 * COUNT; at += 32) twin::word(copy << 23, at % 128, at / 128) = ~0u;
    if (threadIdx.x % 32 == 0) *address = copy << 23, twin::address_offsets[copy] = shared_address(address) - shared_address(shared_memory());
}

template <int COUNT, int BLOCKS = 1>
DEVICE void tmem_free(u32 address) {
    __syncwarp();
    __threadfence();
    if (threadIdx.x % 32 == 0) twin::demand(address << 9 == 0 && atomicCAS(&twin::held_columns[address >> 23], COUNT, 0) == COUNT);
}

DEVICE void tcgen05_fence_before_sync() { __threadfence(); }
DEVICE void tcgen05_fence_after_sync() { __threadfence(); }
DEVICE void tmem_load(float (&x)[8], u32 address) {
    twin::demand_own(address);
    for (int i = 0; i < 8; ++i) x[i] = __uint_as_float(twin::word(address, threadIdx.x % 32, i));
}

DEVICE void tmem_store(u32 address, const u32 (&x)[8]) {
    twin::demand_own(address);
    for (int i = 0; i < 8; ++i) twin::word(address, threadIdx.x % 32, i) = x[i];
}

DEVICE void tmem_wait_for_stores() { __threadfence(); }

template <int BLOCKS>
DEVICE void tmem_copy_scales(u32 address, u64 rows) {
    twin::demand_issuer(BLOCKS);
    for (int peer = 0; peer < BLOCKS; ++peer) {
        const twin::Described from(rows, peer);
        const u32 to = twin::address_in(peer, address);
        twin::demand_held(to, 128, 4);
        for (u32 at = 0; at < 32 * 4; ++at) {
            const u32 scales = *reinterpret_cast<const u32*>(from.k_major(at / 4, at % 4 * 4));
            for (u32 lane = at / 4; lane < 128; lane += 32) twin::word(to, lane, at % 4) = scales;
        }
    }
}

// One block's part of a product by so many `blocks`. In a pair, the first half of B's rows is in the first block.
__device__ __attribute__((noinline)) void tcgen05_mma_scaled(u32 blocks, bool peer, u32 d, u64 a, u64 b, u32 instruction, u32 a_scales, u32 b_scales, bool adds, bool nvfp4) {
    using namespace twin;
    demand_issuer(blocks);
    d = address_in(peer, d), a_scales = address_in(peer, a_scales), b_scales = address_in(peer, b_scales);
    const u32 n = columns_of(instruction, d, 8 * blocks, blocks), a_id = field(instruction, 29, 30), b_id = field(instruction, 4, 5);
    // Dense, E2M1 by E2M1, not transposed, the encoding's own scales and K = 64. Four scales to a row leave no choice of bytes.
    demand(field(instruction, 0, 3) == 0 && field(instruction, 6, 9) == 2 && field(instruction, 10, 12) == 1);
    demand(field(instruction, 15, 16) == 0 && field(instruction, 23, 23) == !nvfp4 && instruction >> 31 == 0 && (a_id | b_id) % (nvfp4 ? 4 : 2) == 0);
    demand_held(a_scales, 128, 4), demand_held(b_scales, 128, (n + 31) / 32);
    auto decode = [](signed char* to, const Described& operand, u32 row) {
        for (int i = 0; i < 8; ++i) doubled(to + 8 * i, *reinterpret_cast<const u32*>(operand.k_major(row, 4 * i)));
    };
    alignas(16) signed char left[128][64], right[64];
    for (u32 row = 0; row < 128; ++row) decode(left[row], Described(a, peer), row);
    for (u32 column = 0; column < n; ++column) {
        decode(right, Described(b, column >= n / blocks), column % (n / blocks));
        for (u32 row = 0; row < 128; ++row) {
            // Each group of 32 lanes has a copy of all the scales.
            const u32 a_bytes = word(a_scales, row, row / 32) >> 8 * a_id, b_bytes = word(b_scales, row / 32 * 32 + column % 32, column / 32) >> 8 * b_id;
            accumulate(d, row, column, scaled_product(left[row], right, a_bytes, b_bytes, nvfp4), instruction, adds);
        }
    }
}

template <int BLOCKS>
DEVICE void tcgen05_mma_fp4(u32 d, u64 a, u64 b, u32 instruction, u32 a_scales, u32 b_scales, bool adds) {
    for (int peer = 0; peer < BLOCKS; ++peer) tcgen05_mma_scaled(BLOCKS, peer, d, a, b, instruction, a_scales, b_scales, adds, false);
}

template <int BLOCKS>
DEVICE void tcgen05_mma_nvfp4(u32 d, u64 a, u64 b, u32 instruction, u32 a_scales, u32 b_scales, bool adds) {
    for (int peer = 0; peer < BLOCKS; ++peer) tcgen05_mma_scaled(BLOCKS, peer, d, a, b, instruction, a_scales, b_scales, adds, true);
}

DEVICE void tcgen05_mma_bf16(u32 d, u32 a, u64 b, u32 instruction, bool adds) { twin::multiply_unscaled<1>(d, a, b, instruction, adds); }
DEVICE void tcgen05_mma_tf32(u32 d, u32 a, u64 b, u32 instruction, bool adds) { twin::multiply_unscaled<2>(d, a, b, instruction, adds); }

DEVICE void tcgen05_commit(u64* mbarrier) { __threadfence(), mbarrier_arrive(mbarrier); }
DEVICE void tcgen05_commit_pair(u64* mbarrier) { twin::demand_issuer(2), tcgen05_commit(mbarrier), mbarrier_arrive_remote(cluster_rank() ^ 1, mbarrier); }

