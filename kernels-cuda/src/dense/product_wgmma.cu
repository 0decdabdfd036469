// The f32 product of product.cu, on Hopper's wgmma. A block takes every gridDim.x-th job, in tiles of 128 x 128.
//
// A producer warpgroup copies A and B to a ring of stages, and splits B into high and low parts, K-major and swizzled
// as wgmma needs. Each of two consumer warpgroups has 64 rows, whose A it splits in registers. While one adds its
// step's products to its sums, which the tensor cores would truncate, the other multiplies.
//
// With g = lane / 4 and t = lane % 4, sums[j][e] is row g + 8 (e / 2) and column 8j + 2t + e % 2 of a warp's 16 rows.

#include "arguments/product_wgmma.cuh"
#include "../hopper.cuh"
#include "product_job.cuh"

constexpr int SIDE = 128, WARPGROUP = 128, CONSUMER_WARPS = SIDE / 16, THREADS = WARPGROUP + 32 * CONSUMER_WARPS;
constexpr int PRODUCER_REGISTERS = 104, CONSUMER_REGISTERS = 200;
// A step's part of K, which fills a swizzled line, and its products for each part of A and B.
constexpr int DEPTH = 32, SLICES = DEPTH / 8;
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
};

static_assert(sizeof(ProductShared) <= SHARED_BYTES, "the planner's size is out of date");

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

struct Consumer {
    ProductShared& shared;
    const int lane = threadIdx.x % 32, t = lane % 4, first_row = (threadIdx.x - WARPGROUP) / 32 * 16 + lane / 4;
    u32 step = 0;
    float sums[SIDE / 8][4], products[SIDE / 8][4] = {};

    // Calls visit(sum, entry of C, whether that exists) on each of this thread's sums.
    template <typename Visit>
    DEVICE void each_entry(const OwnJob& job, const Strides& strides, Visit visit) {
        const int rows = job.a.rows - first_row, columns = job.b.rows - 2 * t;
        auto walk = [&](bool is_whole) {
            float* column = job.c + first_row * strides.row + 2 * t * strides.column;
#pragma unroll
            for (int at = 0; at < SIDE / 4; ++at) {
                const int j = at / 2, odd = at % 2;
                visit(sums[j][odd], column[0], is_whole || (0 < rows && 8 * j + odd < columns));
                visit(sums[j][odd + 2], column[8 * strides.row], is_whole || (8 < rows && 8 * j + odd < columns));
                column += (odd ? 7 : 1) * strides.column;
            }
        };
        // The tensor cores are idle meanwhile, so a whole tile is spared the checks.
        job.a.rows == SIDE&& job.b.rows == SIDE ? walk(true) : walk(false);
    }

    DEVICE void take_step(float sign) {
        mbarrier_wait(&shared.full[step % READY], step / READY % 2);
        const auto& a = shared.stages[step % STAGES].a;
        u32 a_high[SLICES][4], a_low[SLICES][4];
#pragma unroll
        for (int at = 0; at < 4 * SLICES; ++at) {
            const int slice = at / 4, e = at % 4;
            split_tf32(a(first_row + e % 2 * 8, 8 * slice + t + e / 2 * 4), a_high[slice][e], a_low[slice][e]);
        }
        const SplitB& split = shared.split[step % READY];
        const u64 b_high = swizzled_operand(split.high), b_low = swizzled_operand(split.low);
        constexpr int SLICE_PIECES = 2;
        wgmma_fence();
        // The small terms go first, so that truncation costs the least.
        for_each_constant<SLICES>([&](auto slice) {
            wgmma_tf32<(slice.value > 0)>(products, a_low[slice.value], b_high + SLICE_PIECES * slice.value);
            wgmma_tf32<true>(products, a_high[slice.value], b_low + SLICE_PIECES * slice.value);
        });
#pragma unroll
        for (int slice = 0; slice < SLICES; ++slice)
            wgmma_tf32<true>(products, a_high[slice], b_high + SLICE_PIECES * slice);
        wgmma_commit();
        wgmma_wait<0>();
        if (lane == 0) mbarrier_arrive(&shared.empty[step % READY]);
#pragma unroll
        for (int at = 0; at < SIDE / 2; ++at) {
            pin(products[at / 4][at % 4]);
            sums[at / 4][at % 4] = fmaf(sign, products[at / 4][at % 4], sums[at / 4][at % 4]);
        }
        ++step;
    }

    DEVICE void run(const Arguments& args) {
        each_own_job(args, [&](const OwnJob& job) {
            each_entry(job, args.c_strides,
                       [&](float& sum, float& c, bool exists) { sum = exists && args.adds ? c : 0; });
#pragma unroll 1
            for (int left = job.end_k - job.first_k; left > 0; left -= DEPTH)
                take_step(args.negates ? -1 : 1);
            each_entry(job, args.c_strides, [](float& sum, float& c, bool exists) {
                if (exists) c = sum;
            });
        });
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) dense_product_wgmma(const __grid_constant__ Arguments args) {
    ProductShared& shared = *reinterpret_cast<ProductShared*>(shared_memory());
    if (threadIdx.x < READY) {
        mbarrier_init(&shared.full[threadIdx.x], WARPGROUP);
        mbarrier_init(&shared.empty[threadIdx.x], CONSUMER_WARPS);
    }
    if (threadIdx.x == 0) mbarrier_init(&shared.landed, WARPGROUP);
    __syncthreads();  // the mbarriers are ready
    if (threadIdx.x < WARPGROUP) {
        setmaxnreg_decrease<PRODUCER_REGISTERS>();
        Producer{shared}.run(args);
    } else {
        setmaxnreg_increase<CONSUMER_REGISTERS>();
        Consumer{shared}.run(args);
    }
}
