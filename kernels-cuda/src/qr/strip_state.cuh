// The strip kernel's data: 32 columns of one matrix, held in the registers of a block or, if CLUSTERED, of
// a cluster of blocks, which needs WARPS >= MAX_CLUSTER / 2.
//
// With g = lane / 4 and t = lane % 4, c[i][q][e] is row 4t + e of the warp's tile i, in column
// g + 8q. That is the tensor cores' layout for the transposed strip, as accumulator and as operand,
// so nothing moves between updating and factoring. Tiles are dealt to the cluster's warps in turn,
// starting at the diagonal and wrapping round to the rows above it. The diagonal block thus always
// lies in the same registers, and all warps lose rows at the same rate as the work moves down.
#pragma once

#include "published.cuh"

// Whether blocks of reflectors are applied from the last to the first.
#ifndef DESCENDS
#define DESCENDS 0
#endif
constexpr int ONWARDS = DESCENDS ? -1 : 1;

// The groups of 16 columns that go through a product together. Both at once read V only once, but
// need more registers than a full multiprocessor leaves to warps of three to six tiles.
constexpr int HALVES = TILES > 2 && TILES < 8 ? 1 : 2;

struct StripShared {
    uint4 v[WARPS][TILES][TILE_BYTES / 16];  // each warp's own rows of the reflector in hand
    union {
        float2 projections[4][WARPS][4][32];  // each warp's share of V^T C: [q][warp][8 reflectors]
        float gram[WIDTH][WIDTH];             // V^T V of the reflectors being made
    };
    uint4 y[4][2][32];  // T^T V^T C as matrices for `ldmatrix`: [q][high, low][8 reflectors]
    // Each warp's share of a sum per column, and then the pivot row. Rounds alternate between two.
    float shares[2][WARPS + 1][WIDTH];
    int exponents[WIDTH];
#if CLUSTERED
    float4 cluster_projections[MAX_CLUSTER][2][32];
    float cluster_shares[2][MAX_CLUSTER + 1][WIDTH];
    u64 projections_mbarrier[4], y_mbarrier, shares_mbarrier[2];
#endif
};

static_assert(sizeof(StripShared) == SHARED_BYTES, "the planner's size is out of date");

struct Strip {
    float c[TILES][4][4];
    StripShared& shared;
    const int lane = opaque(threadIdx.x) & 31, g = lane / 4, t = lane % 4;
    // The shuffle tells the compiler that a whole warp takes each branch on this.
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
#if CLUSTERED
    const int rank = cluster_rank(), cluster_blocks = cluster_size();
#else
    static constexpr int rank = 0, cluster_blocks = 1;
#endif
    int first_tile, start_tile, end_tile;  // the strip is tiles first..end, dealt from `start_tile`
    u32 round = 0;                         // calls of `reduce` so far

    DEVICE explicit Strip(StripShared& shared) : shared(shared) {
#if CLUSTERED
        if (threadIdx.x == 0) {
            for (u64& mbarrier : shared.projections_mbarrier)
                mbarrier_init(&mbarrier);
            for (u64& mbarrier : shared.shares_mbarrier)
                mbarrier_init(&mbarrier);
            mbarrier_init(&shared.y_mbarrier);
        }
        __syncwarp();
        cluster_arrive();
#endif
    }

    // Waits until every block of the cluster can receive.
    DEVICE void join() const {
#if CLUSTERED
        cluster_wait();
#endif
    }

    // No block may end while what it sent is on its way.
    DEVICE void leave() const {
#if CLUSTERED
        cluster_arrive();
        cluster_wait();
#endif
    }

    // The place of this warp's tile i in the order of dealing.
    DEVICE int turn(int i) const { return (i * cluster_blocks + rank) * WARPS + warp; }

    // Which tile of the matrix this warp's tile i is, or -1.
    DEVICE int tile(int i) const {
        const int unwrapped = start_tile + turn(i), count = end_tile - first_tile;
        return turn(i) >= count ? -1 : unwrapped < end_tile ? unwrapped : unwrapped - count;
    }

    // The column that this lane speaks for in `reduce`.
    DEVICE int own_column() const { return g + 8 * t; }

    // The `value` of the lane that speaks for this thread's column q.
    DEVICE float of_column(float value, int q) const { return __shfl_sync(ALL_LANES, value, 4 * g + q); }

