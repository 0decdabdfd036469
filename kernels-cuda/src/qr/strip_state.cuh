// The strip kernel's data: 32 columns of one matrix, held in the registers of a block or, if CLUSTERED, of
// a cluster of blocks, which needs WARPS >= MAX_CLUSTER / 2. If TEAMED, a team stands in for the cluster.
//
// With g = lane / 4 and t = lane % 4, c[i][q][e] is row 4t + e of the warp's tile i, in column
// g + 8q. That is the tensor cores' layout for the transposed strip, as accumulator and as operand,
// so nothing moves between updating and factoring. Tiles are dealt to the cluster's warps in turn,
// starting at the diagonal and wrapping round to the rows above it. The diagonal block thus always
// lies in the same registers, and all warps lose rows at the same rate as the work moves down.
#pragma once

#include "published.cuh"
#include "strip_team.cuh"

constexpr int MAX_CLUSTER = 8;

// Whether blocks of reflectors are applied from the last to the first.
#ifndef DESCENDS
#define DESCENDS 0
#endif
constexpr int ONWARDS = DESCENDS ? -1 : 1;

// Whether the strip has more rows than its team holds: see strip_tail.cuh.
#ifndef TAILED
#define TAILED 0
#endif
constexpr int TAIL_SHARED_BYTES = 19 << 10;

// The most by which a mixture of the strip's columns may magnify the errors of their Gram matrix, which are about one
// rounding.
constexpr float MOST_GROWTH = 16;

// The groups of 16 columns that go through a product together. Both at once read V only once, but
// need more registers than a full multiprocessor leaves to warps of three tiles or more.
constexpr int HALVES = TILES > 2 && WARPS* RESIDENT_BLOCKS > 8 ? 1 : 2;

struct StripShared {
    uint4 v[WARPS][TILES][TILE_BYTES / 16];  // each warp's own rows of the reflector in hand
    union {
        float2 projections[4][WARPS][4][32];  // each warp's share of V^T C: [q][warp][8 reflectors]
        float t_system[WIDTH][WIDTH + 1];     // what `publish_t` solves, padded against bank conflicts
    };
    uint4 y[4][2][32];  // T^T V^T C as matrices for `ldmatrix`: [q][high, low][8 reflectors]
    // Each warp's share of a sum per column, and then the pivot row. Rounds alternate between two.
    float shares[2][WARPS + 1][WIDTH];
    // The powers of two by which the columns are scaled, and the same in the rows that are being factored.
    int exponents[WIDTH], factored_exponents[WIDTH];
#if CLUSTERED
    float4 cluster_projections[MAX_CLUSTER][2][32];
    float cluster_shares[2][MAX_CLUSTER + 1][WIDTH];
    u64 projections_mbarrier[4], y_mbarrier, shares_mbarrier[2];
#elif TEAMED
    float2 team_result[WIDTH];
#endif
};

static_assert(sizeof(StripShared) + TAILED * TAIL_SHARED_BYTES == SHARED_BYTES, "the planner's size is out of date");

// What a lane knows of its warp's tiles of the tail.
struct Tail {
    float largest;  // in its `own_column`
    int exponent;   // by which that column is to be scaled as it is read
};

