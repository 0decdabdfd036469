// C = A B^T for few rows on the B200's FP4 tensor cores, from staged A and weights in layout LAYOUT, both in ENCODING.
//
// A block multiplies 128 rows of the weights, which take the long side of the product, by ROWS rows of A. The CLUSTER
// blocks of a cluster split K. A turn of the pipeline is a step of K: TMA brings both operands' codes and
// A's scales, and each worker gathers the scales of its own row of the weights. In the end it has that column of C.
//
// Tensor memory holds the sums, and then the scales of each stage: a product may still be reading those of the last.

#include "arguments/tcgen05.cuh"
#include "activations.cuh"
#include "column_stores.cuh"
#include "fp4_products.cuh"
#include "layouts.cuh"
#include "tcgen05_pipeline.cuh"

struct Shared {
    WeightsStep weights[STAGES];
    ActivationsStep activations[STAGES];
#if CLUSTER > 1
    float4 partial_sums[(ROWS / 4 + CLUSTER - 1) / CLUSTER][CLUSTER]
                       [WORKERS];  // sums are dealt out four rows of C at a time
#endif
    Signals signals;
    // In NVFP4: each stage's codes have come, and the input scale of each row of A.
    u64 landed[STAGES];
    float input_scales[ROWS];
};

static_assert(sizeof(Shared) == SHARED_BYTES && ROWS + STAGES * SCALE_COLUMNS <= COLUMNS,
              "the planner's sizes are out of date");

struct TileProduct {
    const Arguments& args;
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
    const BlockScales* const scales = reinterpret_cast<const BlockScales*>(args.scales.get());
    u16* const c = args.c.get();
    const Tcgen05Pipeline pipeline{shared.signals};
    const int rank = blockIdx.x % CLUSTER, tile = blockIdx.x / CLUSTER;
    const int all_steps = steps_of(args.k_blocks);
    const int first_step = rank * int(args.split_steps);
    const u32 steps = min(int(args.split_steps), all_steps - first_step);
    const i64 first_m = i64(blockIdx.y) * ROWS;
    // A worker's row of the weights.
    const i64 n = i64(tile) * WORKERS + (LAYOUT == PREPACKED ? prepacked_row(threadIdx.x) : threadIdx.x);

    DEVICE void start_nvfp4() const {
        if (threadIdx.x < STAGES) mbarrier_init(&shared.landed[threadIdx.x]);
        for (int row = threadIdx.x; row < ROWS && first_m + row < args.m; row += PIPELINE_THREADS)
            shared.input_scales[row] = args.input_scales.get()[first_m + row];
        fence_async_proxy();
        __syncthreads();
    }

    DEVICE void await_codes(u32 step) const { mbarrier_wait(&shared.landed[step % STAGES], step / STAGES % 2); }

    DEVICE void produce() const {
        constexpr u32 CODES_BYTES = sizeof(shared.weights[0].codes);
        const ActivationsStep* staged =
            reinterpret_cast<const ActivationsStep*>(args.staged.get()) + i64(blockIdx.y) * all_steps + first_step;
        for (u32 step = 0; step < steps; ++step) {
            u64* filled = pipeline.feed(step, sizeof(ActivationsStep) + (IN_NVFP4 ? 0 : CODES_BYTES));
            u64* landed = IN_NVFP4 ? &shared.landed[step % STAGES] : filled;
            if (IN_NVFP4) mbarrier_expect_bytes(landed, CODES_BYTES);
            const int along = 64 * (first_step + step);
            if (LAYOUT == PREPACKED)
                tma_copy_tile(shared.weights[step % STAGES].codes, args.codes, 0, along, 2 * tile, landed);
            else
                tma_copy_tile(shared.weights[step % STAGES].codes, args.codes, along, WORKERS * tile, 0, landed);
            tma_copy(&shared.activations[step % STAGES], staged + step, sizeof(ActivationsStep), filled);
        }
    }

    DEVICE void issue() const {
        for (u32 step = 0; step < steps; ++step) {
            if (IN_NVFP4) await_codes(step);
            pipeline.multiply(step, [&] {
                const u32 stage = step % STAGES;
                const ActivationsStep& a = shared.activations[stage];
                multiply_step<1>({pipeline.columns, pipeline.columns + ROWS + stage * SCALE_COLUMNS},
                                 StepOperands::of(shared.weights[stage], a.codes, a.scales), ROWS, step > 0);
            });
        }
    }

    // Padding is never read, since it may be NaN.
    DEVICE void load_scales(u32 (&bytes)[STEP_BLOCKS], u32 step) const {
#pragma unroll
        for (int i = 0; i < STEP_BLOCKS; ++i) {
            const i64 g = i64(first_step + step) * STEP_BLOCKS + i;
            bytes[i] = step < steps && g < args.k_blocks && n < args.n
                           ? scales[scale_index(LAYOUT, n, g, args.k_blocks)]
                           : Encoding::UNIT;
        }
    }

