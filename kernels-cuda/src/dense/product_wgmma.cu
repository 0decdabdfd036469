// The f32 product of product.cu, on Hopper's wgmma.
//
// Each of two consumer warpgroups has 64 rows, whose A it splits in registers. While one adds its step's products to
// its sums, which the tensor cores would truncate, the other multiplies.
//
// With g = lane / 4 and t = lane % 4, sums[j][e] is row g + 8 (e / 2) and column 8j + 2t + e % 2 of a warp's 16 rows.

#include "arguments/product_wgmma.cuh"
#include "product_ring.cuh"

constexpr int CONSUMER_WARPS = SIDE / 16, THREADS = WARPGROUP + 32 * CONSUMER_WARPS;
constexpr int PRODUCER_REGISTERS = 104, CONSUMER_REGISTERS = 200;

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
    init_ring(shared, CONSUMER_WARPS);
    __syncthreads();  // the mbarriers are ready
    if (threadIdx.x < WARPGROUP) {
        setmaxnreg_decrease<PRODUCER_REGISTERS>();
        Producer{shared}.run(args);
    } else {
        setmaxnreg_increase<CONSUMER_REGISTERS>();
        Consumer{shared}.run(args);
    }
}
