// Twins of hopper.cuh.

inline unsigned long long cache_policy(bool) { return 0; }

// It lands as early as it may, so that a slot refilled too soon spoils the products that still need it.
inline void tma_copy(void* to, const void* from, unsigned bytes, unsigned long long* mbarrier, unsigned long long = 0) {
    if ((uintptr_t(to) | uintptr_t(from) | bytes) % 16) abort();
    memcpy(to, from, bytes);
    reinterpret_cast<model::Mbarrier*>(mbarrier)->count(-int(bytes), false);
}

// A map of bytes, as mod.rs writes it.
struct alignas(64) TensorMap {
    const char* base;
    uint64_t swizzle;
    struct { uint64_t extent, stride, tile; } axes[3];
};

inline void tma_copy_tile(void* to, const TensorMap& map, int x, int y, int z, unsigned long long* mbarrier) {
    const auto [along, down, deep] = map.axes;
    if (shared_address(to) % 128 || (uintptr_t(map.base) | down.stride | deep.stride) % 16 || along.tile != map.swizzle) abort();
    const unsigned bytes = along.tile * down.tile * deep.tile;
    for (unsigned at = 0; at < bytes; ++at) {
        const uint64_t i = x + at % along.tile, j = y + at / along.tile % down.tile, k = z + at / along.tile / down.tile;
        const unsigned swizzled = at ^ ((shared_address(to) + at) >> 7 & (map.swizzle / 16 - 1)) << 4;
        static_cast<char*>(to)[swizzled] = i < along.extent && j < down.extent && k < deep.extent ? map.base[i + j * down.stride + k * deep.stride] : 0;
    }
    reinterpret_cast<model::Mbarrier*>(mbarrier)->count(-int(bytes), false);
}

// The manual does not say which lane it is.
inline bool is_elected() { return __shfl_sync(~0u, 5u, 0) == model::lane(); }
inline void fence_async_proxy() {}
inline void tma_prefetch_map(const TensorMap&) {}

inline void tma_prefetch(const void* from, unsigned bytes) {
    if ((uintptr_t(from) | bytes) % 16) abort();
}

inline void mbarrier_arrive(unsigned long long* mbarrier) { reinterpret_cast<model::Mbarrier*>(mbarrier)->count(0, true); }

inline void mbarrier_arrive_remote(int rank, unsigned long long* mbarrier) { mbarrier_arrive(model::in_block(rank, mbarrier)); }

inline unsigned pack_e4m3(float first, float second) {
    auto byte = [](float x) -> unsigned {
        if (x != x) return 0x7f;
        const int exponent = max(ilogbf(min(max(fabsf(x), 0x1p-6f), 448.f)), -6);
        const int units = nearbyintf(ldexpf(min(fabsf(x), 448.f), 3 - exponent));
        return (signbit(x) ? 0x80 : 0) | (8 * (exponent + 6) + units);
    };
    return byte(first) | byte(second) << 8;
}

