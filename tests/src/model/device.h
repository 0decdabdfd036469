// The CUDA dialect for a C++ compiler: built-in types and functions, and twins of ptx.cuh.

#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define threadIdx (model::self->thread)
#define blockIdx (model::self->block->index)
#define blockDim (model::self->block->size)
#define gridDim (model::self->block->grid)

struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
template <typename T> T min(T a, T b) { return b < a ? b : a; }
template <typename T> T max(T a, T b) { return a < b ? b : a; }

namespace model {

inline unsigned to_bf16(double x) {
    if (x != x) return 0x7fff;
    int exponent;
    frexp(x, &exponent);
    const int last_place = max(exponent - 8, -133);
    return bit_cast<unsigned>(float(ldexp(nearbyint(ldexp(x, -last_place)), last_place))) >> 16;
}

template <typename Operation>
unsigned each_bf16(unsigned a, unsigned b, unsigned c, Operation operation) {
    auto half = [&](int shift) { return to_bf16(operation(from_bf16(a >> shift), from_bf16(b >> shift), from_bf16(c >> shift))); };
    return half(0) | half(16) << 16;
}

inline void mma(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1, float (*widen)(unsigned)) {
    struct Operands { unsigned a[4], b[2]; };
    const Exchange<Operands> lanes({{a[0], a[1], a[2], a[3]}, {b0, b1}});
    Warp& warp = *self->warp;
    if (leads_product()) {
        double left[16][16], right[8][16];
        for (int k = 0; k < 16; ++k) {
            for (int row = 0; row < 16; ++row) left[row][k] = widen(lanes[row % 8 * 4 + k % 8 / 2].a[row / 8 + k / 8 * 2] >> k % 2 * 16);
            for (int column = 0; column < 8; ++column) right[column][k] = widen(lanes[column * 4 + k % 8 / 2].b[k / 8] >> k % 2 * 16);
        }
        for (int at = 0; at < 128; ++at) {
            double sum = 0;
            for (int k = 0; k < 16; ++k) sum += left[at / 8][k] * right[at % 8][k];
            warp.product[at / 8][at % 8] = sum;
        }
    }
    for (int i = 0; i < 4; ++i) add_truncating(d[i], warp.product[lane() / 4 + i / 2 * 8][lane() % 4 * 2 + i % 2]);
}

// Calls add(i, a, b) for each term of this lane's d[i] in a product of 16 x 8 by 8 x 8.
template <typename T, typename Add>
void each_term(const T (&a)[4], const T (&b)[2], Add add) {
    struct Operands { T a[4], b[2]; };
    const Exchange<Operands> lanes({{a[0], a[1], a[2], a[3]}, {b[0], b[1]}});
    for (int i = 0; i < 4; ++i)
        for (int k = 0; k < 8; ++k)
            add(i, lanes[lane() / 4 * 4 + k % 4].a[i / 2 + k / 4 * 2], lanes[(lane() % 4 * 2 + i % 2) * 4 + k % 4].b[k / 4]);
}

inline uint4 ldmatrix(const void* row, bool transposed) {
    if (uintptr_t(row) % 16) abort();
    const Exchange<const uint16_t*> rows(static_cast<const uint16_t*>(row));
    const unsigned g = lane() / 4, t = lane() % 4;
    auto entry = [&](int matrix, int column) -> unsigned { return transposed ? rows[8 * matrix + column][g] : rows[8 * matrix + g][column]; };
    auto word = [&](int matrix) { return entry(matrix, 2 * t) | entry(matrix, 2 * t + 1) << 16; };
    const uint4 loaded = {word(0), word(1), word(2), word(3)};
    pass(self->warp->barrier);  // the instruction reads for all lanes at once
    return loaded;
}

// An mbarrier. Poisoned memory reads as one that expects 4095 arrivals.
struct alignas(8) Mbarrier {
    uint8_t parity;
    int64_t bytes : 24;
    uint64_t arrived : 12, expected : 12;

    void count(int more, bool arrives) {
        if (expected == 4095 || (arrives && arrived == expected)) abort();
        bytes += more, arrived += arrives;
        if (arrived == expected && bytes == 0) arrived = 0, parity ^= 1;
    }
};

}  // namespace model

