// A warp's tile of C^T, and the split-K reduction over warps and blocks.
//
// Constants: C has A_TYPE; a warp has N_TILES tiles of 16 weight rows by M_TILES of 8 rows of A; a block has N_WARPS
// by K_WARPS warps; the CLUSTER blocks of a cluster split K further. If REUSES_STAGES, the partial sums meet at the
// start of shared memory, once every warp of the cluster is done with what lay there.
#pragma once

#include "activations.cuh"
#include "encoding.cuh"

#define CLUSTERED (CLUSTER > 1)
#ifndef REUSES_STAGES
#define REUSES_STAGES 0
#endif
constexpr int WARPS = N_WARPS * K_WARPS;
// The MMA tiles along M from which the last split of K keeps its sums and adds the others'. With fewer, an H100 is
// sooner done if every warp adds some.
constexpr int FEWEST_KEPT_TILES = 4;

// The sizes of a product. The dense kernels' arguments describe each.
struct Extents {
    i64 m;
    i64 n;
    i64 k_blocks;
    i64 split_steps;
    i64 reduction_offset;
};

template <typename DenseArguments>
DEVICE Extents extents_of(const DenseArguments& args) {
    return {args.m, args.n, args.k_blocks, args.split_steps, args.reduction_offset};
}

// Where the numbers lie that each column of C has. A product for experts has none here.
struct Columns {
    const u16* bias;
    const float* tensor_scales;
    float input_scale;
};

template <typename DenseArguments>
DEVICE Columns columns_of(const DenseArguments& args) {
    return {args.bias.get(), args.tensor_scales.get(), __uint_as_float(args.input_scale)};
}

struct Sums {
    u16* c;
    const Extents size;
    const int lane = threadIdx.x % 32;
    // The shuffle tells the compiler that a whole warp takes each branch on this.
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
    const int rank = blockIdx.x % CLUSTER;
    const int k_warp = u32(warp) / N_WARPS, n_warp = warp - k_warp * N_WARPS;
    const int k_blocks = size.k_blocks;
    const int all_steps = steps_of(k_blocks);
    // The block's part of K and the corner of its tile of C, which a persistent kernel moves.
    int first_step = rank * int(size.split_steps);
    int steps = min(int(size.split_steps), all_steps - first_step);
    i64 first_n = i64(blockIdx.x / CLUSTER) * N_WARPS * N_TILES * 16;
    i64 first_m = i64(blockIdx.y) * M_TILES * 8;
    float sums[N_TILES][M_TILES][4] = {};

    DEVICE Sums(u16* c, const Extents& size) : c(c), size(size) {
#if CLUSTERED
        if (threadIdx.x == 0) mbarrier_init(mbarrier());
        __syncwarp();
        if (!REUSES_STAGES) cluster_arrive();
#endif
    }

    DEVICE u64* mbarrier() const { return reinterpret_cast<u64*>(shared_memory() + size.reduction_offset); }

    // This lane's first row of the weights in tile i. Rows beyond N repeat real ones, and their
    // outputs are dropped.
    DEVICE i64 weight_row(int i) const {
        return min(first_n + (n_warp * N_TILES + i) * 16 + lane / 4 * 2, (size.n - 1) & ~1ll);
    }

    // The numbers of this lane's columns. They are loaded at a tile's start and used at its end, so nothing waits.
    u16 bias[N_TILES][2] = {};  // if BIASED, in the first split of K
    float tensor_scales[N_TILES][2] = {}, input_scale;

    DEVICE void load_columns(const Columns& columns) {
        input_scale = columns.input_scale;
#pragma unroll
        for (int at = 0; at < 2 * N_TILES; ++at) {
            const i64 column = min(weight_row(at / 2) + at % 2, size.n - 1);
            bias[at / 2][at % 2] = BIASED && first_step == 0 && k_warp == 0 ? columns.bias[column] : 0;
            if (Encoding::HAS_TENSOR_SCALES && columns.tensor_scales)
                tensor_scales[at / 2][at % 2] = columns.tensor_scales[column];
        }
    }

    DEVICE void clear() {
#pragma unroll
        for (int at = 0; at < 4 * N_TILES * M_TILES; ++at)
            sums[at / 4 / M_TILES][at / 4 % M_TILES][at % 4] = 0;
    }

    DEVICE void apply_columns() {
#pragma unroll
        for (int at = 0; at < 4 * N_TILES * M_TILES && (BIASED || Encoding::HAS_TENSOR_SCALES); ++at) {
            const int i = at / 4 / M_TILES, e = at % 4;
            float& sum = sums[i][at / 4 % M_TILES][e];
            const float factor = Encoding::HAS_TENSOR_SCALES ? sum_factor(tensor_scales[i][e / 2], input_scale) : 1;
            sum = fmaf(sum, factor, BIASED ? widen_16<A_TYPE>(bias[i][e / 2]) : 0);
        }
    }

    DEVICE bool pairs_are_aligned() const { return (u64(c) / 2 | size.n) % 2 == 0; }

