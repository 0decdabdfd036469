// What the software models share: threads that meet at barriers, in groups of MODEL_LANES that can exchange values.

// This leaves out libstdc++'s special functions, which take longer to parse than most kernels do to compile.
#define _GLIBCXX_BITS_SPECFUN_H
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define SOFTWARE_MODEL

struct uint3 { unsigned x, y, z; };

namespace model {

template <typename To, typename From>
To bit_cast(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// Opens when `expected` threads have arrived, and counts its openings in `phase`.
struct Barrier {
    unsigned expected, arrived;
    uint8_t phase;

    unsigned arrive() {
        const unsigned mine = phase;
        if (++arrived == expected) arrived = 0, ++phase;
        return mine;
    }
};

struct Warp {
    Barrier barrier;
    alignas(16) char posted[2][MODEL_LANES][80];  // [phase % 2][lane]
    float product[16][16];
    unsigned products;
};

struct Block {
    uint3 index, size, grid;
    unsigned rank, cluster_size;
    char* shared;
    Barrier barrier;
    Barrier* cluster_barrier;
    unsigned last_vote;
};

struct Copy { void* to; const void* from; unsigned group, bytes; };
constexpr unsigned MOST_COPIES = 512;

// A warpgroup product that has not been waited for.
enum class Kind { BF16, F16, E4M3, TF32 };
struct Product { void* d; unsigned a[4], tiles, group; Kind kind; bool adds; uint64_t b; };
constexpr unsigned MOST_PRODUCTS = 16;

struct Thread {
    uint3 thread;
    Block* block;
    Warp* warp;
    const uint8_t* watched;  // it sleeps while this equals `seen`
    unsigned seen, votes, cluster_phase, groups, first_copy, end_copy;
    Copy* copies;
    Product products[MOST_PRODUCTS];
    unsigned mma_count, product_groups, first_product, end_product;
    uint8_t has_mail;
    Thread* next_awaiting;
};

static thread_local Thread *self, *awaiting_mail;

// Lets other threads run until `word` differs from `seen`.
static void sleep_while(const uint8_t& word, unsigned seen);

inline void pass(Barrier& barrier) { sleep_while(barrier.phase, barrier.arrive()); }
inline unsigned lane() { return self->thread.x % MODEL_LANES; }

// Every lane posts a value, and may then read those of the others.
template <typename T>
struct Exchange {
    unsigned phase = self->warp->barrier.phase;

    explicit Exchange(const T& value) {
        static_assert(sizeof(T) <= 80, "");
        memcpy(self->warp->posted[phase % 2][lane()], &value, sizeof(T));
        pass(self->warp->barrier);
    }
    const T& operator[](unsigned from) const { return *reinterpret_cast<const T*>(self->warp->posted[phase % 2][from % MODEL_LANES]); }
};

inline float from_f16(unsigned bits) { return bit_cast<_Float16>(uint16_t(bits)); }
inline float from_bf16(unsigned bits) { return bit_cast<float>(bits << 16); }

// Matrix units may not round their sums to nearest.
inline void add_truncating(float& total, double more) {
    const double exact = total + more;
    total = exact;
    if (isfinite(total) && fabs(total) > fabs(exact)) total = nextafterf(total, 0);
}

// Whether this lane is the first to reach the warp's next matrix product, which it then makes for all.
inline bool leads_product() { return self->warp->products == self->mma_count++ && ++self->warp->products; }

}  // namespace model

inline char* shared_memory() { return model::self->block->shared; }
