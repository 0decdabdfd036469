// C = A B^T on the B200's FP4 tensor cores, from an image of A and weights in layout LAYOUT.
//
// A block multiplies 128 rows of the weights, which take the long side of the product, by ROWS rows of A. The CLUSTER
// blocks of a cluster split K. A turn of the pipeline is a step of K: TMA brings both operands' codes and
// A's scales, and each worker gathers the scales of its own row of the weights. In the end it stores that column of C.
//
// Tensor memory holds the sums, and then the scales of each slot: a product may still be reading those of the last.

struct NativeArguments {
    TensorMap codes;  // tiles of 128 lines of 64 bytes, with zeros beyond the edges
    Region<const NativeStep<ROWS>> image;
    Region<const u8> scales;
    Region<u16> c;
    i64 m, n, blocks, block_steps;
};

constexpr int SCALE_COLUMNS = 4 * (1 + NativeStep<ROWS>::SCALE_TILES);

struct NativeShared {
    NativeStep<WORKERS> weights[STAGES];
    NativeStep<ROWS> activations[STAGES];
#if CLUSTER > 1
    float4 shares[(ROWS / 4 + CLUSTER - 1) / CLUSTER][CLUSTER][WORKERS];  // sums are dealt out four rows of C at a time
#endif
    Signals signals;
};

static_assert(sizeof(NativeShared) == SHARED_BYTES && ROWS + STAGES * SCALE_COLUMNS <= COLUMNS,
              "the planner's sizes are out of date");

struct Native {
    const NativeArguments& args;
    NativeShared& shared = *reinterpret_cast<NativeShared*>(shared_memory());
    const u8* const scales = args.scales.get();
    u16* const c = args.c.get();
    const Tcgen05Pipeline pipeline{shared.signals};
    const int rank = blockIdx.x % CLUSTER, tile = blockIdx.x / CLUSTER;
    const int all_steps = (args.blocks + STEP_BLOCKS - 1) / STEP_BLOCKS, first_step = rank * int(args.block_steps);
    const u32 steps = min(int(args.block_steps), all_steps - first_step);
    const i64 first_m = i64(blockIdx.y) * ROWS;
    // A worker's row of the weights. Of every 16 prepacked rows, the even ones come first.
    const i64 n = i64(tile) * WORKERS +
                  (LAYOUT == PREPACKED ? (threadIdx.x & ~15) + threadIdx.x % 8 * 2 + threadIdx.x / 8 % 2 : threadIdx.x);

    DEVICE void feed() const {
        const NativeStep<ROWS>* image = args.image.get() + i64(blockIdx.y) * all_steps + first_step;
        for (u32 step = 0; step < steps; ++step) {
            u64* mbarrier = pipeline.feed(step, sizeof(shared.weights[0].codes) + sizeof(NativeStep<ROWS>));
            const int along = 64 * (first_step + step);
            if (LAYOUT == PREPACKED)
                tma_copy_tile(shared.weights[step % STAGES].codes, args.codes, 0, along, 2 * tile, mbarrier);
            else
                tma_copy_tile(shared.weights[step % STAGES].codes, args.codes, along, WORKERS * tile, 0, mbarrier);
            tma_copy(&shared.activations[step % STAGES], image + step, sizeof(NativeStep<ROWS>), mbarrier);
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
                for (int i = 0; i < NativeStep<ROWS>::SCALE_TILES; ++i)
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
            bytes[i] = step < steps && g < args.blocks && n < args.n ? scales[scale_index(LAYOUT, n, g, args.blocks)]
                                                                     : UNIT_SCALE;
        }
    }

    DEVICE void work() const {
        u32 ahead[STAGES][STEP_BLOCKS];  // a lap of the ring, to hide the loads
#pragma unroll
        for (int slot = 0; slot < STAGES; ++slot)
            load_scales(ahead[slot], slot);
        for (u32 lap = 0; lap < steps; lap += STAGES) {
#pragma unroll
            for (int slot = 0; slot < STAGES && lap + slot < steps; ++slot) {
                pipeline.await_room(lap + slot);
                shared.weights[slot].scales_of(threadIdx.x) =
                    ahead[slot][0] | ahead[slot][1] << 8 | ahead[slot][2] << 16 | ahead[slot][3] << 24;
                pipeline.hand_over(lap + slot);
                load_scales(ahead[slot], lap + slot + STAGES);
            }
        }
        pipeline.await_products(steps - 1);
        for (int row = 0; row < ROWS; row += 8) {
            float x[8];
            pipeline.read(x, row);
            deliver(row / 4, make_float4(x[0], x[1], x[2], x[3]));
            deliver(row / 4 + 1, make_float4(x[4], x[5], x[6], x[7]));
        }
    }

    DEVICE void store(int piece, float4 sums) const {
        const u32 pairs[2] = {pack_bf16(sums.x, sums.y), pack_bf16(sums.z, sums.w)};
#pragma unroll
        for (int e = 0; e < 4; ++e) {
            const i64 m = first_m + 4 * piece + e;
            if (m < args.m && n < args.n) c[m * args.n + n] = pairs[e / 2] >> e % 2 * 16;
        }
    }

#if CLUSTER > 1
    DEVICE void deliver(int piece, float4 sums) const {
        store_remote(piece % CLUSTER, &shared.shares[piece / CLUSTER][rank][threadIdx.x],
                     shared.signals.cluster_mbarriers, bits_of(sums));
    }

    // Adds up this block's pieces, in the order of K.
    DEVICE void finish() const {
        const int owned = (ROWS / 4 - rank + CLUSTER - 1) / CLUSTER;
        if (threadIdx.x == 0) mbarrier_expect_bytes(shared.signals.cluster_mbarriers, owned * sizeof(shared.shares[0]));
        mbarrier_wait(shared.signals.cluster_mbarriers, 0);
        for (int i = 0; i < owned && threadIdx.x < WORKERS; ++i) {
            float4 sums = shared.shares[i][0][threadIdx.x];
#pragma unroll
            for (int peer = 1; peer < CLUSTER; ++peer)
                sums = plus(sums, shared.shares[i][peer][threadIdx.x]);
            store(i * CLUSTER + rank, sums);
        }
        leave_cluster();
    }
#else
    DEVICE void deliver(int piece, float4 sums) const { store(piece, sums); }
    DEVICE void finish() const {}
#endif
};

extern "C" __global__ void __launch_bounds__(PIPELINE_THREADS)
    mxfp4_tcgen05(const __grid_constant__ NativeArguments args) {
    const Native native{args};
    grid_dependency_wait();
    // Only now that this block has its columns, or the next launch could take them and wait for this one.
    launch_dependents();
    native.pipeline.run([&] { native.work(); }, [&] { native.feed(); }, [&] { native.issue(); });
    native.finish();
}
