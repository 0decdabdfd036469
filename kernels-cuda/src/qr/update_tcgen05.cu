// Applies a run of block reflectors to four strips at once on tcgen05: C -= V (T^T (V^T C)), in three f16 products
// each.
//
// It stands in for a launch of strip.cu that only updates, and leaves H and scratch as that would. A worker has one
// column of C, which takes the long side of both products. The rows stream through the pipeline in chunks of 32, twice
// for each block: to project, and then to subtract. The CLUSTER blocks of a cluster take every CLUSTER-th chunk, so no
// entry of C is ever touched by two threads.
//
// Published tiles of V are already the tensor cores' matrices of 8 x 16 bytes, for either product. The cores truncate
// as they add, so each chunk's product starts from zero, in the columns of its slot.

#include "arguments/update_tcgen05.cuh"
#include "factoring.cuh"
#include "../hopper.cuh"
#include "../blackwell.cuh"
#include "../tcgen05_pipeline.cuh"

constexpr int CHUNK = 32;

// 32 values for each worker, in f16: [high, low][8 values][worker].
using Parts = uint4[2][4][WORKERS];

struct UpdateShared {
    Parts c[STAGES], y;
    char v[STAGES][2][TILE_BYTES];
#if CLUSTER > 1
    float4 shares[2][CLUSTER][WIDTH / 4][WORKERS];
#endif
    Signals signals;
};

static_assert(sizeof(UpdateShared) == SHARED_BYTES && STAGES * CHUNK <= COLUMNS, "the planner's sizes are out of date");

// The row of a chunk that is in place k of the published tiles.
constexpr int row_at(int k) { return k / 16 * 16 + k % 8 / 2 * 4 + k / 8 % 2 * 2 + k % 2; }

template <typename Value>
DEVICE void store_parts(Parts& to, Value value) {
#pragma unroll
    for (int k = 0; k < 32; k += 8) {
        const Split a = split(value(k), value(k + 1)), b = split(value(k + 2), value(k + 3));
        const Split c = split(value(k + 4), value(k + 5)), d = split(value(k + 6), value(k + 7));
        to[0][k / 8][threadIdx.x] = make_uint4(a.high, b.high, c.high, d.high);
        to[1][k / 8][threadIdx.x] = make_uint4(a.low, b.low, c.low, d.low);
    }
}

// A worker's column of A or H, of which it has `rows`: none, if it lies beyond the edge.
struct Column {
    float* first;
    i64 stride;
    int rows;

    DEVICE bool has_vectors(int chunk) const {
        return stride == 1 && u64(first) % 16 == 0 && CHUNK * (chunk + 1) <= rows;
    }

    DEVICE void load(float (&x)[CHUNK], int chunk) const {
        const float* from = first + CHUNK * chunk * stride;
        if (has_vectors(chunk)) {
#pragma unroll
            for (int i = 0; i < CHUNK; i += 4) {
                const float4 four = *reinterpret_cast<const float4*>(from + i);
                x[i] = four.x;
                x[i + 1] = four.y;
                x[i + 2] = four.z;
                x[i + 3] = four.w;
            }
        } else {
#pragma unroll
            for (int i = 0; i < CHUNK; ++i, from += stride)
                x[i] = CHUNK * chunk + i < rows ? *from : 0;
        }
    }

    DEVICE void store(const float (&x)[CHUNK], int chunk) const {
        float* to = first + CHUNK * chunk * stride;
        if (has_vectors(chunk)) {
#pragma unroll
            for (int i = 0; i < CHUNK; i += 4)
                *reinterpret_cast<float4*>(to + i) = make_float4(x[i], x[i + 1], x[i + 2], x[i + 3]);
        } else {
#pragma unroll
            for (int i = 0; i < CHUNK; ++i, to += stride)
                if (CHUNK * chunk + i < rows) *to = x[i];
        }
    }
};

struct Update {
    const Arguments& args;
    UpdateShared& shared = *reinterpret_cast<UpdateShared*>(shared_memory());
    const Tcgen05Pipeline pipeline{shared.signals};
    const u32 rank = blockIdx.x % CLUSTER, job = blockIdx.x / CLUSTER, groups = (args.strips + 3) / 4;
    const i64 matrix = job / groups;
    const int tiles = (args.m + 15) / 16, chunks = (tiles + 1) / 2;
    const char* const reflectors = reflectors_of(args, matrix);
    u32 turn = 0, round = 0;