    // Leaves this warp's share `w` of V^T C in shared memory, for the columns from quarter Q on.
    template <int Q>
    DEVICE void post(const float (&w)[HALVES][4][4]) {
#pragma unroll
        for (int q = 0; q < 2 * HALVES; ++q) {
#pragma unroll
            for (int n = 0; n < 4; ++n)
                shared.projections[Q + q][warp][n][lane] =
                    make_float2(w[q / 2][n][q % 2 * 2], w[q / 2][n][q % 2 * 2 + 1]);
        }
    }

    // Loads the high or `low` part of Y as an operand: 16 columns from quarter q, and reflectors from 16k.
    DEVICE void load_y(u32 (&to)[4], int q, int low, int k) const {
        const uint4 m = ldmatrix(&shared.y[q + lane / 8 % 2][low][16 * k + 8 * (lane / 16) + lane % 8]);
        to[0] = m.x;
        to[1] = m.y;
        to[2] = m.z;
        to[3] = m.w;
    }

    // Where the thread that holds the pivot row puts its four columns before a `reduce`.
    DEVICE float* pivot_slots() { return &shared.shares[round % 2][WARPS][4 * g]; }

    // Combines each column's `parts` over the whole cluster, in one order for every warp. Returns the
    // result and the pivot row's entry for `own_column`.
    //
    // Two sets of buffers suffice: no warp or block can write round r + 2 before all have passed the
    // barrier of round r + 1, and so have read round r.
    template <typename Combine>
    DEVICE float2 reduce(const float (&parts)[4], Combine combine) {
        const bool upper = t & 2, odd = t & 1;
        const float first =
            combine(upper ? parts[2] : parts[0], __shfl_xor_sync(ALL_LANES, upper ? parts[0] : parts[2], 2));
        const float second =
            combine(upper ? parts[3] : parts[1], __shfl_xor_sync(ALL_LANES, upper ? parts[1] : parts[3], 2));
        const u32 side = round % 2;
        auto& shares = shared.shares[side];
        shares[warp][lane] = combine(odd ? second : first, __shfl_xor_sync(ALL_LANES, odd ? first : second, 1));
        __syncthreads();
#if CLUSTERED
        auto& totals = shared.cluster_shares[side];
        u64* mbarrier = &shared.shares_mbarrier[side];
        // Eight threads send each peer the sums, and eight more the pivot row.
        constexpr int SENDERS = MAX_CLUSTER / 4;
        const int peer = threadIdx.x / 8 % MAX_CLUSTER, piece = threadIdx.x % 8;
        if (warp < SENDERS && peer < cluster_blocks) {
            float4 sum = reinterpret_cast<float4*>(shares[0])[piece];
#pragma unroll
            for (int w = 1; w < WARPS; ++w) {
                const float4 more = reinterpret_cast<float4*>(shares[w])[piece];
                sum = make_float4(combine(sum.x, more.x), combine(sum.y, more.y), combine(sum.z, more.z),
                                  combine(sum.w, more.w));
            }
            store_remote(peer, &totals[rank][4 * piece], mbarrier, bits_of(sum));
        } else if (warp / SENDERS == 1 && peer < cluster_blocks && rank == 0) {
            store_remote(peer, &totals[MAX_CLUSTER][4 * piece], mbarrier,
                         reinterpret_cast<uint4*>(shares[WARPS])[piece]);
        }
        if (threadIdx.x == 32 * WARPS - 1) mbarrier_expect_bytes(mbarrier, (cluster_blocks + 1) * sizeof(totals[0]));
        mbarrier_wait(mbarrier, round / 2 % 2);
        constexpr int COUNT = MAX_CLUSTER;
        const int present = cluster_blocks;
#else
        auto& totals = shares;
        constexpr int COUNT = WARPS, present = WARPS;
#endif
        ++round;
        float values[COUNT];
#pragma unroll
        for (int i = 0; i < COUNT; ++i)
            values[i] = i < present ? totals[i][lane] : 0;
#pragma unroll
        for (int gap = 1; gap < COUNT; gap *= 2) {
#pragma unroll
            for (int i = 0; i + gap < COUNT; i += 2 * gap)
                values[i] = combine(values[i], values[i + gap]);
        }
        return make_float2(values[0], totals[COUNT][lane]);
    }
};
