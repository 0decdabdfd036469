// Twins of hopper.cuh.

// A block's window starts after the kilobyte that the driver keeps.
inline unsigned shared_address(const void* pointer) { return static_cast<const char*>(pointer) - shared_memory() + 1024; }

// It lands as early as it may, so that a slot refilled too soon spoils the products that still need it.
inline void tma_copy(void* to, const void* from, unsigned bytes, unsigned long long* mbarrier) {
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

inline void tma_prefetch_map(const TensorMap&) {}

inline void tma_prefetch(const void* from, unsigned bytes) {
    if ((uintptr_t(from) | bytes) % 16) abort();
}

inline void mbarrier_arrive(unsigned long long* mbarrier) { reinterpret_cast<model::Mbarrier*>(mbarrier)->count(0, true); }

namespace model {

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
    constexpr int count = 8;  // elements in 16 bytes
    auto element = [&](const void* at, int k) -> double {
        return (product.is_f16 ? from_f16 : from_bf16)(static_cast<const uint16_t*>(at)[k]);
    };
    double rows[2][2][16];
    for (int at = 0; at < 4 * count; ++at) {
        const int word = at / count, k = at % count;
        rows[word % 2][word / 2][k] = element(&lanes[lane() / 4 * 4 + 4 * k / count].a[word], k % (count / 4));
    }
    for (unsigned at = 0; at < 4 * product.tiles; ++at) {
        double sum = 0;
        for (int half = 0; half < 2; ++half) {
            const char* b = described(product.b, at / 4 * 8 + lane() % 4 * 2 + at % 2, half);
            for (int k = 0; k < count; ++k) sum += rows[at / 2 % 2][half][k] * element(b, k);
        }
        add_truncating(static_cast<float*>(product.d)[at], sum);
    }
}

}  // namespace model

// A product reads shared memory as late as it may: when it is waited for.
template <bool IS_F16, int TILES>
void wgmma(float (&d)[TILES][4], const unsigned (&a)[4], unsigned long long b) {
    model::Thread& thread = *model::self;
    if (thread.end_product - thread.first_product == model::MOST_PRODUCTS) abort();
    thread.products[thread.end_product++ % model::MOST_PRODUCTS] = {d, {a[0], a[1], a[2], a[3]}, TILES, thread.product_groups, IS_F16, b};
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

