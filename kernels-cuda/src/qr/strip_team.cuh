// Combines values over a *team*: blocks that hold a strip between them, as a cluster does, but meet in global memory.
//
// A round has two hops. Every block sends its share of each letter; some lanes of one warp of
// the team combine that letter's shares, in a fixed order; and every block reads the result.
//
// One set of places suffices. A block sends its next share of a letter only after it has read the last result, which
// was made after all the last shares had been read.
#pragma once

#include "letters.cuh"

// The most letters in a round.
constexpr int LETTERS = 512;

// The letters of one block that lie together, so that it writes whole sectors and their reader reads few lines.
constexpr int RUN = 4;

struct Mailbox {
    uint4 results[LETTERS];
    uint4 notices[LETTERS];  // from the first block to all, once in a launch
    uint4 shares[1];         // [letter / RUN][block][letter % RUN]
};

struct Team : Round {
    // The warp that speaks for its block in `combine_lanes`. The first warps are the first to have shares to combine.
    static constexpr int COURIER = WARPS - 1;

    Mailbox* mailbox;
    // A team is a row of the grid.
    int rank = blockIdx.x, size = gridDim.x;

    DEVICE uint4* share(int letter, int block) const {
        return &mailbox->shares[(letter / RUN * size + block) * RUN + letter % RUN];
    }

    DEVICE void send_share(int letter, float2 pair) const { send(share(letter, rank), pair); }

    // Makes this warp's part of the results of the first `letters` letters. Every warp of the team must call this.
    template <typename Combine>
    DEVICE void combine_shares(int letters, int warp, Combine combine) const {
        constexpr int IN_FLIGHT = 3;
        // A letter has 2^bits lanes: as many as leave each warp one turn, while they all have a share to read.
        const int warps = size * WARPS, bits = min(31 - __clz(min(32 * warps / letters, size) | 1), 5);
        const int lanes = 1 << bits, lane = opaque(threadIdx.x) & 31, first_block = lane & lanes - 1;
#pragma unroll 1
        for (int turn = warp * size + rank; turn < letters << bits >> 5; turn += warps) {
            const int letter = 32 * turn + lane >> bits;
            float2 result = {};
#pragma unroll 1
            for (int block = first_block; block < size; block += IN_FLIGHT * lanes) {
                float2 pairs[IN_FLIGHT];
                receive(pairs, share(letter, block), lanes * RUN, size - block + lanes - 1 >> bits);
#pragma unroll
                for (const float2& pair : pairs)
                    result = make_float2(combine(result.x, pair.x), combine(result.y, pair.y));
            }
            __syncwarp();
#pragma unroll 1
            for (int gap = 1; gap < lanes; gap *= 2)
                result = make_float2(combine(result.x, __shfl_xor_sync(ALL_LANES, result.x, gap)),
                                     combine(result.y, __shfl_xor_sync(ALL_LANES, result.y, gap)));
            if (first_block == 0) send(&mailbox->results[letter], result);
        }
    }

    // A whole round, with a letter for each lane of the couriers. Only the first block's second values count.
    template <typename Combine>
    DEVICE void combine_lanes(float2 own, int warp, int lane, Combine combine, float2 (&results)[32]) {
        ++stamp;
        if (warp == COURIER) send_share(lane, make_float2(own.x, rank == 0 ? own.y : 0));
        combine_shares(32, warp, combine);
        if (warp == COURIER) {
            float2 result[1];
            receive(result, &mailbox->results[lane], 0);
            results[lane] = result[0];
        }
        __syncthreads();
    }
};