    // This block's first chunk that block reflector `block` meets.
    DEVICE int first_chunk(int block) const { return block + (rank - block) % CLUSTER; }
    DEVICE int tiles_of(int chunk) const { return min(2, tiles - 2 * chunk); }
    DEVICE const char* published(int block) const { return reflectors + reflector_offset(block, tiles); }

    // Calls visit(block, subtracts, chunk) in each turn.
    template <typename Visit>
    DEVICE void each_turn(Visit visit) {
        for (int pass = 2 * args.first_block; pass < 2 * args.end_block; ++pass)
            for (int chunk = first_chunk(pass / 2); chunk < chunks; chunk += CLUSTER, ++turn)
                visit(pass / 2, pass % 2, chunk);
    }

    DEVICE void feed() {
        each_turn([&](int block, bool, int chunk) {
            const u32 bytes = tiles_of(chunk) * TILE_BYTES;
            tma_copy(shared.v[turn % STAGES], published(block) + T_BYTES + 2 * (chunk - block) * TILE_BYTES, bytes,
                     pipeline.feed(turn, bytes));
        });
    }

    DEVICE void issue() {
        each_turn([&](int, bool subtracts, int chunk) {
            pipeline.multiply(turn, [&] {
                const u32 slot = turn % STAGES, d = pipeline.columns + CHUNK * slot;
                // The small terms go first, so that truncation costs the least.
                for (int term = 0; term < 3; ++term) {
                    for (int tile = 0; tile < tiles_of(chunk); ++tile) {
                        const char* v = shared.v[slot][tile] + 256 * (term == 1);
                        auto own = [&](const Parts& parts, int half) {
                            return operand(parts[term == 0][2 * half], 16 * WORKERS, 128);
                        };
                        if (!subtracts)
                            tcgen05_mma_f16(d, own(shared.c[slot], tile), operand(v, 128, 512),
                                            f16_instruction(WIDTH, false), term + tile > 0);
                        for (int half = 0; half < 2 && subtracts; ++half)
                            tcgen05_mma_f16(d + 16 * tile, own(shared.y, half), operand(v + 1024 * half, 512, 128),
                                            f16_instruction(16, true), term + half > 0);
                    }
                }
            });
        });
    }

    // Takes a worker through the turns of one pass: fill(chunk) before each product, and use(chunk, result) after.
    template <typename Fill, typename Use>
    DEVICE void pass(int block, Fill fill, Use use) {
        const int first = first_chunk(block), count = (chunks - first + CLUSTER - 1) / CLUSTER;
#pragma unroll 1
        for (int i = 0; i < count + STAGES; ++i) {
            if (i >= STAGES) {
                float result[4][8];
                pipeline.await_products(turn + i - STAGES);
#pragma unroll
                for (int part = 0; part < 4; ++part)
                    pipeline.read(result[part], (turn + i) % STAGES * CHUNK + 8 * part);
                use(first + (i - STAGES) * CLUSTER, result);
            }
            if (i < count) {
                fill(first + i * CLUSTER, (turn + i) % STAGES);
                pipeline.hand_over(turn + i);
            }
        }
        turn += count;
    }

    // Combines each worker's `x` over the cluster, in one order for all. Two buffers suffice: no block can send round
    // r + 2 before every worker has sent round r + 1, and so has read round r.
    template <typename Combine>
    DEVICE void share(float (&x)[WIDTH], Combine combine) {
#if CLUSTER > 1
        auto& shares = shared.shares[round % 2];
        u64* mbarrier = &shared.signals.cluster_mbarriers[round % 2];
        for (int peer = 0; peer < CLUSTER; ++peer) {
#pragma unroll
            for (int i = 0; i < WIDTH; i += 4)
                store_remote(peer, &shares[rank][i / 4][threadIdx.x], mbarrier,
                             bits_of(make_float4(x[i], x[i + 1], x[i + 2], x[i + 3])));
        }
        if (threadIdx.x == 0) mbarrier_expect_bytes(mbarrier, sizeof(shares));
        mbarrier_wait(mbarrier, round++ / 2 % 2);
#pragma unroll
        for (int i = 0; i < WIDTH; ++i)
            x[i] = 0;
        for (int peer = 0; peer < CLUSTER; ++peer) {
#pragma unroll
            for (int i = 0; i < WIDTH; i += 4) {
                const float4 more = shares[peer][i / 4][threadIdx.x];
                x[i] = combine(x[i], more.x);
                x[i + 1] = combine(x[i + 1], more.y);
                x[i + 2] = combine(x[i + 2], more.z);
                x[i + 3] = combine(x[i + 3], more.w);
            }
        }
#endif
    }

