// What the f32 products on wgmma and tcgen05 share. A block takes every gridDim.x-th job, in tiles of 128 x 128.
//
// Its first warpgroup, the producer, copies A and B to a ring of stages, and splits B into high and low parts, K-major
// and swizzled as the tensor cores need. The kernel's arguments must come first.
#pragma once

#include "../hopper.cuh"
#include "product_job.cuh"

constexpr int SIDE = 128, WARPGROUP = 128;
// A step's part of K, which fills a swizzled line, and its products for each part of A and B.
constexpr int DEPTH = 32, SLICES = DEPTH / 8;
// The pieces of 16 bytes that a product takes of a line.
constexpr int SLICE_PIECES = 2;
// The steps whose copies are in flight, and those that have been split and are with the consumers.
constexpr int LOADING = 2, READY = 2, STAGES = LOADING + READY;

using OwnJob = Job<SIDE, DEPTH, WARPGROUP>;

struct SplitB {
    uint4 high[SIDE][DEPTH / 4], low[SIDE][DEPTH / 4];
};

struct ProductShared {
    SplitB split[READY];
    OwnJob::Stage stages[STAGES];
    u64 full[READY], empty[READY];
    u64 landed;  // every producer's copies for a step
    // On tcgen05: the consumers have split a step's A into tensor memory, which is at `columns`.
    u64 a_is_split[READY];
    u32 columns;
};

static_assert(sizeof(ProductShared) <= SHARED_BYTES, "the planner's size is out of date");

// A step's stage and split B are free after so many `releases`. The block must meet before it uses these.
DEVICE void init_ring(ProductShared& shared, u32 releases) {
    if (threadIdx.x < READY) {
        mbarrier_init(&shared.full[threadIdx.x], WARPGROUP);
        mbarrier_init(&shared.empty[threadIdx.x], releases);
    }
    if (threadIdx.x == 0) mbarrier_init(&shared.landed, WARPGROUP);
}

// Calls work(job) on each of this block's jobs.
template <typename Work>
DEVICE void each_own_job(const Arguments& args, Work work) {
#pragma unroll 1
    for (u32 index = blockIdx.x; index < args.jobs; index += gridDim.x)
        work(OwnJob::numbered(args, index));
}

// Steps are counted over all of the block's jobs, so the next job is loaded while the last is being stored.
struct Producer {
    ProductShared& shared;
    u32 step = 0;  // the next to be loaded

    // Frees this step's stage, and the room for splitting the one that is about to land.
    DEVICE void wait_for_room() const {
        if (step >= STAGES) mbarrier_wait(&shared.empty[step % READY], (step - STAGES) / READY % 2);
    }

    // Ends this step's copies, and hands the oldest step in flight to the consumers. A thread has one column of B.
    DEVICE void advance() {
        cp_async_commit();
        if (++step <= LOADING) return;
        const u32 oldest = step - 1 - LOADING, column = threadIdx.x;
        cp_async_wait<LOADING>();
        mbarrier_arrive(&shared.landed);
        mbarrier_wait(&shared.landed, oldest % 2);
        const auto& b = shared.stages[oldest % STAGES].b;
        SplitB& split = shared.split[oldest % READY];
        float values[DEPTH];
#pragma unroll
        for (int k = 0; k < DEPTH; ++k)
            values[k] = b(column, k);
#pragma unroll
        for (int piece = 0; piece < DEPTH / 4; ++piece) {
            uint4 high, low;
            split_tf32(values[4 * piece], high.x, low.x);
            split_tf32(values[4 * piece + 1], high.y, low.y);
            split_tf32(values[4 * piece + 2], high.z, low.z);
            split_tf32(values[4 * piece + 3], high.w, low.w);
            split.high[column][piece ^ column % 8] = high;
            split.low[column][piece ^ column % 8] = low;
        }
        fence_async_proxy();
        mbarrier_arrive(&shared.full[oldest % READY]);
    }

    // A thread asks L2 for one contiguous line of the tile, which the consumers will soon start from.
    DEVICE static void prefetch_c(const OwnJob& job, const Strides& strides) {
        constexpr int CACHE_LINE = 128 / sizeof(float);
        const bool by_rows = strides.column < strides.row;
        const int lines = by_rows ? job.a.rows : job.b.rows, length = by_rows ? job.b.rows : job.a.rows;
        const i64 along = by_rows ? strides.column : strides.row, across = by_rows ? strides.row : strides.column;
        for (int at = 0; at < length && threadIdx.x < lines; at += CACHE_LINE)
            prefetch_l2(job.c + threadIdx.x * across + at * along);
    }

    DEVICE void run(const Arguments& args) {
        each_own_job(args, [&](const OwnJob& job) {
            if (args.adds) prefetch_c(job, args.c_strides);
#pragma unroll 1
            for (i64 k = job.first_k; k < job.end_k; k += DEPTH) {
                wait_for_room();
                job.load(shared.stages[step % STAGES], k, job.end_k);
                advance();
            }
        });
#pragma unroll 1
        for (int left = 0; left < LOADING; ++left) {
            wait_for_room();
            advance();
        }
    }
};