namespace model {

inline float from_e4m3(uint8_t byte) {
    const int exponent = byte >> 3 & 15, fraction = byte & 7;
    if (exponent == 15 && fraction == 7) return NAN;
    return (byte & 0x80 ? -1 : 1) * (exponent ? ldexpf(8 + fraction, exponent - 10) : ldexpf(fraction, -9));
}

// In FP8, each term of a sum is first cut off 13 bits below the largest.
inline float short_sum(const double* terms, int count) {
    double largest = 0, sum = 0;
    for (int i = 0; i < count; ++i) largest = fmax(largest, fabs(terms[i]));
    const double unit = largest ? ldexp(1, ilogb(largest) - 13) : 1;
    for (int i = 0; i < count; ++i) sum += trunc(terms[i] / unit) * unit;
    return sum;
}

// The first or second 16 bytes of K in a column of B, as the PTX manual's matrix descriptor lays them out.
inline const char* described(uint64_t descriptor, unsigned column, unsigned half) {
    if (descriptor >> 62 != 1 || descriptor >> 49 & 7) abort();
    const unsigned start = (descriptor & 0x3fff) << 4, stride = (descriptor >> 32 & 0x3fff) << 4;
    const unsigned address = start + column / 8 * stride + column % 8 * 128 + 16 * half;
    return shared_memory() - 1024 + (address ^ (address >> 7 & 7) << 4);
}

inline void finish(const Product& product) {
    struct Words { unsigned a[4]; };
    const Exchange<Words> lanes(*reinterpret_cast<const Words*>(product.a));
    const bool is_fp8 = product.kind == Kind::E4M3;
    const int count = is_fp8 ? 16 : product.kind == Kind::TF32 ? 4 : 8;  // elements in 16 bytes
    auto element = [&](const void* at, int k) -> double {
        if (is_fp8) return from_e4m3(static_cast<const uint8_t*>(at)[k]);
        if (product.kind == Kind::TF32) return bit_cast<float>(static_cast<const uint32_t*>(at)[k] & ~0x1fffu);
        return (product.kind == Kind::F16 ? from_f16 : from_bf16)(static_cast<const uint16_t*>(at)[k]);
    };
    double rows[2][2][16];
    for (int at = 0; at < 4 * count; ++at) {
        const int word = at / count, k = at % count;
        rows[word % 2][word / 2][k] = element(&lanes[lane() / 4 * 4 + 4 * k / count].a[word], k % (count / 4));
    }
    for (unsigned at = 0; at < 4 * product.tiles; ++at) {
        float& total = static_cast<float*>(product.d)[at];
        if (!product.adds) total = 0;
        double sum = 0, terms[33] = {total};
        for (int half = 0; half < 2; ++half) {
            const char* b = described(product.b, at / 4 * 8 + lane() % 4 * 2 + at % 2, half);
            for (int k = 0; k < count; ++k) sum += terms[1 + 16 * half + k] = rows[at / 2 % 2][half][k] * element(b, k);
        }
        if (is_fp8) total = short_sum(terms, 33);
        else add_truncating(total, sum);
    }
}

}  // namespace model

// A product reads shared memory as late as it may: when it is waited for.
template <int TILES>
void queue_wgmma(model::Kind kind, bool adds, float (&d)[TILES][4], const unsigned (&a)[4], unsigned long long b) {
    model::Thread& thread = *model::self;
    if (thread.end_product - thread.first_product == model::MOST_PRODUCTS) abort();
    thread.products[thread.end_product++ % model::MOST_PRODUCTS] = {d, {a[0], a[1], a[2], a[3]}, TILES, thread.product_groups, kind, adds, b};
}

template <bool IS_F16, int TILES>
void wgmma(float (&d)[TILES][4], const unsigned (&a)[4], unsigned long long b) {
    queue_wgmma(IS_F16 ? model::Kind::F16 : model::Kind::BF16, true, d, a, b);
}

template <bool ADDS, int TILES>
void wgmma_e4m3(float (&d)[TILES][4], const unsigned (&a)[4], unsigned long long b) {
    queue_wgmma(model::Kind::E4M3, ADDS, d, a, b);
}

template <bool ADDS, int TILES>
void wgmma_tf32(float (&d)[TILES][4], const unsigned (&a)[4], unsigned long long b) {
    queue_wgmma(model::Kind::TF32, ADDS, d, a, b);
}

template <int COUNT> void setmaxnreg_decrease() {}
template <int COUNT> void setmaxnreg_increase() {}

inline void wgmma_fence() {}
inline void wgmma_commit() { ++model::self->product_groups; }

template <int PENDING>
void wgmma_wait() {
    for (model::Thread& thread = *model::self; thread.first_product < thread.end_product; ++thread.first_product) {
        const model::Product& product = thread.products[thread.first_product % model::MOST_PRODUCTS];
        if (product.group + PENDING >= thread.product_groups) break;
        model::finish(product);
    }
    __syncwarp();  // the instruction has read for all lanes
}

template <typename Total>
void pin(Total&) {}

