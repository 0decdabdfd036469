// Stores a group's part of C, of up to ROWS rows, from threads that each have one column, as the lanes of tensor memory
// do.
#pragma once

#include "epilogue.cuh"
#include "../mxfp4/column_stores.cuh"

// Four rows at a time pass through shared memory, which gives each lane four neighbouring columns of one row.
struct GroupOutputs {
    static constexpr int ROW_LOADS = (ROWS + 31) / 32;
    static constexpr int VALUES = 4 >> GATED, WORDS = VALUES * Epilogue::SIZE / 4;

    const Epilogue epilogue;
    const i64 column;
    const u32 rows;
    Transposed& transposed;
    const u32 lane = threadIdx.x % 32;
    const i64 first_of_four = (column & ~31) + lane % 8 * 4;
    const Affine affine = epilogue.affine_at(column);
    const bool has_whole_vectors =
        (column | 31) < epilogue.args.n && (u64(epilogue.c) | epilogue.row_bytes()) % sizeof(uint4) == 0;
    // The rows of C that are still to come, 32 at a time over the lanes.
    u32 order[ROW_LOADS];

    template <typename Tile>
    DEVICE GroupOutputs(const Tile& tile, i64 column, Transposed& room)
        : epilogue(tile.args, tile.group.expert), column(column), rows(tile.rows), transposed(room) {
        const u32* all = rows_of(tile.args.groups.get(), tile.args.group_count, tile.group);
#pragma unroll
        for (u32 i = 0; i < ROW_LOADS; ++i)
            order[i] = all[min(32 * i + lane, rows - 1)];
    }

    DEVICE void store(u32 row, const float (&sums)[8]) {
#pragma unroll
        for (int first = 0; first < 8; first += 4) {
#pragma unroll
            for (int e = 0; e < 4; ++e)
                transposed.sums[e][column % 32] = affine.first(sums[first + e]);
            __syncwarp();
            const float4 x = *reinterpret_cast<const float4*>(&transposed.sums[lane / 8][lane % 8 * 4]);
            __syncwarp();
            const u32 place = row + first + lane / 8, row_of_c = __shfl_sync(ALL_LANES, order[0], place % 32);
            if (has_whole_vectors) {
                store_vector(place < rows, row_of_c, x);
            } else {
                const i64 columns = place < rows ? epilogue.args.n - first_of_four : 0;
                epilogue.store(columns > 0, row_of_c, first_of_four, x.x, x.y);
                epilogue.store(columns > 2, row_of_c, first_of_four + 2, x.z, x.w);
            }
        }
        if (row % 32 != 24) return;
#pragma unroll
        for (int i = 1; i < ROW_LOADS; ++i)
            order[i - 1] = order[i];
    }

    // Where a lane's outputs are under 16 bytes, the first of some neighbours stores for them all.
    DEVICE void store_vector(bool wanted, u32 row_of_c, float4 x) const {
        const float values[4] = {GATED ? epilogue.activate(x.x, x.y) : x.x, GATED ? epilogue.activate(x.z, x.w) : x.y,
                                 x.z, x.w};
        u32 words[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            if (i >= WORDS)
                words[i] = __shfl_xor_sync(ALL_LANES, words[i % WORDS], i / WORDS);
            else if (C_TYPE == F32)
                words[i] = __float_as_uint(values[i]);
            else
                words[i] = narrowed(values[2 * i % 4]) | u32(narrowed(values[(2 * i + 1) % 4])) << 16;
        }
        uint4* const to = reinterpret_cast<uint4*>(epilogue.address(row_of_c, first_of_four));
        store_if(wanted && lane % (4 / WORDS) == 0, to, uint4{words[0], words[1], words[2], words[3]});
    }
};
