// The f32 product of product.cu, on the B200's tcgen05.
//
// A thread of each of two consumer warpgroups has one row of the tile, which is a lane of tensor memory. It splits half
// of that row's A into high and low parts there, and then adds the last step's products, which the tensor cores would
// truncate, to its sums for half the columns. Meanwhile the MMA thread multiplies.
//
//   tensor memory    products [READY] [SIDE]  |  A [READY] [high, low] [DEPTH]

#include "arguments/product_tcgen05.cuh"
#include "product_ring.cuh"
#include "../tcgen05.cuh"

constexpr int CONSUMERS = 2 * WARPGROUP, MMA_WARP = (WARPGROUP + CONSUMERS) / 32, THREADS = 32 * (MMA_WARP + 1);
constexpr int TMEM_COLUMNS = 512;

// A step's places in tensor memory.
struct StepColumns {
    u32 products, a_high, a_low;

    DEVICE StepColumns(u32 first, u32 step)
        : products(first + step % READY * SIDE),
          a_high(first + READY * SIDE + step % READY * 2 * DEPTH),
          a_low(a_high + DEPTH) {}
};

DEVICE void issue(const Arguments& args, ProductShared& shared) {
    u32 step = 0;
    each_own_job(args, [&](const OwnJob& job) {
        const u32 instruction = tf32_instruction(product_rows(job.b.rows));
#pragma unroll 1
        for (int left = job.end_k - job.first_k; left > 0; left -= DEPTH, ++step) {
            const StepColumns at(shared.columns, step);
            const SplitB& split = shared.split[step % READY];
            const u64 b_high = swizzled_slice(split.high), b_low = swizzled_slice(split.low);
            auto multiply = [&](u32 a, u64 b, int slice, bool adds) {
                tcgen05_mma_tf32(at.products, a + 8 * slice, b + SLICE_PIECES * slice, instruction, adds);
            };
            mbarrier_wait(&shared.full[step % READY], step / READY % 2);
            mbarrier_wait(&shared.a_is_split[step % READY], step / READY % 2);
            tcgen05_fence_after_sync();
            // The small terms go first, so that truncation costs the least.
#pragma unroll
            for (int slice = 0; slice < SLICES; ++slice) {
                multiply(at.a_low, b_high, slice, slice > 0);
                multiply(at.a_high, b_low, slice, true);
            }
#pragma unroll
            for (int slice = 0; slice < SLICES; ++slice)
                multiply(at.a_high, b_high, slice, true);
            tcgen05_commit(&shared.empty[step % READY]);
        }
    });
}

// It hands over a step only after it has added the products of two steps before, so their columns need no mbarrier.
struct Consumer {
    static constexpr int COLUMNS = SIDE / 2;

    ProductShared& shared;
    const int row = threadIdx.x % WARPGROUP, half = threadIdx.x / WARPGROUP - 1;
    const u32 own_lanes = shared.columns + (row / 32 * 32 << 16);
    u32 step = 0;
    float sums[COLUMNS];

    DEVICE void split_a() {
        mbarrier_wait(&shared.full[step % READY], step / READY % 2);
        __syncwarp();
        const StepColumns to(own_lanes, step);
#pragma unroll
        for (int slice = 0; slice < SLICES / 2; ++slice) {
            const int k = 8 * (half * SLICES / 2 + slice);
            u32 high[8], low[8];
#pragma unroll
            for (int e = 0; e < 8; ++e)
                split_tf32(shared.stages[step % STAGES].a(row, k + e), high[e], low[e]);
            tmem_store(to.a_high + k, high);
            tmem_store(to.a_low + k, low);
        }
        tmem_wait_for_stores();
        tcgen05_fence_before_sync();
        mbarrier_arrive(&shared.a_is_split[step++ % READY]);
    }

    DEVICE void add_products(u32 of_step, float sign) {
        mbarrier_wait(&shared.empty[of_step % READY], of_step / READY % 2);
        __syncwarp();
        tcgen05_fence_after_sync();
#pragma unroll
        for (int first = 0; first < COLUMNS; first += 8) {
            float products[8];
            tmem_load(products, StepColumns(own_lanes, of_step).products + half * COLUMNS + first);
#pragma unroll
            for (int e = 0; e < 8; ++e)
                sums[first + e] = fmaf(sign, products[e], sums[first + e]);
        }
    }

    // Four lanes trade their entries, so that each stores four rows of one column. `c` is the thread's first entry.
    DEVICE void store_vectors(float* c, i64 column_stride) const {
        c += row % 4 * (column_stride - 1);
#pragma unroll
        for (int j = 0; j < COLUMNS; j += 4, c += 4 * column_stride)
            *reinterpret_cast<uint4*>(c) =
                transposed_in_fours(bits_of(make_float4(sums[j], sums[j + 1], sums[j + 2], sums[j + 3])));
    }

    DEVICE void run(const Arguments& args) {
        const Strides& strides = args.c_strides;
        each_own_job(args, [&](const OwnJob& job) {
            float* const c = job.c + row * strides.row + half * COLUMNS * strides.column;
            const int columns = row < job.a.rows ? job.b.rows - half * COLUMNS : 0;
            const int steps = (int(job.end_k - job.first_k) + DEPTH - 1) / DEPTH;
            if (steps > 0) split_a();
#pragma unroll
            for (int j = 0; j < COLUMNS; ++j)
                sums[j] = j < columns && args.adds ? c[j * strides.column] : 0;
#pragma unroll 1
            for (int left = steps; left > 0; --left) {
                const u32 oldest = step - 1;
                if (left > 1) split_a();
                add_products(oldest, args.negates ? -1 : 1);
            }
            const bool is_aligned = strides.row == 1 && (u64(job.c) / sizeof(float) | strides.column) % 4 == 0;
            const bool has_whole_vectors = is_aligned && !__any_sync(ALL_LANES, columns < COLUMNS);
            if (has_whole_vectors) return store_vectors(c, strides.column);
#pragma unroll
            for (int j = 0; j < COLUMNS; ++j)
                if (j < columns) c[j * strides.column] = sums[j];
        });
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) dense_product_tcgen05(const __grid_constant__ Arguments args) {
    ProductShared& shared = *reinterpret_cast<ProductShared*>(shared_memory());
    // The shuffle tells the compiler that a whole warp takes each branch on this.
    const u32 warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
    init_ring(shared, 1);
    if (threadIdx.x < READY) mbarrier_init(&shared.a_is_split[threadIdx.x], CONSUMERS);
    fence_async_proxy();
    if (warp == MMA_WARP) tmem_allocate<TMEM_COLUMNS>(&shared.columns);
    meet_over_tensor_memory();
    if (warp < WARPGROUP / 32)
        Producer{shared}.run(args);
    else if (warp < MMA_WARP)
        Consumer{shared}.run(args);
    else if (is_elected())
        issue(args, shared);
    __syncwarp();
    meet_over_tensor_memory();
    if (warp == MMA_WARP) tmem_free<TMEM_COLUMNS>(shared.columns);
}
