// Sums every warp's share of V^T C, and gives what is made of the sum to every block of the cluster.
//
// One warp of each block sums a quarter of the columns, and one block, the quarter's *owner*, sums over the cluster.
//
// Each buffer here is next written only after every reader has passed the following barrier or mbarrier, which it
// reaches only after reading.
#pragma once

#include "strip_state.cuh"

// Whether every block also needs the top two tiles of V, which only the first block holds.
enum class WithTop { No, Yes };

// Quarter q of one of those tiles, in the block that holds it.
DEVICE uint4* held_top(const Strip& s, int tile, int q) { return &s.shared.v[tile][0][32 * q]; }

// The same in any block, after an exchange `WithTop`.
DEVICE uint4* shared_top(const Strip& s, int tile, int q) {
    return CLUSTERED || TEAMED ? reinterpret_cast<uint4*>(s.shared.projections[q][1]) + 32 * tile
                               : held_top(s, tile, q);
}

// This lane's part of the block's sum: column g of quarter q, and reflectors 16k + 2t, the next, and the two 8 after.
DEVICE float4 sum_over_warps(const Strip& s, int q, int k) {
    float4 sum;
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) {
        const float2 first = s.shared.projections[q][warp][2 * k][s.lane];
        const float2 second = s.shared.projections[q][warp][2 * k + 1][s.lane];
        const float4 share = make_float4(first.x, first.y, second.x, second.y);
        sum = warp == 0 ? share : plus(sum, share);
    }
    return sum;
}

#if CLUSTERED
// Adds the other blocks' sums to the owner's `w`, and brings it the `top`. Returns whether this block is the owner.
template <WithTop TOP>
DEVICE bool sum_over_cluster(const Strip& s, int q, int step, float4 (&w)[2], uint4 (&top)[2]) {
    const int owner = q < s.cluster_blocks ? q : q - s.cluster_blocks;
    auto* shares = &s.shared.cluster_projections[q - owner];
    u64* mbarrier = &s.shared.projections_mbarrier[q];
#pragma unroll
    for (int k = 0; k < 2; ++k) {
        if (s.rank != owner) store_remote(owner, &shares[s.rank][k][s.lane], mbarrier, bits_of(w[k]));
        // The top takes the place that the owner's own share leaves empty.
        if (TOP == WithTop::Yes && s.rank == 0)
            store_remote(owner, &shares[owner][k][s.lane], mbarrier, held_top(s, k, q)[s.lane]);
    }
    if (s.rank != owner) return false;
    if (s.lane == 0) mbarrier_expect_bytes(mbarrier, (s.cluster_blocks - (TOP == WithTop::No)) * sizeof(shares[0]));
    mbarrier_wait(mbarrier, step % 2);
#pragma unroll
    for (int k = 0; k < 2; ++k) {
#pragma unroll
        for (int peer = 0; peer < MAX_CLUSTER; ++peer)
            if (peer < s.cluster_blocks && peer != owner) w[k] = plus(w[k], shares[peer][k][s.lane]);
        if (TOP == WithTop::Yes) top[k] = bits_of(shares[owner][k][s.lane]);
    }
    return true;
}
#elif TEAMED
// Sends four letters: this lane's part of quarter q.
template <typename Send>
DEVICE void send_quarter(const Strip& s, int q, const float4 (&w)[2], Send send) {
    const int first = 128 * q + opaque(s.lane);
#pragma unroll
    for (int k = 0; k < 2; ++k) {
        send(first + 64 * k, make_float2(w[k].x, w[k].y));
        send(first + 64 * k + 32, make_float2(w[k].z, w[k].w));
    }
}

DEVICE void receive_quarter(const Strip& s, int q, const uint4* letters, float4 (&w)[2]) {
    float2 pairs[4];
    s.team.receive(pairs, letters + 128 * q + opaque(s.lane), 32);
    __syncwarp();
#pragma unroll
    for (int k = 0; k < 2; ++k)
        w[k] = make_float4(pairs[2 * k].x, pairs[2 * k].y, pairs[2 * k + 1].x, pairs[2 * k + 1].y);
}

// Has the team sum the projections, which `receive_quarter` then finds among the results.
template <WithTop TOP>
DEVICE void sum_over_team(Strip& s) {
    static_assert(WARPS >= 8, "one warp sends each quarter, and another passes on its top");
    Team& team = s.team;
    ++team.stamp;
    const int q = s.warp % 4;
    const bool passes_top = TOP == WithTop::Yes && s.warp / 4 == 1;
    if (s.warp < 4) {
        send_quarter(s, q, {sum_over_warps(s, q, 0), sum_over_warps(s, q, 1)},
                     [&](int letter, float2 pair) { team.send_share(letter, pair); });
    } else if (passes_top && s.rank == 0) {
        auto top = [&](int tile) { return reinterpret_cast<const float4*>(held_top(s, tile, q))[s.lane]; };
        send_quarter(s, q, {top(0), top(1)},
                     [&](int letter, float2 pair) { team.send(&team.mailbox->notices[letter], pair); });
    }
    team.combine_shares(LETTERS, s.warp, Sum{});
    if (TOP == WithTop::Yes) __syncthreads();  // the shares have been read, and make room
    if (passes_top) {
        float4 top[2];
        receive_quarter(s, q, team.mailbox->notices, top);
#pragma unroll
        for (int tile = 0; tile < 2; ++tile)
            shared_top(s, tile, q)[s.lane] = bits_of(top[tile]);
    }
}
#endif

// Calls finish(q, sum, room) on the sum of each quarter q. What that stores in `room` ends up in `shared.y[q]`. `step`
// counts the exchanges so far.
template <WithTop TOP, typename Finish>
DEVICE void exchange(Strip& s, int step, Finish finish) {
    __syncthreads();
#if TEAMED
    sum_over_team<TOP>(s);
#endif
    for (int q = s.warp; q < 4; q += WARPS) {
#if TEAMED
        float4 w[2];
        receive_quarter(s, q, s.team.mailbox->results, w);
#else
        float4 w[2] = {sum_over_warps(s, q, 0), sum_over_warps(s, q, 1)};
#endif
#if CLUSTERED
        __syncwarp();  // the quarter's shares have been read, and make room
        uint4 top[2];
        if (!sum_over_cluster<TOP>(s, q, step, w, top)) continue;
        uint4* room = reinterpret_cast<uint4*>(s.shared.projections[q]);
        finish(q, w, room);
        __syncwarp();
        const uint4 result[2] = {room[s.lane], room[32 + s.lane]};
        for (int peer = 0; peer < s.cluster_blocks; ++peer) {
#pragma unroll
            for (int k = 0; k < 2; ++k) {
                store_remote(peer, &s.shared.y[q][k][s.lane], &s.shared.y_mbarrier, result[k]);
                if (TOP == WithTop::Yes) store_remote(peer, shared_top(s, k, q) + s.lane, &s.shared.y_mbarrier, top[k]);
            }
        }
#else
        finish(q, w, s.shared.y[q]);
#endif
    }
#if CLUSTERED
    constexpr u32 BYTES = sizeof(s.shared.y) + (TOP == WithTop::Yes ? 2 * TILE_BYTES : 0);
    if (s.warp == WARPS - 1 && s.lane == 0) mbarrier_expect_bytes(&s.shared.y_mbarrier, BYTES);
    mbarrier_wait(&s.shared.y_mbarrier, step % 2);
#endif
    __syncthreads();
}