inline float __uint_as_float(unsigned bits) { return model::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float x) { return model::bit_cast<unsigned>(x); }
inline double __longlong_as_double(long long bits) { return model::bit_cast<double>(bits); }
inline long long __double_as_longlong(double x) { return model::bit_cast<long long>(x); }
inline void atomicMax(unsigned long long* to, unsigned long long value) {
    auto seen = __atomic_load_n(to, __ATOMIC_RELAXED);
    while (seen < value && !__atomic_compare_exchange_n(to, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
}
inline unsigned atomicAdd(unsigned* to, unsigned more) { return __atomic_fetch_add(to, more, __ATOMIC_RELAXED); }
inline unsigned atomicCAS(unsigned* at, unsigned expected, unsigned value) { return __sync_val_compare_and_swap(at, expected, value); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_ACQ_REL); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline void __trap() { abort(); }
inline void __syncthreads() { model::pass(model::self->block->barrier); }
inline bool __syncthreads_or(bool holds) {
    model::Block& block = *model::self->block;
    if (holds) block.last_vote = model::self->votes + 1;
    __syncthreads();
    const bool any = block.last_vote == ++model::self->votes;
    __syncthreads();
    return any;
}
inline void __syncwarp() { model::pass(model::self->warp->barrier); }
template <typename T> T __shfl_sync(unsigned, T value, int from) { return model::Exchange<T>(value)[from]; }
template <typename T> T __shfl_xor_sync(unsigned, T value, int mask) { return model::Exchange<T>(value)[model::lane() ^ mask]; }

inline unsigned __ballot_sync(unsigned, bool holds) {
    const model::Exchange<bool> lanes(holds);
    unsigned bits = 0;
    for (int lane = 0; lane < 32; ++lane) bits |= unsigned(lanes[lane]) << lane;
    return bits;
}
inline bool __any_sync(unsigned mask, bool holds) { return __ballot_sync(mask, holds) != 0; }
template <typename T>
T __reduce_max_sync(unsigned, T value) {
    const model::Exchange<T> lanes(value);
    for (int lane = 0; lane < 32; ++lane) value = max(value, lanes[lane]);
    return value;
}
inline unsigned __reduce_min_sync(unsigned mask, unsigned value) { return ~__reduce_max_sync(mask, ~value); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    unsigned result = 0;
    for (int i = 0; i < 4; ++i) result |= ((uint64_t(high) << 32 | low) >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}

template <typename T>
T* pinned(T* global) { return global; }
template <unsigned MASK>
unsigned select_bits(unsigned ones, unsigned zeros) { return (ones & MASK) | (zeros & ~MASK); }
inline unsigned look_up_bytes(unsigned low, unsigned high, unsigned selectors) {
    if (selectors & 0x8888) abort();
    return __byte_perm(low, high, selectors);
}
inline unsigned high_half(unsigned x) { return x >> 16; }

inline unsigned pack_f16(float first, float second) {
    return model::bit_cast<uint16_t>(_Float16(first)) | unsigned(model::bit_cast<uint16_t>(_Float16(second))) << 16;
}
inline float2 unpack_f16(unsigned pair) { return {model::from_f16(pair), model::from_f16(pair >> 16)}; }
inline unsigned mul_f16(unsigned a, unsigned b) {
    return pack_f16(unpack_f16(a).x * unpack_f16(b).x, unpack_f16(a).y * unpack_f16(b).y);
}
inline unsigned pack_bf16(float first, float second) { return model::to_bf16(first) | model::to_bf16(second) << 16; }
inline unsigned fma_bf16(unsigned a, unsigned b, unsigned c) {
    return model::each_bf16(a, b, c, [](double a, double b, double c) { return a * b + c; });
}
inline unsigned max_bf16(unsigned a, unsigned b) {
    return model::each_bf16(a, b, 0, [](double a, double b, double) { return a != a || a > b ? a : b; });
}
inline unsigned peak_bf16(unsigned a, unsigned b) { return max_bf16(a & 0x7fff7fff, b & 0x7fff7fff); }
inline unsigned clamp_bf16(unsigned x, unsigned limit) {
    return model::each_bf16(x, limit, 0, [](double x, double limit, double) { return x != x || fabs(x) < limit ? x : copysign(limit, x); });
}

// These drop the last bit, so that code which needs full accuracy must refine them.
inline float approximate_rsqrt(float x) { return __uint_as_float(__float_as_uint(1 / sqrtf(x)) & ~1u); }
inline float approximate_reciprocal(float x) { return __uint_as_float(__float_as_uint(1 / x) & ~1u); }

inline void mma_f16(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { model::mma(d, a, b0, b1, model::from_f16); }
inline void mma_bf16(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { model::mma(d, a, b0, b1, model::from_bf16); }
inline void mma_tf32(float (&d)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
    double sums[4] = {};
    auto value = [](unsigned bits) -> double { return __uint_as_float(bits & ~0x1fffu); };
    model::each_term(a, b, [&](int i, unsigned left, unsigned right) { sums[i] += value(left) * value(right); });
    for (int i = 0; i < 4; ++i) model::add_truncating(d[i], sums[i]);
}
inline void mma_f64(double (&d)[4], const double (&a)[4], const double (&b)[2]) {
    model::each_term(a, b, [&](int i, double left, double right) { d[i] = fma(left, right, d[i]); });
}
// Addresses start where they do on a GPU, after the kilobyte that the driver keeps.
inline unsigned shared_address(const void* pointer) { return static_cast<const char*>(pointer) - shared_memory() + 1024; }
inline uint4 ldmatrix(unsigned row) { return model::ldmatrix(shared_memory() + (row - 1024), false); }
inline uint4 ldmatrix_transposed(unsigned row) { return model::ldmatrix(shared_memory() + (row - 1024), true); }

// The destination is poisoned at once and filled as late as is allowed.
template <int BYTES>
void cp_async_padded(void* to, const void* from, unsigned bytes) {
    model::Thread& thread = *model::self;
    if ((uintptr_t(to) | uintptr_t(from)) % BYTES || bytes > BYTES || thread.end_copy - thread.first_copy == model::MOST_COPIES) abort();
    memset(to, 0, BYTES);
    memset(to, 0xff, bytes);
    thread.copies[thread.end_copy++ % model::MOST_COPIES] = {to, from, thread.groups, bytes};
}
inline void cp_async(unsigned to, const void* from) { cp_async_padded<16>(shared_memory() + (to - 1024), from, 16); }
inline void cp_async_if(bool wanted, void* to, const void* from) {
    if (wanted) cp_async_padded<16>(to, from, 16);
}

inline void cp_async_commit() { ++model::self->groups; }
template <int PENDING>
void cp_async_wait() {
    for (model::Thread& thread = *model::self; thread.first_copy < thread.end_copy; ++thread.first_copy) {
        const model::Copy& copy = thread.copies[thread.first_copy % model::MOST_COPIES];
        if (copy.group + PENDING >= thread.groups) break;
        memcpy(copy.to, copy.from, copy.bytes);
    }
}

inline void prefetch_l2(const void*) {}

inline void store_letter(uint4* to, uint4 letter) {
    *to = letter;
    for (; model::awaiting_mail; model::awaiting_mail = model::awaiting_mail->next_awaiting) model::awaiting_mail->has_mail = 1;
}
inline uint4 load_letter(const uint4* from) { return *from; }
inline void let_others_run() {
    model::Thread& thread = *model::self;
    thread.has_mail = 0, thread.next_awaiting = model::awaiting_mail, model::awaiting_mail = &thread;
    model::sleep_while(thread.has_mail, 0);
}

inline int cluster_rank() { return model::self->block->rank; }
inline unsigned cluster_index() { return blockIdx.x / model::self->block->cluster_size; }
inline int cluster_size() { return model::self->block->cluster_size; }
inline void cluster_arrive() { model::self->cluster_phase = model::self->block->cluster_barrier->arrive(); }
inline void cluster_wait() { model::sleep_while(model::self->block->cluster_barrier->phase, model::self->cluster_phase); }

inline void mbarrier_init(unsigned long long* mbarrier, unsigned arrivals = 1) { *reinterpret_cast<model::Mbarrier*>(mbarrier) = {0, 0, 0, arrivals}; }
inline void mbarrier_expect_bytes(unsigned long long* mbarrier, unsigned bytes) { reinterpret_cast<model::Mbarrier*>(mbarrier)->count(bytes, true); }
inline void mbarrier_wait(unsigned long long* mbarrier, unsigned parity) {
    model::sleep_while(reinterpret_cast<model::Mbarrier*>(mbarrier)->parity, parity);
}

namespace model {

// Where `place` lies in the shared memory of block `rank` of the cluster.
template <typename T>
T* in_block(int rank, T* place) {
    const Block* own = self->block;
    if (unsigned(rank) >= own->cluster_size) abort();
    return reinterpret_cast<T*>(uintptr_t(place) + ((own - own->rank + rank)->shared - own->shared));
}

}  // namespace model

inline void store_remote(int rank, void* to, unsigned long long* mbarrier, uint4 value) {
    memcpy(model::in_block(rank, to), &value, 16);
    reinterpret_cast<model::Mbarrier*>(model::in_block(rank, mbarrier))->count(-16, false);
}

