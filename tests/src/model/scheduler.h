
// Runs one cluster of the kernel ENTRY, with a fiber for each thread.

#include <setjmp.h>
#include <ucontext.h>

namespace model {

constexpr size_t STACK_BYTES = 64 << 10, SHARED_GUARD = 4096;

struct Fiber : Thread {
    jmp_buf resume;  // ucontext only starts a fiber: its switches make a system call each
    bool started, ended;
};

static thread_local jmp_buf scheduler;
static thread_local const void* arguments;

static void sleep_while(const uint8_t& word, unsigned seen) {
    if (word != seen) return;
    Fiber* fiber = static_cast<Fiber*>(self);
    fiber->watched = &word, fiber->seen = seen;
    if (!_setjmp(fiber->resume)) _longjmp(scheduler, 1);
}

template <typename Arguments>
void call(void (*kernel)(Arguments)) {
    struct __attribute__((packed)) Unaligned { char bytes[sizeof(Arguments)]; };
    kernel(bit_cast<Arguments>(*static_cast<const Unaligned*>(arguments)));
}

template <typename Arguments>
constexpr size_t argument_bytes(void (*)(Arguments)) { return sizeof(Arguments); }

static void start() {
    call(ENTRY);
    static_cast<Fiber*>(self)->ended = true;
    _longjmp(scheduler, 1);
}

// Runs `fiber` until it sleeps or ends. Returns whether it could run at all.
__attribute__((noinline)) static bool advance(Fiber& fiber, char* stack) {
    if (fiber.ended || (fiber.started && *fiber.watched == fiber.seen)) return false;
    self = &fiber;
    if (_setjmp(scheduler)) return true;
    if (fiber.started) _longjmp(fiber.resume, 1);
    static thread_local ucontext_t context;
    if (!context.uc_stack.ss_sp) getcontext(&context);
    fiber.started = true;
    fiber.copies = reinterpret_cast<Copy*>(stack);
    context.uc_stack = {stack, 0, STACK_BYTES};
    makecontext(&context, start, 0);
    setcontext(&context);
    abort();
}

}  // namespace model

extern "C" __attribute__((visibility("default"))) unsigned argument_words() { return model::argument_bytes(ENTRY) / 8; }

// `sizes` is the grid, the threads of a block, the blocks of a cluster, the shared bytes and the words
// of arguments. Returns whether every thread ended, with shared memory's surroundings untouched.
extern "C" __attribute__((visibility("default")))
bool run_cluster(const void* packed, const unsigned* sizes, unsigned x, unsigned y, unsigned z) {
    using namespace model;
    const unsigned threads = sizes[3], count = sizes[4], all = threads * count;
    const unsigned warp_count = (all + MODEL_LANES - 1) / MODEL_LANES;
    if (argument_bytes(ENTRY) != 8 * sizes[6]) return false;
    const size_t shared_stride = (sizes[5] + SHARED_GUARD) / 128 * 128;
    char* shared = static_cast<char*>(memset(aligned_alloc(128, count * shared_stride), 0xff, count * shared_stride));
    Block* blocks = new Block[count];
    Warp* warps = new Warp[warp_count]();
    Fiber* fibers = new Fiber[all]();
    // Kept from call to call, since fresh pages would cost more than most kernels.
    static thread_local struct Stacks {
        char* memory;
        unsigned count;
        ~Stacks() { free(memory); }
    } stacks;
    if (all > stacks.count) free(stacks.memory), stacks.memory = static_cast<char*>(malloc((stacks.count = all) * STACK_BYTES));
    Barrier cluster_barrier = {all};
    for (unsigned rank = 0; rank < count; ++rank) {
        blocks[rank] = {{x + rank, y, z}, {threads, 1, 1}, {sizes[0], sizes[1], sizes[2]}, rank, count,
                        shared + rank * shared_stride, {threads}, &cluster_barrier};
    }
    for (unsigned i = 0; i < all; ++i) {
        fibers[i].thread = {i % threads, 0, 0}, fibers[i].block = &blocks[i / threads], fibers[i].warp = &warps[i / MODEL_LANES];
        ++warps[i / MODEL_LANES].barrier.expected;
    }
    arguments = packed, awaiting_mail = nullptr;

    // Sweeps alternate in direction, so that a missing barrier shows whichever warp it should hold back.
    bool backwards = false;
    for (bool progress = true; progress; backwards = !backwards) {
        progress = false;
        for (unsigned turn = 0; turn < warp_count; ++turn) {
            const unsigned first = MODEL_LANES * (backwards ? warp_count - 1 - turn : turn);
            for (bool ran = true; ran; progress |= ran) {
                ran = false;
                for (unsigned i = first; i < first + MODEL_LANES && i < all; ++i) ran |= advance(fibers[i], stacks.memory + i * STACK_BYTES);
            }
        }
    }

    bool right = true;
    for (unsigned i = 0; i < all; ++i) right &= fibers[i].ended;
    for (size_t at = 0; at < count * shared_stride; ++at) right &= at % shared_stride < sizes[5] || shared[at] == char(0xff);
    delete[] fibers, delete[] warps, delete[] blocks;
    free(shared);
    return right;
}