    // Stores a finished MMA tile: weight tile `n_tile` of this block, by its tile `m_tile` of A. If it is INSIDE, all
    // its columns lie in C and its pairs are aligned.
    template <bool INSIDE>
    DEVICE void store(int n_tile, int m_tile, float4 sum) const {
        const i64 n = first_n + 16 * n_tile + lane / 4 * 2, m = first_m + lane % 4 * 2;
        const int rows = min(size.m - m, i64(8 * M_TILES));
        u16* first = c + m * size.n + n;
#pragma unroll
        for (int e = 0; e < 2; ++e) {
            const u32 pair = e == 0 ? pack<A_TYPE>(sum.x, sum.z) : pack<A_TYPE>(sum.y, sum.w);
            u16* to = first + (8 * m_tile + e) * size.n;
            const bool has_row = 8 * m_tile + e < rows, as_pair = INSIDE || pairs_are_aligned();
            if (has_row && as_pair && (INSIDE || n < size.n)) *reinterpret_cast<u32*>(to) = pair;
            if (has_row && !as_pair && n < size.n) to[0] = pair;
            if (has_row && !as_pair && n + 1 < size.n) to[1] = pair >> 16;
        }
    }

    // Calls visit(n_tile, m_tile, sum) on each of this warp's MMA tiles.
    template <typename Visit>
    DEVICE void each_tile(Visit visit) const {
#pragma unroll
        for (int at = 0; at < N_TILES * M_TILES; ++at) {
            const float* sum = sums[at % N_TILES][at / N_TILES];
            visit(n_warp * N_TILES + at % N_TILES, at / N_TILES, make_float4(sum[0], sum[1], sum[2], sum[3]));
        }
    }

    // Passes the barriers of `finish`, in a warp that has no sums.
    DEVICE void stand_by() const {
        await_room();
#if CLUSTERED
        cluster_arrive();
        cluster_wait();
#else
        if (K_WARPS > 1) __syncthreads();
#endif
    }

    // Waits until every block can receive partial sums.
    DEVICE void await_room() const {
#if CLUSTERED
        if (REUSES_STAGES) cluster_arrive();
        cluster_wait();
#else
        if (REUSES_STAGES) __syncthreads();
#endif
    }

    DEVICE void finish() {
        apply_columns();
        reduce_and_store();
    }

    // Adds up the warps and blocks that split K, in a fixed order, and stores the result.
    DEVICE void reduce_and_store() {
        if constexpr (CLUSTER == 1 && (K_WARPS == 1 || M_TILES >= FEWEST_KEPT_TILES))
            reduce_in_last_split();
        else
            reduce_at_owners();
    }

    // This lane's partial sums in shared memory: [MMA tile that the block owns][split of K], 32 apart.
    DEVICE float4* room_for_sums() const {
        void* const room = REUSES_STAGES ? static_cast<void*>(shared_memory()) : mbarrier() + 2;
        return static_cast<float4*>(room) + lane;
    }

    // The warps of the last split keep their sums in registers, and only the others' pass through shared memory.
    DEVICE void reduce_in_last_split() {
        constexpr int LAST = K_WARPS - 1;
        auto partial_sums = [&](int n_tile, int m_tile) {
            return room_for_sums() + 32 * (n_tile * M_TILES + m_tile) * K_WARPS;
        };
        if constexpr (K_WARPS > 1) {
            await_room();
            if (k_warp < LAST)
                each_tile([&](int n_tile, int m_tile, float4 sum) { partial_sums(n_tile, m_tile)[32 * k_warp] = sum; });
            __syncthreads();  // the partial sums are there. No barrier follows, here or in `stand_by`
            if (k_warp < LAST) return;
        }
        auto total = [&](int n_tile, int m_tile, float4 own) {
            auto part = [&](int split) { return split < LAST ? partial_sums(n_tile, m_tile)[32 * split] : own; };
            float4 sum = part(0);
#pragma unroll
            for (int split = 1; split < K_WARPS; ++split)
                sum = plus(sum, part(split));
            return sum;
        };
        if (first_n + 16 * N_TILES * (n_warp + 1) <= size.n && pairs_are_aligned())
            each_tile(
                [&](int n_tile, int m_tile, float4 own) { store<true>(n_tile, m_tile, total(n_tile, m_tile, own)); });
        else
            each_tile(
                [&](int n_tile, int m_tile, float4 own) { store<false>(n_tile, m_tile, total(n_tile, m_tile, own)); });
    }

    // MMA tiles are dealt in turn to the blocks of the cluster, and each partial sum goes straight to its tile's owner.
    DEVICE void reduce_at_owners() {
        constexpr int splits = K_WARPS * CLUSTER, tiles = N_WARPS * N_TILES * M_TILES;
        float4* const partial_sums = room_for_sums();
        await_room();
        each_tile([&](int n_tile, int m_tile, float4 sum) {
            const u32 tile = n_tile * M_TILES + m_tile;
            float4* to = partial_sums + 32 * (tile / CLUSTER * splits + rank * K_WARPS + k_warp);
#if CLUSTERED
            store_remote(tile % CLUSTER, to, mbarrier(), bits_of(sum));
#else
            *to = sum;
#endif
        });
        const int owned = u32(tiles - rank + CLUSTER - 1) / CLUSTER;
#if CLUSTERED
        if (threadIdx.x == 0) mbarrier_expect_bytes(mbarrier(), owned * splits * 32 * sizeof(float4));
        mbarrier_wait(mbarrier(), 0);
        cluster_arrive();
#else
        __syncthreads();
#endif
#pragma unroll 1
        for (int index = warp; index < owned; index += WARPS) {
            float4 sum = partial_sums[32 * index * splits];
#pragma unroll
            for (int split = 1; split < splits; ++split)
                sum = plus(sum, partial_sums[32 * (index * splits + split)]);
            const u32 tile = index * CLUSTER + rank;
            store<false>(tile / M_TILES, tile % M_TILES, sum);
        }
#if CLUSTERED
        cluster_wait();  // no block leaves while what it sent may be on its way
#endif
    }
};