    // Copies `a` to `h` times a power of two, and returns its exponent.
    DEVICE int scale(const Column& a, const Column& h) {
        float x[CHUNK], largest[WIDTH] = {};
        for (int chunk = rank; chunk < chunks; chunk += CLUSTER) {
            a.load(x, chunk);
#pragma unroll
            for (int i = 0; i < CHUNK; ++i)
                largest[0] = fmaxf(largest[0], fabsf(x[i]));
        }
        share(largest, Largest{});
        const int exponent = exponent_below(args.top_exponent, __float_as_uint(largest[0]));
        for (int chunk = rank; chunk < chunks; chunk += CLUSTER) {
            a.load(x, chunk);
#pragma unroll
            for (int i = 0; i < CHUNK; ++i)
                x[i] = scale_by(x[i], exponent);
            h.store(x, chunk);
        }
        return exponent;
    }

    // Stores Y = T^T W, where `w` has the scale of V.
    DEVICE void multiply_by_t(const float (&w)[WIDTH], int block) const {
        const uint4* fragments = reinterpret_cast<const uint4*>(published(block));
        store_parts(shared.y, [&](int j) {
            float sum = 0;
#pragma unroll
            for (int i = 0; i < WIDTH; i += 2) {
                if (i > j) continue;
                const uint4 t = fragments[32 * t_fragment(i / 16, j / 8) + j % 8 * 4 + i % 8 / 2];
                const float2 high = unpack_f16(i % 16 < 8 ? t.x : t.y), low = unpack_f16(i % 16 < 8 ? t.z : t.w);
                sum = fmaf(w[i], high.x + low.x, fmaf(w[i + 1], high.y + low.y, sum));
            }
            return sum * (1 / (FACTOR_SCALE * FACTOR_SCALE));
        });
    }

    DEVICE void work() {
        const i64 strip = job % groups * 4 + pipeline.warp,
                  column = WIDTH * (args.first_strip + strip * args.strip_step) + threadIdx.x % 32;
        const int rows = strip < args.strips && column < args.n ? args.m : 0;
        const Column h = {args.h.get() + matrix * args.h_strides.matrix + column * args.h_strides.column,
                          args.h_strides.row, rows};
        int exponent = 0;
        if (args.first_block == 0) {
            exponent = scale(
                {const_cast<float*>(args.a.get()) + matrix * args.a_strides.matrix + column * args.a_strides.column,
                 args.a_strides.row, rows},
                h);
            if (rank == 0 && strip < args.strips) exponents_of(args, matrix)[column] = exponent;
        } else if (strip < args.strips) {
            exponent = exponents_of(args, matrix)[column];
        }
#pragma unroll 1
        for (int block = args.first_block; block < args.end_block; ++block) {
            float w[WIDTH] = {}, x[CHUNK];
            pass(
                block,
                [&](int chunk, int slot) {
                    h.load(x, chunk);
                    store_parts(shared.c[slot], [&](int k) { return x[row_at(k)]; });
                },
                [&](int, const float (&share)[4][8]) {
#pragma unroll
                    for (int i = 0; i < WIDTH; ++i)
                        w[i] += share[i / 8][i % 8];
                });
            share(w, Sum{});
            multiply_by_t(w, block);
            pass(
                block, [](int, int) {},
                [&](int chunk, const float (&change)[4][8]) {
                    h.load(x, chunk);
#pragma unroll
                    for (int k = 0; k < CHUNK; ++k)
                        x[row_at(k)] -= change[k / 8][k % 8] * (1 / FACTOR_SCALE);
                // These rows of R are now finished.
#pragma unroll
                    for (int i = 0; i < CHUNK && chunk == block; ++i)
                        x[i] = scale_by(x[i], -exponent);
                    h.store(x, chunk);
                });
        }
    }
};

extern "C" __global__ void __launch_bounds__(PIPELINE_THREADS)
    qr_update_tcgen05(const __grid_constant__ Arguments args) {
    Update update{args};
    update.pipeline.run([&] { update.work(); }, [&] { update.feed(); }, [&] { update.issue(); });
    leave_cluster();
}