    DEVICE void put_scales(const u32 (&of)[STEP_BLOCKS], u32 step, WeightsStep& to) const {
        if constexpr (!IN_NVFP4) {
            to.scale_word(threadIdx.x, 0) = of[0] | of[1] << 8 | of[2] << 16 | of[3] << 24;
            return;
        }
#pragma unroll
        for (int word = 0; word < BLOCK_SPANS; ++word)
            to.scale_word(threadIdx.x, word) = (of[2 * word] | of[2 * word + 1] << 16) & ~TOP_BITS;
        if (__builtin_expect(((of[0] | of[1] | of[2] | of[3]) & TOP_BITS) == 0, 1)) return;
        await_codes(step);
#pragma unroll
        for (int g = 0; g < STEP_BLOCKS; ++g)
            to.block(threadIdx.x, g) = with_signs_of(to.block(threadIdx.x, g), of[g]);
    }

    DEVICE void work() const {
        u32 ahead[STAGES][STEP_BLOCKS];  // a step for each stage, to hide the loads
#pragma unroll
        for (int stage = 0; stage < STAGES; ++stage)
            load_scales(ahead[stage], stage);
        for (u32 first = 0; first < steps; first += STAGES) {
#pragma unroll
            for (int stage = 0; stage < STAGES && first + stage < steps; ++stage) {
                pipeline.await_room(first + stage);
                put_scales(ahead[stage], first + stage, shared.weights[stage]);
                pipeline.hand_over(first + stage);
                load_scales(ahead[stage], first + stage + STAGES);
            }
        }
        pipeline.await_products(steps - 1);
        deliver();
    }

    // What turns a sum of a worker's column into an output.
    struct Epilogue {
        const float* input_scales;
        float tensor_scale, bias;

        DEVICE float operator()(int row, float sum) const {
            return IN_NVFP4 ? fmaf(sum * input_scales[row], tensor_scale, bias) : BIASED ? sum + bias : sum;
        }
    };

    DEVICE Epilogue load_epilogue() const {
        const i64 inside = min(n, args.n - 1);
        return {shared.input_scales, IN_NVFP4 ? args.tensor_scales.get()[inside] : 1,
                BIASED ? widen_16<BF16>(args.bias.get()[inside]) : 0};
    }

    // For a worker, once the stages are done with.
    DEVICE ColumnStores stores() const {
        return {c, args.m, args.n, n, reinterpret_cast<Transposed*>(shared.weights)[pipeline.warp]};
    }

#if CLUSTER > 1
    // Sends each piece, which is four rows of C, to the block that adds it up.
    DEVICE void deliver() const {
        for (int row = 0; row < ROWS; row += 8) {
            float x[8];
            pipeline.read(x, row);
#pragma unroll
            for (int e = 0; e < 8; e += 4) {
                const int piece = (row + e) / 4;
                store_remote(piece % CLUSTER, &shared.partial_sums[piece / CLUSTER][rank][threadIdx.x],
                             shared.signals.cluster_mbarriers,
                             bits_of(make_float4(x[e], x[e + 1], x[e + 2], x[e + 3])));
            }
        }
    }

    // Adds up this block's pieces, in the order of K.
    DEVICE void finish() const {
        const int owned = (ROWS / 4 - rank + CLUSTER - 1) / CLUSTER;
        const Epilogue epilogue = load_epilogue();
        if (threadIdx.x == 0)
            mbarrier_expect_bytes(shared.signals.cluster_mbarriers, owned * sizeof(shared.partial_sums[0]));
        mbarrier_wait(shared.signals.cluster_mbarriers, 0);
        for (int i = 0; i < owned && threadIdx.x < WORKERS; ++i) {
            float4 sums = shared.partial_sums[i][0][threadIdx.x];
#pragma unroll
            for (int peer = 1; peer < CLUSTER; ++peer)
                sums = plus(sums, shared.partial_sums[i][peer][threadIdx.x]);
            const int row = 4 * (i * CLUSTER + rank);
            stores().store(first_m + row, {epilogue(row, sums.x), epilogue(row + 1, sums.y), epilogue(row + 2, sums.z),
                                           epilogue(row + 3, sums.w)});
            __syncwarp();
        }
        leave_cluster();
    }
#else
    DEVICE void deliver() const {
        const Epilogue epilogue = load_epilogue();
        for (int row = 0; row < ROWS; row += 8) {
            float x[8];
            pipeline.read(x, row);
#pragma unroll
            for (int e = 0; e < 8; ++e)
                x[e] = epilogue(row + e, x[e]);
            stores().store(first_m + row, x);
        }
    }

    DEVICE void finish() const {}
#endif
};

extern "C" __global__ void __launch_bounds__(PIPELINE_THREADS) mxfp4_tcgen05(const __grid_constant__ Arguments args) {
    const TileProduct product{args};
    grid_dependency_wait();
    // Only now that this block has its columns, or the next launch could take them and wait for this one.
    launch_dependents();
    if (IN_NVFP4) product.start_nvfp4();
    product.pipeline.run([&] { product.work(); }, [&] { product.produce(); }, [&] { product.issue(); });
    product.finish();
}