struct Strip {
    float c[TILES][4][4];
    StripShared& shared;
    int lane = opaque(threadIdx.x) & 31, g = lane / 4, t = lane % 4;
    // The shuffle tells the compiler that a whole warp takes each branch on this.
    int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
#if CLUSTERED
    const int rank = cluster_rank(), cluster_blocks = cluster_size();
#elif TEAMED
    const int rank = blockIdx.x, cluster_blocks = gridDim.x;
    Team team;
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
        // What absent blocks would send to `reduce`.
        for (int absent = cluster_blocks; absent < MAX_CLUSTER && warp < 2; ++absent)
            shared.cluster_shares[warp][absent][lane] = 0;
        __syncwarp();
        cluster_arrive();
#endif
    }

    // Changes nothing, but the compiler cannot tell. It then stops holding registers for what it made of the thread's
    // place.
    DEVICE void start_afresh() {
        lane = opaque(lane) & 31;
        g = lane / 4;
        t = lane % 4;
        warp = __shfl_sync(ALL_LANES, warp, 0);
    }

    // Each thread's lies after `shared`, since a pass over the tail needs every register.
    DEVICE Tail& tail() const { return reinterpret_cast<Tail*>(&shared + 1)[32 * warp + lane]; }

    // Which of the launch's strips this is.
    DEVICE u32 job(const Teams& teams) const {
        return TEAMED ? teams.first_job + blockIdx.y : CLUSTERED ? cluster_index() : blockIdx.x;
    }

    // A team takes mailbox `index`, in which no stamp is above `last_stamp`.
    DEVICE void open_mailbox(const Arguments& args, i64 index, u32 last_stamp = 0) {
#if TEAMED
        team = {{last_stamp}, reinterpret_cast<Mailbox*>(args.mail.get() + index * args.teams.mailbox_bytes)};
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

    // Leaves this warp's share `w` of V^T C in shared memory, for the columns from quarter Q on. If it `adds`, the
    // share of its tail is there already.
    template <int Q, int COUNT>
    DEVICE void post(const float (&w)[COUNT][4][4], bool adds = false) {
#pragma unroll
        for (int q = 0; q < 2 * COUNT; ++q) {
#pragma unroll
            for (int n = 0; n < 4; ++n) {
                float2& posted = shared.projections[Q + q][warp][n][lane];
                const float2 own = make_float2(w[q / 2][n][q % 2 * 2], w[q / 2][n][q % 2 * 2 + 1]);
                posted = adds ? make_float2(posted.x + own.x, posted.y + own.y) : own;
            }
        }
    }

    // Where the thread that holds the pivot row puts its four columns before a `reduce`.
    DEVICE float* pivot_slots() { return &shared.shares[round % 2][WARPS][4 * g]; }

    // Combines each column's `parts` over the warp. Returns the result for `own_column`.
    template <typename Combine>
    DEVICE float over_warp(const float (&parts)[4], Combine combine) const {
        const bool upper = t & 2, odd = t & 1;
        const float first =
            combine(upper ? parts[2] : parts[0], __shfl_xor_sync(ALL_LANES, upper ? parts[0] : parts[2], 2));
        const float second =
            combine(upper ? parts[3] : parts[1], __shfl_xor_sync(ALL_LANES, upper ? parts[1] : parts[3], 2));
        return combine(odd ? second : first, __shfl_xor_sync(ALL_LANES, odd ? first : second, 1));
    }

    // The same over the whole cluster, in one order for every warp. Returns the pivot row's entry too.
    //
    // Two sets of buffers suffice: no warp or block can write round r + 2 before all have passed the
    // barrier of round r + 1, and so have read round r.
    template <typename Combine>
    DEVICE float2 reduce(const float (&parts)[4], Combine combine) {
        const u32 side = round % 2;
        auto& shares = shared.shares[side];
        shares[warp][lane] = over_warp(parts, combine);
        __syncthreads();
#if CLUSTERED
        auto& totals = shared.cluster_shares[side];
        u64* mbarrier = &shared.shares_mbarrier[side];
        // Eight threads send each peer the sums, and eight more the pivot row.
        constexpr int SENDERS = MAX_CLUSTER / 4;
        const int own = opaque(lane) & 31, peer = (4 * warp + own / 8) % MAX_CLUSTER, piece = own % 8;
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
        if (warp == WARPS - 1 && own == 0) mbarrier_expect_bytes(mbarrier, (cluster_blocks + 1) * sizeof(totals[0]));
        mbarrier_wait(mbarrier, round / 2 % 2);
        constexpr int COUNT = MAX_CLUSTER;
#else
        auto& totals = shares;
        constexpr int COUNT = WARPS;
#endif
        round += !TEAMED;  // a team's second barrier frees the buffers
        float values[COUNT];
#pragma unroll
        for (int i = 0; i < COUNT; ++i)
            values[i] = totals[i][lane];
#pragma unroll
        for (int gap = 1; gap < COUNT; gap *= 2) {
#pragma unroll
            for (int i = 0; i + gap < COUNT; i += 2 * gap)
                values[i] = combine(values[i], values[i + gap]);
        }
        return over_team(make_float2(values[0], totals[COUNT][lane]), combine);
    }

    // Takes a `reduce` on from the block to its team. The next one's barrier keeps the result until it has been read.
    template <typename Combine>
    DEVICE float2 over_team(float2 own, Combine combine) {
#if TEAMED
        const int lane = opaque(this->lane);
        team.combine_lanes(own, warp, lane, combine, shared.team_result);
        return shared.team_result[lane];
#else
        return own;
#endif
    }
};
