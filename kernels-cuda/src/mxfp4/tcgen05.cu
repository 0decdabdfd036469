// C = A B^T on the B200's FP4 tensor cores, from staged A and weights in layout LAYOUT.
//
// A block multiplies 128 rows of the weights, which take the long side of the product, by ROWS rows of A. The CLUSTER
// blocks of a cluster split K. A turn of the pipeline is a step of K: TMA brings both operands' codes and
// A's scales, and each worker gathers the scales of its own row of the weights. In the end it has that column of C.
//
// Tensor memory holds the sums, and then the scales of each stage: a product may still be reading those of the last.

#include "arguments/tcgen05.cuh"
#include "activations.cuh"
#include "column_stores.cuh"
#include "layouts.cuh"
#include "../blackwell.cuh"
#include "../tcgen05_pipeline.cuh"

constexpr int SCALE_COLUMNS = 4 * (1 + Fp4Step<ROWS>::SCALE_TILES);

struct Shared {
    Fp4Step<WORKERS> weights[STAGES];
    Fp4Step<ROWS> activations[STAGES];
#if CLUSTER > 1
    float4 partial_sums[(ROWS / 4 + CLUSTER - 1) / CLUSTER][CLUSTER]
                       [WORKERS];  // sums are dealt out four rows of C at a time
#endif
    Signals signals;
};

static_assert(sizeof(Shared) == SHARED_BYTES && ROWS + STAGES * SCALE_COLUMNS <= COLUMNS,
              "the planner's sizes are out of date");

struct TileProduct {
    const Arguments& args;
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
    const u8* const scales = args.scales.get();
    u16* const c = args.c.get();
    const Tcgen05Pipeline pipeline{shared.signals};
    const int rank = blockIdx.x % CLUSTER, tile = blockIdx.x / CLUSTER;
    const int all_steps = (args.k_blocks + STEP_BLOCKS - 1) / STEP_BLOCKS;
    const int first_step = rank * int(args.split_steps);
    const u32 steps = min(int(args.split_steps), all_steps - first_step);
    const i64 first_m = i64(blockIdx.y) * ROWS;
    // A worker's row of the weights.
    const i64 n = i64(tile) * WORKERS + (LAYOUT == PREPACKED ? prepacked_row(threadIdx.x) : threadIdx.x);

    DEVICE void produce() const {
        const Fp4Step<ROWS>* staged = args.staged.get() + i64(blockIdx.y) * all_steps + first_step;
        for (u32 step = 0; step < steps; ++step) {
            u64* mbarrier = pipeline.feed(step, sizeof(shared.weights[0].codes) + sizeof(Fp4Step<ROWS>));
            const int along = 64 * (first_step + step);
            if (LAYOUT == PREPACKED)
                tma_copy_tile(shared.weights[step % STAGES].codes, args.codes, 0, along, 2 * tile, mbarrier);
            else
                tma_copy_tile(shared.weights[step % STAGES].codes, args.codes, along, WORKERS * tile, 0, mbarrier);
            tma_copy(&shared.activations[step % STAGES], staged + step, sizeof(Fp4Step<ROWS>), mbarrier);
        }
    }

    DEVICE void issue() const {
        for (u32 step = 0; step < steps; ++step)
            pipeline.multiply(step, [&] {
                const auto& weights = shared.weights[step % STAGES];
                const auto& activations = shared.activations[step % STAGES];
                const u32 at = pipeline.columns + ROWS + step % STAGES * SCALE_COLUMNS;
                tmem_copy_scales(at, operand(weights.scales, 0, 128));
#pragma unroll
                for (int i = 0; i < Fp4Step<ROWS>::SCALE_TILES; ++i)
                    tmem_copy_scales(at + 4 + 4 * i, operand(activations.scales[i], 0, 128));
#pragma unroll
                for (int half = 0; half < 2; ++half) {
                    tcgen05_mma_fp4(pipeline.columns, swizzled_lines(&weights.codes[0][2 * half]),
                                    swizzled_lines(&activations.codes[0][2 * half]), fp4_instruction(ROWS, half), at,
                                    at + 4, step + half > 0);
                }
            });
    }

    // Padding is never read, since it may be NaN.
    DEVICE void load_scales(u32 (&bytes)[STEP_BLOCKS], u32 step) const {
#pragma unroll
        for (int i = 0; i < STEP_BLOCKS; ++i) {
            const i64 g = i64(first_step + step) * STEP_BLOCKS + i;
            bytes[i] = step < steps && g < args.k_blocks && n < args.n
                           ? scales[scale_index(LAYOUT, n, g, args.k_blocks)]
                           : UNIT_SCALE;
        }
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
                shared.weights[stage].scales_of(threadIdx.x) =
                    ahead[stage][0] | ahead[stage][1] << 8 | ahead[stage][2] << 16 | ahead[stage][3] << 24;
                pipeline.hand_over(first + stage);
                load_scales(ahead[stage], first + stage + STAGES);
            }
        }
        pipeline.await_products(steps - 1);
        deliver();
    }

    DEVICE float bias() const { return BIASED && n < args.n ? widen_16<BF16>(args.bias.get()[n]) : 0; }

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

    DEVICE void store(int piece, float4 sums) const {
        const float added = bias();
        if (BIASED) sums = plus(sums, make_float4(added, added, added, added));
        const u32 pairs[2] = {pack_bf16(sums.x, sums.y), pack_bf16(sums.z, sums.w)};
#pragma unroll
        for (int e = 0; e < 4; ++e) {
            const i64 m = first_m + 4 * piece + e;
            if (m < args.m && n < args.n) c[m * args.n + n] = pairs[e / 2] >> e % 2 * 16;
        }
    }

    // Adds up this block's pieces, in the order of K.
    DEVICE void finish() const {
        const int owned = (ROWS / 4 - rank + CLUSTER - 1) / CLUSTER;
        if (threadIdx.x == 0)
            mbarrier_expect_bytes(shared.signals.cluster_mbarriers, owned * sizeof(shared.partial_sums[0]));
        mbarrier_wait(shared.signals.cluster_mbarriers, 0);
        for (int i = 0; i < owned && threadIdx.x < WORKERS; ++i) {
            float4 sums = shared.partial_sums[i][0][threadIdx.x];
#pragma unroll
            for (int peer = 1; peer < CLUSTER; ++peer)
                sums = plus(sums, shared.partial_sums[i][peer][threadIdx.x]);
            store(i * CLUSTER + rank, sums);
        }
        leave_cluster();
    }
#else
    DEVICE void deliver() const {
        // The stages are done with.
        const ColumnStores stores{c, args.m, args.n, n, reinterpret_cast<Transposed*>(shared.weights)[pipeline.warp]};
        const float added = bias();
        for (int row = 0; row < ROWS; row += 8) {
            float x[8];
            pipeline.read(x, row);
#pragma unroll
            for (int e = 0; BIASED && e < 8; ++e)
                x[e] += added;
            stores.store(first_m + row, x);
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
    product.pipeline.run([&] { product.work(); }, [&] { product.produce(); }, [&] { product.issue(); });
    product.finish();
}
